import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.atari.screen import shrink
from lfd.common.files import claim
from lfd.formats import recording
from lfd.store import writer
from lfd.store.dataset import Dataset
from tests.helpers import contents, dataset, episode, flip_byte, without_cache


@pytest.fixture
def dump(scripted_dump, tmp_path):
    return shutil.copytree(scripted_dump, tmp_path / "dump")


@pytest.fixture
def data(scripted, tmp_path):
    return shutil.copytree(scripted, tmp_path / "data", ignore=shutil.ignore_patterns("cache"))


def test_plain_pandas_and_h5py_read_what_the_emulator_did(scripted):
    steps = pd.read_parquet(scripted / "steps").query("episode == 1")
    pictures = h5py.File(next(scripted.glob("frames/*.h5")))["1"][:]
    emulator = Emulator("breakout")
    for step in steps.itertuples():
        assert np.array_equal(pictures[step.step], shrink(emulator.grey()))
        assert (emulator.act(step.action), emulator.lives) == (step.reward, step.lives)
    assert np.array_equal(pictures[-1], shrink(emulator.grey()))
    assert steps["reward"].sum() > 0
    assert steps["truncated"].tolist() == [False] * 449 + [True]
    assert set(steps["actor"]) == {"scripted"}
    assert steps["gaze_x"].isna().all()


def test_workers_and_paths_change_no_byte(dump, scripted, tmp_path):
    lfd.preprocess(dump, out=tmp_path / "two", workers=2)
    assert contents(tmp_path / "two") == without_cache(scripted)


def test_shards_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_STEPS", 10)
    data = Dataset(dataset(tmp_path, *(episode([n] * n) for n in (4, 6, 3, 12, 1))))
    assert data.episodes["shard"].tolist() == [0, 0, 1, 2, 3]
    assert data.steps(2)["reward"].tolist() == [3, 3, 3]
    assert data.screens(3)[:, 0, 0].tolist() == list(range(13))


def test_an_interrupted_import_redoes_only_what_it_must(dump, scripted, tmp_path, monkeypatch):
    read, names = recording.read, []

    def counted(file, name, game):
        names.append(name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return read(file, name, game)

    monkeypatch.setattr(recording, "read", counted)
    with pytest.raises(KeyboardInterrupt):
        lfd.preprocess(dump, out=tmp_path / "data", workers=1)
    with pytest.raises(lfd.LfdError, match="unfinished"):
        lfd.info(tmp_path / "data")
    done = next(f for f in tmp_path.glob("data/.partial/*/done.json") if "1.lfd" in f.read_text())
    flip_byte(done.with_name("0.frames"))
    lfd.preprocess(dump, out=tmp_path / "data", workers=1)
    assert names == ["0.lfd", "1.lfd", "2.lfd", "1.lfd", "2.lfd", "3.lfd"]
    assert contents(tmp_path / "data") == without_cache(scripted)


def test_a_damaged_episode_is_skipped_and_named_unless_strict(dump, tmp_path, cli):
    with (dump / "2.lfd").open("a") as file:
        file.write("500,19,scripted,0\n")
    assert "2.lfd line 502" in cli.fails("preprocess", dump, "--out", tmp_path / "d", "--strict")
    assert not (tmp_path / "d").exists()
    info = json.loads(cli("preprocess", dump, "--out", tmp_path / "d", "--json"))
    assert "skipped 2.lfd" in cli.stderr
    assert (info["episodes"], info["skipped"][0]["name"]) == (3, "2.lfd line 502")


def test_bad_input_leaves_an_earlier_dataset_whole(dump, data, tmp_path, cli):
    before = contents(data)
    (tmp_path / "Pong.demo").write_bytes(b"\x80\x03}q\x00(X\x07")
    (tmp_path / "empty").mkdir()
    assert "--overwrite" in cli.fails("preprocess", dump, "--out", data)
    for cause, words in {
        "no such file": [tmp_path / "missing"],
        "no known recordings": [tmp_path / "empty"],
        "unknown game": [dump, "--game", "chess-by-post"],
        "holds no pong": [dump, "--game", "pong"],
        "unknown format": [dump, "--format", "tape"],
        "Pong.demo: cannot be read": [tmp_path / "Pong.demo"],
    }.items():
        assert cause in cli.fails("preprocess", *words, "--out", data, "--overwrite")
    assert contents(data) == before


def test_overwrite_replaces_only_what_is_ours(dump, data, cli):
    cli("preprocess", dump / "0.lfd", "--out", data, "--overwrite")
    assert pd.read_parquet(data / "steps")["episode"].unique().tolist() == [0]
    before = contents(dump)
    assert "not an lfd dataset" in cli.fails("preprocess", dump, "--out", dump, "--overwrite")
    assert contents(dump) == before


def test_a_second_writer_is_turned_away(dump, tmp_path, cli):
    with claim(tmp_path / "data", "manifest.json", "dataset"):
        assert "another lfd is writing" in cli.fails("preprocess", dump, "--out", tmp_path / "data")


@pytest.mark.parametrize("pattern", ["manifest.json", "episodes.parquet", "steps/*", "frames/*"])
@pytest.mark.parametrize("harm", [flip_byte, lambda p: p.write_bytes(p.read_bytes()[:-9]), None])
def test_damage_to_any_file_is_found(pattern, harm, data, cli):
    cli("verify", data)
    file = next(data.glob(pattern))
    harm(file) if harm else file.unlink()
    assert file.name in cli.fails("verify", data)
    with pytest.raises(lfd.LfdError, match=file.name):
        lfd.data.Transitions(data, "all")


def test_an_abandoned_overwrite_is_not_published_by_a_later_command(dump, data, cli, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("lfd.store.preprocess.publish", None)
        lfd.preprocess(dump / "0.lfd", out=data, overwrite=True)
    assert "holds a dataset" in cli.fails("preprocess", dump / "1.lfd", "--out", data)
    assert lfd.info(data)["episodes"] == 4
