"""Files that can be read in two ways give the right episodes, or are refused."""

import json

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lfd
from lfd.play.protocol import Protocol
from lfd.results.scales import recorded_games
from tests.formats.made_up import imported, play, shade, shades, stored


def test_column_says_what_a_heading_is(tmp_path, cli):
    (file := tmp_path / "breakout.csv").write_text("action,key,game\njump,1,a\njump,3,b")
    words = ["--column", "action=key", "--column=episode=game", file, "--out", tmp_path / "data"]
    assert json.loads(cli("preprocess", *words, "--json"))["episodes"] == 2
    assert "--column action=NAME" in cli.fails(
        "preprocess", file, "--out", tmp_path / "b", "--column", "action=keys"
    )


def test_torchrl_keeps_a_steps_outcome_under_next(tmp_path):
    columns = {"obs": shades(1, 2, 3), "action": [1] * 3, "next.reward": [0, 1, 0]}
    columns |= {"next.done": [0, 1, 0], "next.terminated": [0, 1, 0], "terminated": [0] * 3}
    np.savez(file := tmp_path / "a.npz", **columns, done=[0] * 3)
    assert stored(imported(file)) == [([1, 2, 2], [0, 1], True), ([3, 3], [0], False)]
    np.savez(file, **columns, done=[0, 0, 1])
    with pytest.raises(lfd.LfdError, match="--column done=NAME"):
        imported(file)
    assert len(imported(file, column=["done=next.done"]).episodes) == 2


@pytest.mark.parametrize("rows", [np.eye(4, dtype=int)[[1, 2, 0]], np.full((30, 4), 3)])
def test_one_hot_rows_and_vector_steps_are_no_episodes(rows, tmp_path):
    pq.write_table(pa.table({"action": rows.tolist()}), tmp_path / "a.parquet")
    with pytest.raises(lfd.LfdError, match="not one value a step"):
        imported(tmp_path / "a.parquet")


@pytest.mark.parametrize("size", [2, 3, 4, 6])
@pytest.mark.parametrize("order", [1, -1])
def test_a_grey_stack_gives_its_newest_frame(size, order, tmp_path):
    history = shades(*[10] * size, 60, 110, 160)
    stacks = [np.dstack(history[row : row + size][::order]) for row in range(4)]
    np.savez(tmp_path / "a.npz", obs=stacks, action=[1] * 4, reward=[0] * 4)
    assert stored(imported(tmp_path / "a.npz"))[0][0] == [10, 60, 110, 160, 160]


def test_a_stack_in_a_png(tmp_path):
    for row in range(2):
        cv2.imwrite(tmp_path / f"{row}.png", np.dstack([shade(10 * (row + k)) for k in range(4)]))
    np.savez(tmp_path / "a.npz", obs=["0.png", "1.png"], action=[1, 1], reward=[0, 0])
    assert stored(imported(tmp_path / "a.npz"))[0][0] == [30, 40, 40]


def test_rewards_on_the_row_that_they_led_to(tmp_path):
    columns = {"image": shades(1, 2, 3), "action": [1, 3, 0], "reward": [0, 0, 5]}
    flags = {"is_first": [1, 0, 0], "is_last": [0, 0, 1], "is_terminal": [0, 0, 1]}
    np.savez(file := tmp_path / "a.npz", **columns, **flags)  # as DreamerV3 writes
    assert stored(imported(file)) == [([1, 2, 3], [0, 5], True)]
    assert stored(imported(file, column=["reward=reward"]))[0][1] == [0, 0, 5]
    np.savez(file, **columns)
    assert stored(imported(file, column=["prior_reward=reward"])) == [([1, 2, 3], [0, 5], False)]


def test_only_a_checked_replay_is_called_exact(tmp_path, cli):
    actions, rewards, _ = play(400)
    np.savez(file := tmp_path / "a.npz", action=actions[10:])
    assert "of which 0 replay exactly" in cli("info", imported(file).path)
    np.savez(file, action=actions, reward=rewards)
    assert "of which 1 replay exactly" in cli("info", imported(file).path)


def test_an_unverified_replay_gives_no_human_start_or_score(tmp_path):
    actions, rewards, _ = play(400)
    limits = {"max_frames": 100, "episodes": 1, "prefix_frames": (20, 30), "workers": 1}
    rules = Protocol(max_frames=100).describe()
    np.savez(
        file := tmp_path / "a.npz", action=np.tile(actions[10:], 2), episode=np.repeat([0, 1], 390)
    )
    data = imported(file)
    assert recorded_games(data, rules).empty
    with pytest.raises(lfd.LfdError, match="leave out --takeover"):
        lfd.evaluate(lambda _: 1, dataset=data.path, starts="human", takeover=2)
    np.savez(file, action=[*actions] * 2, reward=[*rewards] * 2, episode=np.repeat([0, 1], 400))
    assert len(recorded_games(imported(file), rules)) == 2
    lfd.evaluate(lambda _: 1, dataset=data.path, starts="human", **limits)


def test_missing_rewards_are_not_taken_for_zeros(tmp_path, cli):
    np.savez(tmp_path / "a.npz", obs=shades(*range(16)), action=[1] * 16, done=[0] * 15 + [1])
    data = imported(tmp_path / "a.npz")
    assert recorded_games(data, Protocol().describe()).empty
    assert "unknown" in cli("info", data.path)
    assert "have no rewards" in cli.fails("train", "cql", data.path, "--out", tmp_path / "run")
