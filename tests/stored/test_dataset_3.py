"""A dataset of format version 3 opens with its full screens, and older ones can gain some."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.store.dataset import Dataset
from tests.formats.made_up import play

FINGERPRINT = "25a9a10e3f711c39f06e28e14204d4967f1862e7a1bae7c122005499724de34e"
ACTIONS = [1] * 10 + [3] * 30 + [4] * 50 + [3] * 30


def unpacked(archive, folder):
    shutil.unpack_archive(Path(__file__).with_name(archive), folder)
    return Dataset(folder / "dataset")


def test_its_screens_are_the_emulators(tmp_path):
    data = unpacked("dataset-3.zip", tmp_path)
    assert lfd.verify(data.path)["files"] == 4
    assert (data.manifest["format_version"], data.fingerprint) == (3, FINGERPRINT)
    assert data.episodes["full_screens"].tolist() == [False, True]
    assert lfd.info(data.path)["full_screens"] == 2
    emulator = Emulator("breakout")
    after = [(emulator.act(action), emulator.ale.getScreen())[1] for action in ACTIONS]
    assert np.array_equal(list(data.full_screens(1)), after[49:])


@pytest.mark.parametrize("archive", ["version-1.zip", "dataset-2.zip"])
def test_an_older_dataset_has_none_until_some_are_appended(archive, tmp_path):
    old = unpacked(archive, tmp_path)
    none = [False] * len(old.episodes)
    assert old.episodes["full_screens"].tolist() == none
    actions, rewards, screens = play()
    np.savez(
        table := tmp_path / "a.npz", obs=screens[-3:], action=actions[-2:], reward=rewards[-2:]
    )
    lfd.preprocess(table, out=old.path, append=True, mode=old.mode, difficulty=old.difficulty)
    new = Dataset(old.path)
    assert (new.manifest["format_version"], new.mode) == (3, old.mode)
    assert new.episodes["full_screens"].dtype == bool
    assert new.episodes["full_screens"].tolist() == [*none, True]
    assert len(list(new.full_screens(len(none)))) == 3
