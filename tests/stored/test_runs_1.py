"""Runs of format 1 play as they did. `played.json` holds what the lfd that wrote them gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lfd
from lfd.data import Transitions
from lfd.runs.config import CONFIG
from lfd.runs.run import Run
from tests.helpers import contents

STEERED = ["detached", "detached-init", "detached-strength", "behavioral-dist", "lfd-dqn"]
AUTO = ["auto-strips", "auto-fovea", "auto-frames"]
RUNS = [*STEERED, "cql", "fovea", *AUTO]
RULES = {"episodes": 1, "max_frames": 200, "workers": 1}


@pytest.fixture(autouse=True)
def then(tmp_path, monkeypatch):
    for archive in ("version-1.zip", "runs-1.zip", "runs-1-online.zip"):
        shutil.unpack_archive(Path(__file__).with_name(archive), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("played.json").read_text())


def probabilities(run, **settings):
    """Of each player in three states."""
    observations = Transitions("dataset", "all").__getitems__([60, 150, 450]).observations
    past = torch.tensor([[0, 1, 2, 3] * 16] * 3)
    players = lfd.load(run, **settings).module.players()
    return {name: player(observations, past).numpy() for name, player in players.items()}


@pytest.mark.parametrize("name", RUNS)
def test_every_player_plays_as_it_did(name, then):
    before, now = contents(Path(name)), probabilities(name)
    assert next(iter(now)) == next(iter(then[name]["probabilities"]))
    for player, expected in then[name]["probabilities"].items():
        assert now[player] == pytest.approx(np.array(expected), rel=2e-3), player
    lfd.verify(name)
    assert contents(Path(name)) == before

    (saved,) = Run(name).evaluations()
    played = lfd.evaluate(name, **RULES)
    assert saved["episodes"][0].items() <= played["episodes"][0].items()
    assert (played["agent"], played["online_frames"]) == (saved["agent"], saved["online_frames"])


def test_they_compare_with_a_row_for_each():
    rows = [row for row in lfd.compare(RUNS)["rows"] if not row["reference"]]
    expected = [[name] for name in RUNS]
    assert sorted(sorted(row["games"]["breakout"]["runs"]) for row in rows) == sorted(expected)


@pytest.mark.parametrize("name", [*STEERED, "cql", "fovea"])
def test_a_run_goes_on(name, then):
    before = Run(name).config
    result = lfd.train(before["agent"], "dataset", out=name, resume=True, steps=14)
    assert (result["steps"], result["online_frames"]) == (14, before["online_frames"])
    assert json.loads(Path(name, CONFIG).read_text())["format_version"] > 1
    now = probabilities(name)
    assert set(now) == set(then[name]["probabilities"])
    if name in ("cql", "fovea"):  # the others no longer set their steering anew
        for player, expected in then[name]["resumed"].items():
            assert now[player] == pytest.approx(np.array(expected), abs=2e-3), player
    assert lfd.train(before["agent"], "dataset", out=name, resume=True, steps=15)["steps"] == 15


@pytest.mark.parametrize(("name", "use"), [("detours", "detours"), ("dqfd-frames", "learning")])
def test_a_run_that_played_goes_on_with_its_frames(name, use):
    then = json.loads(Path("played-online.json").read_text())[name]
    for player, now in probabilities(name).items():
        assert now == pytest.approx(np.array(then["probabilities"][player]), abs=1e-4)
    assert lfd.info(name)["online_frames_by_use"] == {use: then["frames"][0]}
    result = lfd.train(then["agent"], "dataset", out=name, resume=True, **then["more"])
    assert result["online_frames_by_use"] == {use: then["frames"][1]}
    for player, now in probabilities(name).items():
        assert now == pytest.approx(np.array(then["resumed"][player]), abs=2e-3)


@pytest.mark.parametrize("name", AUTO)
def test_auto_gives_its_stored_result_and_cannot_be_extended(name, then):
    before = contents(Path(name))
    result = lfd.train("auto", "dataset", out=name, resume=True, steps=4)
    assert sum(result.pop("online_frames_by_use").values()) == result["online_frames"]
    assert result == then[name]["resumed"]
    with pytest.raises(lfd.LfdError, match="begun with --steps 4, not 5"):
        lfd.train("auto", "dataset", out=name, resume=True, steps=5)
    assert contents(Path(name)) == before


@pytest.mark.parametrize("name", ["detached", "detached-init", "fovea", *AUTO])
def test_init_hands_on_the_clone_as_it_plays_and_its_frames(name, then):
    result = lfd.train("lfd-dqn", "dataset", out="heir", init=name, steps=1, batch_size=4)
    assert result["online_frames"] == Run(name).config["online_frames"]
    expected = then[name]["probabilities"]["pi" if name == "auto-frames" else "beta"]
    if name == "detached-init":  # it steers the frozen clone, which its own β has left
        expected = then["bc"]["probabilities"]["beta"]
    assert probabilities("heir")["beta"] == pytest.approx(np.array(expected), abs=1e-4)


def test_a_strength_in_the_old_unit_is_not_handed_on():
    small = {"steps": 1, "batch_size": 4}
    lfd.train("detached", "dataset", out="heir", init="detached-strength", **small)
    lfd.train("detached", "dataset", out="new", encoder="tiny", **small)
    assert Run("heir").settings["steering_strength"] == Run("new").settings["steering_strength"]


@pytest.mark.parametrize("name", ["fovea", "auto-fovea"])
def test_the_frames_of_probes_count_once(name):
    assert Run(name).settings["online_frames"] == Run(name).config["online_frames"] > 0
