import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minari import MinariDataset

import lfd
from lfd.atari.screen import shrink
from lfd.store.dataset import Dataset
from tests.formats.made_up import shade

EPISODES = [[180, 3, False], [128, 0, True], [139, 0, True]]


def facts(data):
    return data.episodes[["steps", "score", "terminated"]].values.tolist()


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_minari_reads_as_its_own_loader_does(kind, samples, tmp_path):
    folder = samples / f"minari/breakout/random-{kind}-v0"
    lfd.preprocess(folder, out=tmp_path, workers=1)
    data, theirs = Dataset(tmp_path), MinariDataset(folder / "data")
    assert (data.game, facts(data), theirs.total_steps) == ("breakout", EPISODES, 447)
    assert data.episodes["frame_skip"].tolist() == [4] * 3
    assert data.actions(0)[:6].tolist() == [1, 3, 4, 4, 0, 0]  # 1, 2, 3, 3, 0, 0 of the minimal set
    assert [m["seed"] for m in theirs.storage.get_episode_metadata(range(3))] == [1, 2, 3]
    pictures = theirs[1].observations
    assert pictures.shape == (129, 210, 160, 3)
    assert np.abs(data.screens(1) - np.array([shrink(p) for p in pictures], int)).max() <= 1
    assert (pictures[0].sum() == 4_113_104) == (kind == "parquet")  # the others are JPEGs


@pytest.mark.parametrize(
    ("inner", "steps"),
    [
        ("random-hdf5-v0/data/main_data.hdf5", 447),
        ("random-arrow-v0/data/metadata.json", 447),
        ("random-arrow-v0/data/1", 128),
    ],
)
def test_any_inner_path_will_do(inner, steps, samples, tmp_path):
    info = lfd.preprocess(samples / "minari/breakout" / inner, out=tmp_path, workers=1)
    assert (info["game"], info["steps"]) == ("breakout", steps)


def write_minari(folder, steps, shape, **metadata):
    (folder / "data/0").mkdir(parents=True)
    pixels = np.repeat(np.arange(steps + 1).astype(np.uint8), np.prod(shape))
    columns = {
        "observations": pa.FixedSizeListArray.from_arrays(pixels, int(np.prod(shape))),
        "actions": np.full(steps + 1, 2),
        "rewards": np.ones(steps + 1),
        "terminations": np.arange(steps + 1) == steps - 1,
    }
    pq.write_table(pa.table(columns), folder / "data/0/part-0.parquet", row_group_size=50)
    spaces = {
        "observation_space": json.dumps({"type": "Box", "shape": shape}),
        "action_space": json.dumps({"type": "Discrete", "n": 6}),
    }
    (folder / "data/metadata.json").write_text(json.dumps(spaces | metadata))


def test_wrappers_decide_the_rate_and_clipping(tmp_path):
    wrappers = [
        {"name": "AtariPreprocessing", "kwargs": {"frame_skip": 3}},
        {"name": "ClipReward", "kwargs": None},
    ]
    spec = {"id": "PongNoFrameskip-v4", "kwargs": {"frameskip": 1}, "additional_wrappers": wrappers}
    write_minari(tmp_path / "dump", 120, (4, 16, 16), env_spec=json.dumps(spec))
    lfd.preprocess(tmp_path / "dump", out=tmp_path / "data")
    data = Dataset(tmp_path / "data")
    (row,) = data.episodes.itertuples()
    assert (row.frame_skip, row.pooling, row.clipped_rewards) == (3, "max-raw", True)
    assert (facts(data), set(data.actions(0))) == ([[120, 120, True]], {3})
    assert data.screens(0)[:, 0, 0].tolist() == list(range(121))


def test_what_minari_does_not_say_is_asked_for(tmp_path, cli):
    write_minari(tmp_path / "dump", 3, (16, 16))
    words = ["preprocess", tmp_path / "dump", "--out", tmp_path / "data"]
    assert "--game" in cli.fails(*words)
    assert "--frame-skip" in cli.fails(*words, "--game", "pong")
    assert "has 6 actions" in cli.fails(*words, "--game", "breakout", "--frame-skip", 4)
    write_minari(tmp_path / "ram", 3, (128,))
    assert "not pictures" in cli.fails("preprocess", tmp_path / "ram", "--out", tmp_path / "data")


def test_d3rlpy_keeps_its_pictures_and_says_what_it_assumed(samples, tmp_path, cli):
    cli("preprocess", samples / "d3rlpy", "--game", "breakout", "--out", tmp_path)
    assert "--action-set minimal --frame-skip 4" in cli.stderr
    data = Dataset(tmp_path)
    assert (facts(data), data.actions(0)[:6].tolist()) == (EPISODES, [1, 3, 4, 4, 0, 0])
    with h5py.File(samples / "d3rlpy/breakout-random.h5", locking=False) as file:
        assert file["version"][()] == b"2.1"
        assert np.array_equal(data.screens(2)[:-1, None], file["observations_2"])
    assert (
        len(lfd.data.Transitions(data, "all")) == 446
    )  # as d3rlpy counts: the cut step leads nowhere


def test_d3rlpy_version_1_needs_end_flags(tmp_path, cli):
    words = ["preprocess", tmp_path / "pong.h5", "--out", tmp_path / "data"]
    with h5py.File(tmp_path / "pong.h5", "w") as file:
        file["observations"] = np.array([shade(n) for n in range(6)])[:, None]
        file["actions"], file["rewards"] = np.full(6, 5.0), np.arange(6.0)
    assert "nothing marks where its episodes end" in cli.fails(*words)
    with h5py.File(tmp_path / "pong.h5", "a") as file:
        file["terminals"], file["episode_terminals"] = [0, 1, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0]
    cli(*words, "--action-set", "full", "--frame-skip", 2)
    data = Dataset(tmp_path / "data")
    assert facts(data) == [[2, 1, True], [3, 9, False], [1, 5, False]]
    assert (data.screens(1)[:, 0, 0].tolist(), data.keys(2).tolist()) == ([2, 3, 4, 4], [5, 5])


def test_hdf5_cannot_point_into_other_files_or_claim_any_size(samples, tmp_path):
    dump = shutil.copyfile(samples / "d3rlpy/breakout-random.h5", tmp_path / "breakout.h5")
    with h5py.File(dump, "a") as file:
        del file["observations_0"], file["observations_1"]
        other = samples / "d3rlpy/breakout-random.h5"
        file["observations_0"] = h5py.ExternalLink(str(other), "observations_0")
        file.create_dataset("observations_1", (10**12, 1, 84, 84), np.uint8, chunks=True)
    link, size = lfd.preprocess(dump, out=tmp_path / "data")["skipped"]
    assert "no plain array" in link["cause"]
    assert "over the limit" in size["cause"]
