import gzip
import io
import os
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.formats.arrays import load_pickle
from lfd.store.dataset import Dataset
from tests.formats.some_real import INCOMPLETE, SOME

BREAKOUT = "human-demo/BreakoutNoFrameskip_v4/data/brownyoda/20181103_134759"


def expected(samples, source):
    table = pd.read_csv(samples / "expected.csv").query("source == @source")
    return table.assign(name=table["path"].str.removeprefix(f"{source}/"))


@pytest.mark.parametrize("game", SOME)
def test_human_demo_replays_to_the_recorded_scores(game, human, samples, tmp_path):
    truth, root = expected(samples, "human-demo").query("game == @game"), samples / "human-demo"
    if os.environ.get("LFD_TEST_EVERY_EPISODE"):
        lfd.preprocess(root, game=game, out=(data := tmp_path), workers=1)
    else:
        truth, data = truth[truth["name"].str[-15:].isin(SOME[game])], human(game)
    episodes, info = Dataset(data).episodes, lfd.info(data)
    assert episodes[["name", "steps", "score", "replayable"]].values.tolist() == (
        truth[["name", "frames", "score", "replays"]].values.tolist()
    )
    assert episodes["terminated"].all()
    assert [entry["name"][-15:] for entry in info["skipped"]] == INCOMPLETE.get(game, [])
    assert info["bytes"] / info["frames"] <= 250


def test_atari_demo_replays_but_for_gravitar(samples, tmp_path, cli):
    cli("preprocess", samples / "atari-demo", "--game", "all", "--out", tmp_path, "--workers", 1)
    assert "Gravitar.demo: does not replay" in cli.stderr
    assert not (tmp_path / "gravitar").exists()
    for truth in expected(samples, "atari-demo").query("replays").itertuples():
        (row,) = Dataset(tmp_path / truth.game).episodes.itertuples()
        assert (row.steps, row.score, row.replayable) == (truth.frames, truth.score, True)
        assert row.terminated == (truth.game == "private_eye")


def recorded_pictures(folder):
    content = gzip.decompress(next(folder.glob("*.h5.gz")).read_bytes())
    return h5py.File(io.BytesIO(content))["images"][:]


def test_our_pictures_are_the_recorders_own(samples, tmp_path):
    lfd.preprocess(samples / BREAKOUT, out=tmp_path)
    # Rows 4 to 214 were recorded at frames 112, 116, ..., 952.
    batch = Transitions(tmp_path, "all").__getitems__(range(112, 953, 4))
    assert np.array_equal(batch.observations[:, -1], recorded_pictures(samples / BREAKOUT)[4:215])


def test_an_episode_that_does_not_replay_keeps_its_own_pictures(samples, tmp_path, cli):
    folder = shutil.copytree(samples / BREAKOUT, tmp_path / "dump", copy_function=shutil.copyfile)
    file = next(folder.glob("*.pkl"))
    rows = {key: np.array(value) for key, value in load_pickle(file, "").items()}
    rows["full_state"][20, 155] ^= 0x55
    file.write_bytes(pickle.dumps(rows))
    cli("preprocess", folder, "--out", tmp_path / "data")
    assert "own pictures are kept" in cli.stderr

    data, pictures = Dataset(tmp_path / "data"), recorded_pictures(folder)
    (row,) = data.episodes.itertuples()
    assert (row.replayable, row.frame_skip, row.score, row.frames) == (False, 4, 37, 3396 - 110)
    # The decision taken on seeing row 3, the last padding row, is row 4's action.
    assert np.array_equal(data.screens(0)[:213], pictures[3:216])
    assert data.actions(0)[:212].tolist() == np.array([0, 1, 3, 4])[rows["actions"][4:216]].tolist()
    assert pd.isna(data.steps(0)["action"][212])  # the recorder's restart is no label
    with pytest.raises(lfd.LfdError, match="stored with --frame-skip 4"):
        Transitions(data, "all", frame_skip=2)


def test_the_search_gives_up_as_soon_on_a_long_row(samples, tmp_path, cli, monkeypatch):
    content = load_pickle(next((samples / BREAKOUT).glob("*.pkl")), "")
    rows = {key: np.array(value, ndmin=1)[:5] for key, value in content.items()}
    rows["full_state"][4, 12] += 90  # its frame number
    (tmp_path / "Breakout-v4.pkl").write_bytes(pickle.dumps(rows))
    played, act = [], Emulator.act
    monkeypatch.setattr(Emulator, "act", lambda *call: played.append(1) or act(*call))
    monkeypatch.setattr("lfd.formats.demos.SEARCH_FRAMES", 400)
    assert "no actions lead" in cli.fails("preprocess", tmp_path, "--out", tmp_path / "data")
    assert len(played) <= 110 + 400
