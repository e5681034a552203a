"""A dataset keeps its game's mode and difficulty."""

import json
from dataclasses import replace

import numpy as np
import pytest

import lfd
from lfd.atari.replay import replay
from lfd.store.dataset import Dataset
from tests.helpers import dataset

KEYS = np.tile([1, 3, 3, 4], 10)


def test_only_a_dataset_with_a_mode_is_closed_to_earlier_versions(tmp_path):
    played = replay("scripted", "breakout", KEYS, mode=8, difficulty=1)
    data = Dataset(dataset(tmp_path / "mode", played))
    plain = Dataset(dataset(tmp_path / "plain", replace(played, mode=None, difficulty=None)))
    assert (data.mode, data.difficulty, data.manifest["format_version"]) == (8, 1, 2)
    assert (plain.mode, plain.difficulty, plain.manifest["format_version"]) == (None, None, 1)
    assert data.fingerprint != plain.fingerprint


@pytest.mark.parametrize(("to", "name"), [("minari", "play-v0"), ("d3rlpy", "play.h5")])
def test_exports_carry_them(to, name, tmp_path):
    data = dataset(tmp_path / "data", replay("scripted", "breakout", KEYS, mode=8, difficulty=1))
    lfd.export(data, to=to, lossless=True, out=tmp_path / name)
    back = lfd.preprocess(tmp_path / name, out=tmp_path / "back", workers=1)
    assert (back["mode"], back["difficulty"], back["replayable"]) == (8, 1, 1)
    assert back["fingerprint"] == Dataset(data).fingerprint
    if to == "minari":
        metadata = json.loads((tmp_path / name / "data/metadata.json").read_text())
        assert json.loads(metadata["env_spec"])["kwargs"]["mode"] == 8
