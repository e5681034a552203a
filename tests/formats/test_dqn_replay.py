import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lfd
from lfd.formats import dqn_replay
from lfd.formats.dqn_replay import Checkpoint, Timeline
from lfd.store.dataset import Dataset
from tests.formats.made_up import write_checkpoints
from tests.helpers import flip_byte

LOGS = "Breakout/1/replay_logs"


def test_real_checkpoints_without_their_stale_slots(samples, tmp_path, cli):
    dump = samples / "dqn-replay/original-no-observations"
    points = {n: Checkpoint(dump / LOGS, n, str(n)) for n in (0, 1, 50)}
    lines = {n: Timeline([(point, point.valid())]) for n, point in points.items()}
    assert {
        n: (points[n].count, line.column("terminal").sum(), line.column("reward").sum())
        for n, line in lines.items()
    } == {0: (999_999, 3465, 10_629), 1: (1_999_999, 2018, 20_425), 50: (249_477, 199, 7390)}
    rewards, first = lines[0].column("reward"), list(lines[0].episodes(3))[:4]
    assert [(len(e), rewards[e].sum()) for e in first] == [(143, 0), (177, 1), (137, 0), (140, 0)]
    assert points[1].since(points[0])[:2].tolist() == [999_999, 0]
    assert points[50].since(points[1]) is None
    words = ["preprocess", dump, "--out", tmp_path / "data", "--workers", 1]
    assert "observation_ckpt.0.gz is missing" in cli.fails(*words)


def test_generated_checkpoints_join(samples, tmp_path):
    logs = samples / "dqn-replay/generated" / LOGS
    assert [Checkpoint(logs, n, "").count for n in range(3)] == [399, 799, 122]
    info = lfd.preprocess(logs, out=tmp_path, workers=1)
    data = Dataset(tmp_path)
    assert (info["game"], info["clipped_rewards"]) == ("breakout", True)
    assert info["scores"] == [2, 4, 0, 1, 0]
    assert data.episodes["steps"].tolist() == [214, 260, 137, 154, 142]
    assert data.episodes["terminated"].all()
    assert not data.episodes["continued"].any()
    assert set(data.steps(0)["action"]) == {0, 1, 3, 4}
    assert set(data.steps(0)["actor"]) == {"agent"}


def test_a_lone_checkpoint_starts_in_mid_game(samples, tmp_path):
    file = samples / "dqn-replay/generated" / LOGS / "$store$_action_ckpt.1.gz"
    lfd.preprocess(file, out=tmp_path)
    # Slots 399 to 798. The games end at slots 3 + 214 + 3 + 260 = 480, 620 and 777.
    assert Dataset(tmp_path).episodes[["steps", "continued", "terminated"]].values.tolist() == [
        [81, True, True],
        [137, False, True],
        [154, False, True],
        [19, False, False],
    ]


STEP = st.tuples(st.integers(1, 255), st.integers(0, 3))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(STEP, min_size=1, max_size=12), min_size=1, max_size=4), st.integers(5, 19)
)
def test_episodes_come_back_from_a_ring_of_any_size(tmp_path_factory, episodes, capacity):
    folder = tmp_path_factory.mktemp("ring")
    write_checkpoints(folder / LOGS, episodes, capacity)
    lfd.preprocess(folder / "Breakout", out=folder / "data", workers=1, strict=True)
    data = Dataset(folder / "data")
    found = [
        list(zip(data.screens(n)[:-1, 0, 0], data.actions(n), strict=True))
        for n in data.episodes.index
    ]
    assert found == [[(shade, [0, 1, 3, 4][a]) for shade, a in steps] for steps in episodes]


def test_the_step_cap_truncates(tmp_path, monkeypatch):
    monkeypatch.setattr(dqn_replay, "CAP", 4)
    unflagged = [(1, 1)] * 4 + [(0, 0)] * 3 + [(2, 1)] * 2
    write_checkpoints(tmp_path / LOGS, [unflagged, [(3, 1)] * 4], 40)
    lfd.preprocess(tmp_path / LOGS, out=tmp_path / "data")
    episodes = Dataset(tmp_path / "data").episodes
    assert episodes[["steps", "terminated"]].values.tolist() == [[4, False], [2, True], [4, False]]


@pytest.mark.parametrize("kind", ["observation", "reward"])
def test_a_flipped_bit_never_becomes_data(kind, samples, tmp_path):
    logs = samples / "dqn-replay/generated" / LOGS
    dump = shutil.copytree(logs, tmp_path / LOGS, copy_function=shutil.copyfile)
    flip_byte(dump / f"$store$_{kind}_ckpt.0.gz", 0.7)
    info = lfd.preprocess(dump, out=tmp_path / "data", workers=1)
    assert [entry["name"] for entry in info["skipped"]] == ["replay_logs/ckpt.0"]
    assert np.array_equal(Dataset(tmp_path / "data").episodes["steps"][-3:], [137, 154, 142])
