import json

import h5py
import minari
import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lfd
from lfd.store.dataset import Dataset
from tests.helpers import contents, dataset, episode

FORMATS = ["minari", "d3rlpy", "huggingface"]


def there_and_back(data, to, folder):
    path = folder / ("play-v0" if to != "d3rlpy" else "play.h5")
    lfd.export(data, to=to, out=path, lossless=True)
    lfd.preprocess(path, out=folder / "back", workers=1, strict=True)
    return Dataset(folder / "back")


@st.composite
def episodes(draw):
    steps = draw(st.integers(1, 35))

    def column(values, length=steps):
        return np.array(draw(st.lists(values, min_size=length, max_size=length)))

    def maybe(value):
        return value if draw(st.booleans()) else None

    return episode(
        column(st.floats(-1e6, 1e6, width=32)),
        column(st.integers(-1, 17)),
        shades=column(st.integers(0, 255), steps + 1).tolist(),
        terminated=draw(st.booleans()),
        actors=maybe(column(st.sampled_from(["human", "agent"]))),
        frames=maybe(column(st.integers(1, 9))),
        lives=maybe(column(st.integers(0, 5))),
        gaze=maybe(column(st.sampled_from([np.nan, 1.5, -3]), 2 * steps).reshape(-1, 2)),
        frame_skip=draw(st.integers(1, 4)),
        pooling=draw(st.sampled_from(["none", "max", "max-raw"])),
        final_screen=draw(st.booleans()),
        continued=draw(st.booleans()),
        clipped_rewards=draw(st.booleans()),
        subject=maybe("Zoë"),
        chain=maybe("trial 7"),
        rewinds=maybe(2),
    )


