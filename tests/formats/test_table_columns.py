"""What recorders call their columns, and how they lay out trajectories."""

import dataclasses
import pickle
import sys
from types import ModuleType

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lfd
from lfd.formats import base, play_frames
from lfd.formats.text import TextTable
from tests.formats.made_up import imported, png, shade, shades, stored

TWO_GAMES = [([1, 2, 3], [0, 5], True), ([4, 5, 6, 7], [1, 0, 2], False)]
TRAJECTORIES = [
    {"obs": shades(*pictures), "acts": [3] * len(rewards), "rews": rewards, "terminal": ended}
    for pictures, rewards, ended in TWO_GAMES
]


@pytest.mark.parametrize(
    ("pictures", "reward", "edges"),
    [
        ("obs_t", "rew", {"episode_starts": [1, 0, 1]}),
        ("pixels", "Rewards", {"is_first": [True, False, True]}),
        ("observation.image", "next.reward", {"episode_index": [7, 7, 8]}),
        ("states", "rews", {"is_last": [0, 1, 0]}),
        ("ob", "r", {"is_episode_start": [1, 0, 1]}),
        ("rgb", "reward_t", {"done": [0, 1, 1], "truncated": [0, 1, 1]}),
        ("frames", "reward", {"done": [0, 1, 0], "terminated": [0, 0, 0]}),
    ],
)
def test_the_usual_spellings(pictures, reward, edges, tmp_path, caplog):
    np.savez(
        tmp_path / "a.npz", act=[1] * 3, **{pictures: shades(1, 2, 3), reward: [1, 2, 4]}, **edges
    )
    data = imported(tmp_path / "a.npz", frame_skip=4)
    assert stored(data) == [([1, 2, 2], [1, 2], False), ([3, 3], [4], False)]
    assert not caplog.messages


def test_what_is_not_used_is_named_once(tmp_path, caplog):
    (dump := tmp_path / "dump").mkdir()
    for number in range(
        3
    ):  # `start` is a time, `rew` is second to `reward`, and `state` no picture
        columns = {"action": 1, "reward": 0, "rew": 9, "start": [5, 6], "state": "on", "mood": 1}
        pd.DataFrame(columns).to_csv(dump / f"{number}.csv")
    assert imported(dump).episodes["steps"].tolist() == [2, 2, 2]
    assert caplog.messages == ["0.csv (and 2 more): not used: rew, start, state, mood"]
    ram, infos = np.zeros((1, 128)), np.array([{}])
    np.savez(tmp_path / "a.npz", action=[1], obs=ram, next_obs=shades(1), infos=infos, seed=3)
    assert imported(tmp_path / "a.npz").episodes.at[0, "replayable"]
    assert caplog.messages[-1] == "a.npz: not used: obs, next_obs, infos, seed"


def test_flags_inside_an_episode_need_a_choice(tmp_path):
    (file := tmp_path / "a.csv").write_text("episode,action,truncated\n0,1,0\n0,1,1\n0,1,0")
    with pytest.raises(lfd.LfdError, match="line 3: an end or start flag lies inside"):
        imported(file)
    assert len(imported(file, column=["episode=none"]).episodes) == 2
    assert len(imported(file, column=["truncated=none"]).episodes) == 1


def test_a_table_beside_other_recordings_is_named(scripted_dump, tmp_path, caplog):
    (dump := tmp_path / "dump").mkdir()
    (dump / "0.lfd").write_bytes((scripted_dump / "0.lfd").read_bytes())
    (dump / "more.csv").write_text("action\n1")
    assert len(imported(dump).episodes) == 1
    assert "more.csv: not read" in caplog.text


def test_flags_that_mean_something_else(tmp_path, caplog):
    columns = {"obs": shades(1, 2, 3), "action": [1] * 3, "reward": [0] * 3, "start": [1] * 3}
    np.savez(tmp_path / "a.npz", **columns, done=[0, 1, 0], is_last=[0, 1, 1])
    assert imported(tmp_path / "a.npz").episodes["terminated"].tolist() == [True, False]
    assert caplog.messages == ["a.npz: not used: start"]


