"""Every agent, and all that is done with one, on the default observation."""

from itertools import cycle

import numpy as np
import pytest

import lfd
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.agents.made_up import HEADLINE, OFFLINE
from tests.agents.test_every_agent import plays_hybrid_episodes, quick
from tests.helpers import SPRITES
from tests.training.test_train import weights

SAMPLERS = ("uniform", "weighted", "prioritized")
RULES = {"episodes": 1, "max_frames": 24, "workers": 1}


class Interrupt(lfd.Callback):
    def on_step(self, trainer):
        trainer.interrupted = trainer.step == 3


@pytest.fixture
def steered(scripted, once):
    settings = SPRITES | {"members": 2, "steps": 4}
    return once("steered", lambda out: lfd.train("lfd-dqn", scripted, out=out, **settings))


@pytest.mark.parametrize(("name", "sampler"), [*zip(OFFLINE, cycle(SAMPLERS))])
def test_it_trains_resumes_exactly_and_plays(name, sampler, scripted, tmp_path):
    settings = quick(name, **SPRITES | {"members": 2, "steps": 6, "batch_size": 2})
    del settings["encoder"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    result = lfd.train(name, scripted, out=whole, sampler=sampler, **settings)
    assert (result["observation"], result["online_frames"]) == ("sprites", 0)
    with pytest.raises(KeyboardInterrupt):
        lfd.train(name, scripted, out=broken, sampler=sampler, callbacks=[Interrupt()], **settings)
    lfd.train(name, scripted, out=broken, resume=True, workers=int(name == HEADLINE[0]))
    assert weights(broken) == weights(whole)
    plays_hybrid_episodes(broken)


def test_a_clone_with_a_memory(scripted, tmp_path):
    lfd.train("bc", scripted, out=tmp_path, memory="gru", context=4, steps=2, **SPRITES)
    assert Run(tmp_path).stats.observation == "sprites"
    plays_hybrid_episodes(tmp_path)


@pytest.mark.parametrize("members", [1, 2])
def test_detours(members, scripted, tmp_path):
    settings = SPRITES | {"members": members, "detours": 5, "steps": 2}
    result = lfd.train("bc", scripted, out=tmp_path, **settings)
    assert result["observation"] == "sprites" and result["online_frames"] > 0


@pytest.mark.parametrize("name", ["ppo", "dqfd"])
@pytest.mark.parametrize("from_run", [False, True])
def test_learning_in_the_emulator(name, from_run, steered, scripted, tmp_path):
    start = (
        {"init": steered, "batch_size": 8}
        if from_run
        else SPRITES | {"members": 2, "steps": 50 if name == "ppo" else 2}
    )
    result = lfd.train(name, scripted, out=tmp_path, frames=240, games=2, **start)
    assert (result["observation"], result["online_frames"]) == ("sprites", 240)
    plays_hybrid_episodes(tmp_path)


def test_looking_ahead(steered):
    played = lfd.evaluate(lfd.load(steered), lookahead=True, **RULES | {"max_frames": 8})
    assert played["observation"] == "sprites" and played["simulated_frames"] > 0


def test_collected_games_can_be_learnt_from(steered, tmp_path):
    lfd.collect(steered, out=tmp_path / "data", **RULES | {"episodes": 2, "max_frames": 80})
    assert Dataset(tmp_path / "data").episodes["replayable"].tolist() == [True, True]
    result = lfd.train("bc", tmp_path / "data", out=tmp_path / "run", steps=1, **SPRITES)
    assert result["observation"] == "sprites"


def test_an_estimate(steered):
    assert np.isfinite([*lfd.estimate(steered, samples=100)["players"].values()]).all()