@pytest.mark.parametrize("to", FORMATS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(written=st.lists(episodes(), min_size=1, max_size=3))
def test_episodes_come_back_from_the_store_and_from_an_export(to, written, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    data = Dataset(dataset(folder / "data", *written))
    back = there_and_back(data.path, to, folder)
    assert back.fingerprint == data.fingerprint
    unnamed = [d.episodes.drop(columns=["name", "source"]) for d in (back, data)]
    pd.testing.assert_frame_equal(*unnamed)
    for number, original in enumerate(written):
        pd.testing.assert_frame_equal(back.steps(number), data.steps(number))
        assert np.array_equal(back.actions(number), original.actions)
        assert np.array_equal(back.steps(number)["reward"], original.rewards)
        assert np.array_equal(back.screens(number), list(original.screens))


def test_minari_loads_a_long_episode_unchanged(tmp_path, monkeypatch):
    steps = np.arange(40_001)
    long, short = episode(steps % 7, steps % 18), episode([5], [3], terminated=False)
    lfd.export(
        dataset(tmp_path / "data", long, short),
        to="minari",
        lossless=True,
        out=tmp_path / "pong/long-v0",
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    first, second = minari.load_dataset("pong/long-v0")
    assert first.observations.shape == (40_002, 84, 84)
    assert (first.observations[:, 83, 83] == np.arange(40_002) % 256).all()
    assert np.array_equal([first.actions, first.rewards], [steps % 18, steps % 7])
    assert np.flatnonzero(first.terminations | first.truncations).tolist() == [40_000]
    assert (first.terminations[-1], second.terminations[0], second.truncations[0]) == (1, 0, 1)


def test_minari_recovers_an_environment_that_shows_our_pictures(scripted, tmp_path):
    lfd.export(scripted, to="minari", out=tmp_path / "play-v0", lossless=True)
    theirs = minari.MinariDataset(tmp_path / "play-v0/data")
    first, environment = theirs[0], theirs.recover_environment()
    environment.reset()
    for step, action in enumerate(first.actions[:50]):
        assert np.array_equal(environment.step(action)[0], first.observations[step + 1])


def test_real_play_comes_back_replayable_and_credited(samples, tmp_path):
    dump = samples / "human-demo/BreakoutNoFrameskip_v4/data/brownyoda/20181103_135200"
    info = lfd.preprocess(dump, out=tmp_path / "data")
    back = there_and_back(tmp_path / "data", "d3rlpy", tmp_path)
    assert (back.fingerprint, back.episodes.at[0, "replayable"]) == (info["fingerprint"], True)
    assert back.ram_write(0) == Dataset(tmp_path / "data").ram_write(0)
    assert "Gabriel de la Cruz" in back.manifest["sources"][0]["credit"]


def test_d3rlpy_gets_channels_and_columns_and_no_lost_action(tmp_path):
    data = dataset(tmp_path / "data", episode([1, 2, 3], [-1, 4, -1], replayable=True))
    back = there_and_back(data, "d3rlpy", tmp_path)
    with h5py.File(tmp_path / "play.h5") as file:
        assert file["observations_0"].shape == (3, 1, 84, 84)
        assert file["actions_0"][:].tolist() == [[0], [4], [4]]
    assert not back.episodes.at[0, "replayable"]  # the file's claim is false


@pytest.mark.parametrize("to", [*FORMATS, "onnx"])
def test_only_our_own_export_is_replaced_and_only_when_asked(to, tmp_path, cli, monkeypatch):
    def export_onnx(run, out, *options):  # tracing a real player takes seconds
        onnx.save(onnx.ModelProto(metadata_props=[{"key": "lfd", "value": "{}"}]), out)
        return {"path": str(out)}

    monkeypatch.setattr("lfd.runs.onnx.export_onnx", export_onnx)
    monkeypatch.setattr("lfd.commands.data.as_they_end", lambda f, jobs, workers: [(0, f(*jobs))])
    source = dataset(tmp_path / "data", episode([1] * 8))
    words, out = ["export", source, "--to", to, "--out"], tmp_path / "out"
    assert json.loads(cli(*words, out, "--json"))["path"] == str(out)
    assert "--overwrite" in cli.fails(*words, out)
    cli(*words, out, "--overwrite")
    (tmp_path / "notes").write_text("mine")
    before = contents(tmp_path)
    for foreign in (tmp_path / "notes", source):
        assert "not an lfd export" in cli.fails(*words, foreign, "--overwrite")
    assert contents(tmp_path) == before
    assert not list(tmp_path.glob(".*"))


def test_minari_lists_an_export_under_its_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    data = dataset(tmp_path / "data", episode([1, 2]))
    lfd.export(data, to="minari", out=tmp_path / "minari/lab/pong/play-v3", split="all")
    assert list(minari.list_local_datasets()) == ["lab/pong/play-v3"]
    assert minari.load_dataset("lab/pong/play-v3").id == "lab/pong/play-v3"
    assert lfd.preprocess(tmp_path / "minari/lab", out=tmp_path / "back")["scores"] == [3]


def test_a_default_export_has_the_steps_and_actions_that_evaluate_plays(tmp_path):
    left, up_fire = 4, 10  # Ms. Pac-Man's own numbers are 3 and, without FIRE, 1
    shades = [0, 1, 2, 9, 4, 5, 6, 7, 8, 3]
    played = episode(range(9), [left] * 4 + [up_fire] * 5, shades=shades, game="ms_pacman")
    data = dataset(tmp_path / "data", episode([7], game="ms_pacman"), played)
    result = lfd.export(data, to="d3rlpy", out=tmp_path / "play.h5")
    assert (result["episodes"], result["steps"], result["frame_skip"]) == (1, 3, 4)
    with h5py.File(tmp_path / "play.h5") as file:
        assert file["actions_0"][:, 0].tolist() == [3, 1, 1]
        assert file["rewards_0"][:, 0].tolist() == [0 + 1 + 2 + 3, 4 + 5 + 6 + 7, 8]
        assert file["observations_0"][:, 0, 0, 0].tolist() == [0, max(9, 4), max(7, 8)]
    lfd.preprocess(tmp_path / "play.h5", out=tmp_path / "back")
    back = Dataset(tmp_path / "back")
    assert np.array_equal(back.keys(0), played.actions)
    assert back.episodes.loc[0, ["frame_skip", "pooling"]].tolist() == [4, "max"]


def test_hugging_face_opens_an_export(tmp_path):
    datasets = pytest.importorskip("datasets", minversion="3")
    data = dataset(tmp_path / "data", episode([1] * 8, [3] * 8), episode([2] * 4, terminated=False))
    lfd.export(data, to="huggingface", out=tmp_path / "play", split="all")
    rows = datasets.load_dataset(str(tmp_path / "play"), cache_dir=tmp_path / "cache")["train"][:]
    assert (rows["episode"], rows["action"], rows["reward"]) == ([0, 0, 1], [2, 2, 0], [4, 4, 8])
    assert (rows["terminated"], rows["truncated"]) == ([0, 1, 0], [0, 0, 1])
    assert [np.array(image)[0, 0] for image in rows["image"]] == [0, 4, 0]


def test_a_default_export_teaches_only_the_persons_part_of_a_correction(tmp_path):
    actors = np.array(["agent"] * 4 + ["human"] * 8 + ["agent"] * 4)
    data = dataset(tmp_path / "data", episode([0] * 16, [3] * 4 + [4] * 8 + [3] * 4, actors=actors))
    lfd.export(data, to="d3rlpy", out=tmp_path / "play.h5")
    with h5py.File(tmp_path / "play.h5") as file:
        assert file["actions_0"][:, 0].tolist() == [3, 3]  # LEFT, in Pong's own numbers
        assert file["observations_0"][:, 0, 0, 0].tolist() == [4, 8]
        assert (file["num_episodes"][()], file["terminated_0"][()]) == (1, False)