def test_an_episode_goes_on_in_the_next_shard(tmp_path):
    (dump := tmp_path / "data").mkdir()
    rows = [{"episode": n // 3, "action": 1, "reward": n, "image": png(shade(n))} for n in range(4)]
    for number, some in enumerate([rows[:2], rows[2:]]):
        pq.write_table(pa.Table.from_pylist(some), dump / f"train-0000{number}-of-00002.parquet")
    assert stored(imported(dump)) == [([0, 1, 2, 2], [0, 1, 2], False), ([3, 3], [3], False)]
    assert imported(min(dump.iterdir())).episodes["steps"].tolist() == [2]


def test_imitations_npz(tmp_path):
    arrays = {
        key: np.concatenate([t[key] for t in TRAJECTORIES]) for key in ("obs", "acts", "rews")
    }
    infos = np.array([{}] * 5)
    np.savez(tmp_path / "a.npz", **arrays, infos=infos, indices=[2], terminal=[True, False])
    assert stored(imported(tmp_path / "a.npz", frame_skip=4)) == TWO_GAMES
    assert (
        stored(imported((tmp_path / "a.npz").rename(tmp_path / "final.pkl"), frame_skip=4))
        == TWO_GAMES
    )


def test_imitations_arrow_folder(tmp_path, caplog):
    rows = [
        t | {"obs": t["obs"][:, None, :16, :16].tolist(), "infos": ["{}"]} for t in TRAJECTORIES
    ]
    (dump := tmp_path / "demos").mkdir()
    content = pa.Table.from_pylist(rows)
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        with pa.ipc.new_stream(dump / name, content.schema) as writer:
            writer.write_table(content)
    assert stored(imported(dump, frame_skip=4)) == TWO_GAMES
    assert "not used: infos" in caplog.text
    with pytest.raises(lfd.LfdError, match="give --frame-skip"):
        imported(dump)


@pytest.mark.parametrize("protocol", [3, 5])
def test_imitations_pickle_runs_no_code(protocol, tmp_path, monkeypatch):
    kind = dataclasses.make_dataclass("TrajectoryWithRew", [*TRAJECTORIES[0], "infos"], frozen=True)
    kind.__module__ = "imitation.data.types"

    def write(infos):
        with monkeypatch.context() as patch:
            for name in ("imitation", kind.__module__):
                patch.setitem(sys.modules, name, module := ModuleType(name))
            module.TrajectoryWithRew = kind
            played = [kind(**t, infos=np.array(infos)) for t in TRAJECTORIES]
            (tmp_path / "a.pkl").write_bytes(pickle.dumps(played, protocol))

    write([{"lives": np.int64(3)}])
    assert stored(imported(tmp_path / "a.pkl", frame_skip=4)) == TWO_GAMES
    write([{"harm": print}])
    with pytest.raises(lfd.LfdError, match=r"names builtins\.print"):
        imported(tmp_path / "a.pkl")


def embedded(picture):
    return {"bytes": png(picture), "path": None}


def stack(picture):
    """Four frames as the channels of one PNG, the newest last."""
    channels = np.dstack([picture * 0] * 3 + [picture])
    return {"bytes": cv2.imencode(".png", channels)[1].tobytes(), "path": "a.png"}


@pytest.mark.parametrize("cell", [embedded, stack, png, lambda picture: picture[:16, :16].tolist()])
@pytest.mark.parametrize("layout", ["flat", "lists", "list of steps", "steps of lists"])
def test_parquet_as_hugging_face_nests_it(layout, cell, tmp_path):
    games = [
        [{"action": 3, "reward": n, "done": n == 2, "image": cell(shade(n))} for n in numbers]
        for numbers in ([1, 2], [3, 4, 5])
    ]
    lists = [{key: [step[key] for step in game] for key in game[0]} for game in games]
    rows = {
        "flat": [step | {"action": [3]} for game in games for step in game],
        "lists": lists,
        "list of steps": [{"steps": game} for game in games],
        "steps of lists": [{"steps": game} for game in lists],
    }[layout]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    data = imported(tmp_path / "a.parquet", frame_skip=4)
    assert stored(data) == [([1, 2, 2], [1, 2], True), ([3, 4, 5, 5], [3, 4, 5], False)]


def test_lists_that_only_add_up_are_refused(tmp_path):
    columns = {"action": [[1, 1], [1]], "reward": [[0], [0, 1]]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(lfd.LfdError, match="its reward and actions differ in length"):
        imported(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "path",
    ["log/shots/{}.png", "home\\log\\shots\\{}.png", "/moved/log/shots/{}.png", "all/{}.png"],
)
def test_paths_as_the_recorder_saw_them(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / ("all" if "all" in path else "log/shots")).mkdir(parents=True)
    (tmp_path / "log").mkdir(exist_ok=True)
    for number in (1, 2):
        (folder / f"{number}.png").write_bytes(png(shade(number)))
    columns = {"action": 1, "reward": 0, "image": [path.format(1), path.format(2)]}
    pd.DataFrame(columns).to_csv(file := tmp_path / "log/a.csv", index=False)
    assert stored(imported(file))[0][0] == [1, 2, 2]
    (folder / "2.png").unlink()
    with pytest.raises(lfd.LfdError, match=r"picture .*log.*2\.png: cannot be read"):
        imported(file)


def test_an_interrupted_table_goes_on_at_its_next_episode(tmp_path, monkeypatch, caplog):
    columns = {"action": [1] * 4, "reward": [0, -99_990, 2, 3], "episode": range(4)}
    np.savez(tmp_path / "a.npz", obs=shades(1, 2, 3, 4), **columns)
    pack, begun = play_frames.pack, []

    def counted(pictures, name, final=None):
        if final is None:  # the check of the whole file
            return pack(pictures, name)
        begun.append(name[-1])
        if len(begun) == 3:
            raise KeyboardInterrupt
        return pack(pictures, name, final=final)

    monkeypatch.setattr(play_frames, "pack", counted)
    with pytest.raises(KeyboardInterrupt):
        imported(tmp_path / "a.npz")
    assert imported(tmp_path / "a.npz").episodes["score"].tolist() == [0, 10, 2, 3]
    assert begun == list("01223")
    assert "a.npz#1: the score wraps" in caplog.text  # of work that was not done again


def test_lack_of_memory_skips_no_episode(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", obs=shades(1, 2), action=[1, 1], episode=[0, 1])
    pack = play_frames.pack

    def greedy(pictures, name, final=True):
        if name.endswith("1"):
            raise MemoryError
        return pack(pictures, name, final=final)

    monkeypatch.setattr(play_frames, "pack", greedy)
    with pytest.raises(lfd.LfdError, match="not enough memory"):
        imported(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("limit", "header"), [("rows", "action,episode"), ("steps", "action,reward")]
)
def test_too_many_rows_are_refused(limit, header, tmp_path, monkeypatch):
    monkeypatch.setitem(base.LIMITS, limit, 5)
    (file := tmp_path / "a.csv").write_text(f"{header}\n" + "1,0\n\n" * 5)
    assert imported(file).episodes.at[0, "steps"] == 5
    file.write_text(f"{header}\n" + "1,0\n" * 6)
    with pytest.raises(lfd.LfdError, match="over the limit of 5"):
        imported(file)


def test_an_overlong_text_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.delattr(TextTable, "rows")
    (tmp_path / "a.csv").write_text("action\n" + "1\n" * 2_100_000)
    with pytest.raises(lfd.LfdError, match="over the limit of 2,000,000 steps"):
        imported(tmp_path / "a.csv")


def test_prose_is_no_header(tmp_path):
    (file := tmp_path / "notes.txt").write_text("the action was fast\n")
    with pytest.raises(lfd.LfdError, match="has no action column"):
        TextTable(file, "notes.txt", "action", {"action": "action"}.get)
