"""Scripted play through Gymnasium, saved in ways that only a replay can tell apart."""

from contextlib import nullcontext
from functools import cache

import ale_py  # noqa: F401 (registers the games)
import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest

import lfd
from lfd.formats.checks import unwrapped
from tests.formats.made_up import imported, play, shades, stored


@cache
def session(game, steps, games=1, pooled=False, **settings):
    """For each game its actions, rewards and screens (one more), at four frames a step."""
    settings |= {"frameskip": 1 if pooled else 4, "repeat_action_probability": 0}
    env, random, played = gym.make(f"ALE/{game}-v5", **settings), np.random.default_rng(7), []
    env = gym.wrappers.AtariPreprocessing(env, noop_max=0) if pooled else env
    for _ in range(games):
        first, actions = (
            env.reset()[0],
            random.integers(env.action_space.n, size=steps // 5).repeat(5),
        )
        screens, rewards, *_ = zip(*map(env.step, actions), strict=True)
        played.append((actions, np.array(rewards), np.array([first, *screens])))
    return played


RIGHT = {"action_set": "minimal", "frame_skip": 4}


@pytest.mark.parametrize(
    ("settings", "rows", "flags", "advice"),
    [
        ({}, slice(-1), RIGHT, None),
        ({}, slice(-1), {"frame_skip": 4}, "with --action-set minimal"),
        ({}, slice(-1), {}, "with --action-set minimal --frame-skip 4"),
        ({}, slice(1, None), RIGHT, "if each picture is the one after its row's action"),
        ({"pooled": True}, slice(-1), RIGHT, "with --pooling max-raw"),
        ({"difficulty": 1}, slice(-1), RIGHT, "with --difficulty 1"),
    ],
)
def test_the_reading_that_replays_is_named(settings, rows, flags, advice, tmp_path, caplog):
    ((actions, rewards, screens),) = session("Breakout", 30, **settings)
    np.savez(tmp_path / "a.npz", obs=screens[rows], action=actions, reward=rewards)
    with pytest.raises(lfd.LfdError, match=f"exactly {advice}") if advice else nullcontext():
        assert len(imported(tmp_path / "a.npz", **flags).episodes) == 1


@pytest.mark.parametrize(
    ("change", "flags", "advice"),
    [
        (lambda rewards: rewards, {}, "with --action-set minimal --frame-skip 4"),
        (np.sign, RIGHT, "with --clipped-rewards"),
        (lambda rewards: np.append(0, rewards[:-1]), RIGHT, "if each reward led to its row"),
    ],
)
def test_a_refusal_names_it_too(change, flags, advice, tmp_path):
    ((actions, rewards, _),) = session("MsPacman", 100)
    np.savez(tmp_path / "a.npz", action=actions, reward=change(rewards))
    with pytest.raises(lfd.LfdError, match=f"it replays exactly {advice}"):
        imported(tmp_path / "a.npz", "ms_pacman", **flags)


def test_a_replay_gives_back_what_was_clipped_in_the_mode_that_was_named(tmp_path):
    ((actions, rewards, _),) = session("MsPacman", 100, mode=3)
    np.savez(tmp_path / "a.npz", action=actions, reward=np.sign(rewards))
    data = imported(tmp_path / "a.npz", "ms_pacman", mode=3, clipped_rewards=True, **RIGHT)
    (row,) = data.episodes.itertuples()
    assert (data.mode, row.score, row.clipped_rewards) == (3, rewards.sum(), False)
    assert row.score > 1
    with pytest.raises(lfd.LfdError, match="ms_pacman has no mode 99"):
        imported(tmp_path / "a.npz", "ms_pacman", mode=99)


def test_numbers_that_look_like_gymnasiums_are_doubted(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("action\n1\n2\n3")
    imported(tmp_path / "a.csv", action_set="full")
    assert not caplog.messages
    with pytest.raises(lfd.LfdError, match="give --action-set minimal"):
        imported(tmp_path / "a.csv")


def as_table(games):
    frames = [pd.DataFrame({"action": actions, "reward": rewards}) for actions, rewards, _ in games]
    return pd.concat(frames, keys=range(len(games)), names=["episode"]).droplevel(1)


def test_a_game_that_remembers_earlier_play(tmp_path, caplog):
    games = session("Assault", 300, 3, obs_type="ram")
    (table := as_table(games)).to_csv(tmp_path / "a.csv")
    episodes = imported(tmp_path / "a.csv", "assault", strict=True, **RIGHT).episodes
    assert episodes["score"].tolist() == [rewards.sum() for _, rewards, _ in games]
    assert not episodes["replayable"].all()
    table.iloc[-1, 1] = 7
    table.to_csv(tmp_path / "a.csv")
    (skipped,) = imported(tmp_path / "a.csv", "assault", **RIGHT).manifest["skipped"]
    assert "earlier play" in skipped["cause"]
    assert "--" not in skipped["cause"]  # the flags are right


def test_autoreset_rows_are_no_steps(tmp_path, caplog):
    columns = {"action": [1] * 7, "reward": [0, 1, 0, 2, 0, 0, 3], "done": [0, 1, 0, 1, 0, 0, 1]}
    expected = [([5, 50, 60], [0, 1], True), ([9, 16], [2], True), ([5, 70, 70], [0, 3], True)]
    np.savez(tmp_path / "a.npz", obs=shades(5, 50, 60, 9, 16, 5, 70), **columns)
    assert stored(imported(tmp_path / "a.npz", frame_skip=4)) == expected
    assert "autoreset" in caplog.text
    np.savez(tmp_path / "a.npz", obs=shades(5, 50, 5, 60, 6, 7, 70), **columns)
    assert imported(tmp_path / "a.npz", frame_skip=4).episodes["steps"].tolist() == [2, 2, 3]


def test_an_autoreset_row_among_actions_alone(tmp_path):
    ((actions, rewards, _),) = first = session("MsPacman", 100)
    as_table([*first, (np.append(2, actions), np.append(0, rewards), None)]).to_csv(
        tmp_path / "a.csv"
    )
    digests = imported(tmp_path / "a.csv", "ms_pacman", **RIGHT).episodes["digest"]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(
    ("logged", "earned"),
    [
        ([50, -999_900], [50, 100]),
        ([9_990, -9_970], [9_990, 30]),
        ([-5, -9_500, -1], [-5, -9_500, -1]),  # as Skiing punishes missed gates
    ],
)
def test_only_a_counters_fall_is_undone(logged, earned):
    assert unwrapped("made-up", np.array(logged)).tolist() == earned


@pytest.mark.parametrize("game", ["Breakout", "Pong"])
def test_the_usual_wrappers_are_not_read_with_the_defaults(game, tmp_path):
    env = gym.wrappers.AtariPreprocessing(gym.make(f"ALE/{game}-v5", frameskip=1))
    frames = np.array([env.reset(seed=0)[0], *(env.step(n % 4)[0] for n in range(19))])
    arrays = {"observations": frames, "actions": np.arange(20) % 4, "rewards": np.zeros(20)}
    with h5py.File(dump := tmp_path / "a.h5", "w") as file:
        file.update(arrays | {"terminals": np.arange(20) == 19})
    with pytest.raises(lfd.LfdError, match="--pooling max-raw"):
        imported(dump, game)
    assert imported(dump, game, pooling="max-raw").episodes.at[0, "frame_skip"] == 4


def test_a_loosely_named_reward_may_be_scaled_or_shaped(tmp_path, caplog):
    actions, rewards, _ = play(400)
    np.savez(dump := tmp_path / "a.npz", action=actions, rew=rewards / 10 - 0.01)
    episode = imported(dump).episodes.loc[0]
    assert (episode["score"], episode["replayable"]) == (rewards.sum(), True)
    np.savez(dump, action=[1, 1], rew=[0, 7])
    with pytest.raises(lfd.LfdError, match="row 1 earns 0, not 7"):
        imported(dump)
    assert not imported(dump, column=["reward=none"]).episodes.at[0, "verified"]


def test_swapped_colours_are_named(tmp_path, caplog):
    actions, rewards, screens = play()
    np.savez(tmp_path / "a.npz", obs=screens[:5, ..., ::-1], action=actions[:4], reward=rewards[:4])
    with pytest.raises(lfd.LfdError, match="red and blue swapped"):
        imported(tmp_path / "a.npz")


def test_the_autoreset_of_a_real_vector_environment(tmp_path):
    env = gym.make_vec("ALE/Breakout-v5", 1, "sync", max_episode_steps=20)
    screen, rows = env.reset(seed=0)[0], []
    for step in range(55):
        action = np.array([1 + step // 3 % 3])
        following, reward, _, truncated, _ = env.step(action)
        rows.append((screen, action, reward, truncated))
        screen = following
    names = ("obs", "action", "reward", "truncated")
    np.savez(tmp_path / "a.npz", **dict(zip(names, zip(*rows, strict=True), strict=True)))
    assert imported(tmp_path / "a.npz", **RIGHT).episodes["steps"].tolist() == [20, 20, 13]
