import json
import shutil

import numpy as np
import pytest

import lfd
from lfd.store import preprocess as importing
from lfd.store.dataset import Dataset
from tests.formats.made_up import shade
from tests.helpers import contents, dataset, episode


def test_appending_gives_what_one_import_gives(scripted_dump, scripted, tmp_path, cli):
    out = tmp_path / "data"
    assert lfd.preprocess(scripted_dump / "0.lfd", out=out, append=True)["added_episodes"] == 1
    first = contents(out / "frames")
    info = json.loads(
        cli("preprocess", scripted_dump, "--out", out, "--append", "--workers", 1, "--json")
    )
    assert (info["added_episodes"], info["fingerprint"]) == (3, lfd.info(scripted)["fingerprint"])
    assert first.items() < contents(out / "frames").items()
    assert len(lfd.data.Transitions(out, "all")) == len(lfd.data.Transitions(scripted, "all"))

    before = contents(out)
    renamed = shutil.copyfile(scripted_dump / "1.lfd", tmp_path / "again.lfd")
    assert lfd.preprocess(renamed, out=out, append=True)["added_episodes"] == 0
    assert contents(out) == before


def test_an_append_that_is_stopped_loses_nothing(tmp_path, monkeypatch):
    out = dataset(tmp_path / "data", episode([1, 2]))
    (tmp_path / "more.csv").write_text("action\n1")  # the dataset names the game

    def stop(folder):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(importing, "publish", stop)
        lfd.preprocess(tmp_path / "more.csv", out=out, append=True)
    assert lfd.info(out)["scores"] == [3]
    info = lfd.preprocess(tmp_path / "more.csv", out=out, append=True)
    assert info["scores"] == [3, 0]
    assert [source["format"] for source in info["sources"]] == ["made-up", "table"]
    lfd.verify(out)


def test_what_does_not_fit_is_not_appended(scripted_dump, tmp_path, cli):
    out = dataset(tmp_path / "data", episode([1, 2], frame_skip=4))
    np.savez(tmp_path / "slow.npz", action=[1], reward=[0], obs=[shade(1)])
    (tmp_path / "qbert.csv").write_text("action\n1")
    before = contents(out)
    for cause, words in {
        "holds no pong": [scripted_dump],
        "one of qbert": [tmp_path / "qbert.csv"],
        "holds pong, not breakout": [scripted_dump, "--game", "breakout"],
        "differ in frame skip": [tmp_path / "slow.npz", "--frame-skip", 3],
        "exclude each other": [scripted_dump, "--overwrite"],
    }.items():
        assert cause in cli.fails("preprocess", *words, "--out", out, "--append")
    assert contents(out) == before


def test_datasets_merge(tmp_path):
    games = [episode([n] * 3, shades=[n] * 4, actors="agent", collected_frames=3) for n in range(3)]
    one, other = dataset(tmp_path / "one", *games[:2]), dataset(tmp_path / "other", *games[1:])
    info = lfd.preprocess(other, out=one, append=True)
    whole = Dataset(dataset(tmp_path / "whole", *games))
    assert (info["added_episodes"], info["fingerprint"]) == (1, whole.fingerprint)
    merged = Dataset(one)
    assert (merged.screens(2).max(), merged.steps(2)["reward"].tolist()) == (2, [2] * 3)
    assert merged.ledger(range(3)) == whole.ledger(range(3))
