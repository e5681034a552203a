"""Stored formats carry a version, and a newer one is refused."""

import re
import shutil

import pytest

import lfd
from lfd.runs import tensors
from tests.helpers import contents

UPGRADE = "format version 99 is newer than this lfd reads"


def raise_version(path):
    path.write_text(re.sub(r'"format_version": \d+', '"format_version": 99', path.read_text()))


def test_a_newer_dataset(scripted, scripted_dump, tmp_path, cli):
    data = shutil.copytree(scripted, tmp_path / "data")
    raise_version(data / "manifest.json")
    before = contents(data)
    assert UPGRADE in cli.fails("verify", data)
    assert UPGRADE in cli.fails("train", "bc", data, "--out", tmp_path / "run")
    assert UPGRADE in cli.fails("preprocess", scripted_dump, "--out", data, "--append")
    assert contents(data) == before


def test_a_newer_recording(scripted_dump, tmp_path, cli):
    raise_version(recording := shutil.copyfile(scripted_dump / "0.lfd", tmp_path / "0.lfd"))
    assert UPGRADE in cli.fails("preprocess", recording, "--out", tmp_path / "data")


def test_a_newer_run(run, scripted, cli):
    raise_version(run / "config.json")
    before = contents(run)
    assert UPGRADE in cli.fails("verify", run)
    assert UPGRADE in cli.fails("train", "bc", scripted, "--out", run, "--resume")
    assert contents(run) == before


@pytest.mark.parametrize("name", ["model", "tape", "checkpoint/state"])
def test_newer_tensors(name, run, cli, monkeypatch):
    path = run / f"{name}.safetensors"
    state = tensors.load_state(path)
    with monkeypatch.context() as patch:
        patch.setattr(tensors, "FORMAT_VERSION", 99)
        tensors.save_state(path, state)
    assert f"{path}: {UPGRADE}" in cli.fails("verify", run)


def test_a_newer_evaluation(run, cli):
    lfd.evaluate(run, episodes=1, max_frames=4)
    raise_version(*run.glob("evaluations/*"))
    assert UPGRADE in cli.fails("compare", run)


@pytest.mark.parametrize(("to", "name"), [("minari", "breakout-v0"), ("d3rlpy", "breakout.h5")])
def test_a_newer_export(to, name, scripted, tmp_path, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lfd.store.exports.EXPORT_VERSION", 99)
        lfd.export(scripted, to=to, out=tmp_path / name)
    assert UPGRADE in cli.fails("preprocess", tmp_path / name, "--out", tmp_path / "data")
