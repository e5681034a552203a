"""The headline agents with their shipped defaults, and how their steering is set."""

from dataclasses import replace
from math import e, log, sqrt

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.stats import pearsonr

import lfd
from lfd.agents.parts.steering import clustered_correlation
from lfd.data import Transitions
from lfd.runs.run import Run
from tests.agents.made_up import BASELINES, HEADLINE, fix, logs, make, sample
from tests.helpers import dataset, episode

DARK, BRIGHT = 40, 200
NOOP, RIGHT, LEFT = 0, 2, 3  # places among Breakout's actions


def record_bad_habit(folder):
    """RIGHT pays on a bright picture and LEFT on a dark one, but the wrong key is the commoner.

    Steps without a key are labelled with the next one, which tells nothing of their picture.
    """
    random, games = np.random.default_rng(0), []
    for _ in range(8):
        shades = random.choice([DARK, BRIGHT], 521)
        kinds = random.choice(["good", "bad", "idle"], 520, p=[0.3, 0.5, 0.2])
        right = (kinds == "good") == (shades[:-1] == BRIGHT)
        actions = np.where(kinds == "idle", 0, np.where(right, 3, 4))
        games.append(
            episode(1 * (kinds == "good"), actions, shades=shades, game="breakout", frame_skip=4)
        )
    return dataset(folder, *games)


def paying_share(run, data):
    """How often the default player presses the key that pays."""
    agent, batch = Run(run).agent(), Transitions(data, "validation").__getitems__(range(64))
    past = torch.tensor([[NOOP, RIGHT, LEFT, 1] * 16] * 64)
    chances = next(iter(agent.players().values()))(batch.observations, past)
    paying = torch.where(batch.observations[:, -1, 0, 0] == BRIGHT, RIGHT, LEFT)
    return chances[range(64), paying].mean()


@pytest.mark.parametrize("name", ["bc", *HEADLINE, *BASELINES])
def test_from_pixels_a_value_agent_drops_the_habit_that_a_clone_copies(name, once, tmp_path):
    data = once("bad-habit", record_bad_habit)
    steps = 100 if name == "iql" else 60  # its policy waits for V, which waits for the target Q
    result = lfd.train(name, data, out=tmp_path, steps=steps, tensorboard=False)
    if name == "bc":
        assert paying_share(tmp_path, data) < 0.5
    else:
        batch = Transitions(data, label=Run(tmp_path).settings["label"]).__getitems__(range(99))
        assert name == "iql" or (batch.labels != batch.actions).any()
        assert name in BASELINES or result["validation"]["advantage_correlation"] > 0.2
        assert paying_share(tmp_path, data) > 0.7


def test_the_losses_weigh_the_action_taken_and_not_its_label():
    agent = make("detached")
    fix(agent.online.parts["v"], [0.5])
    fix(agent.steering.behavior, logs(0.5, 0.25, 0.25))
    fix(agent.steering.tilt, [0, 0, log(2)])
    metrics = agent.loss(sample(2, returns=2.0, labels=torch.tensor([0])), 0.0).metrics
    assert metrics["behavior_loss"].item() == approx(log(4))
    # A lone advantage standardises to 1, and the tilted chances are (0.4, 0.2, 0.4).
    assert metrics["tilt_loss"].item() == approx(e * -log(0.4))


def calibrated(surprises, **settings):
    """Actions 0 and 1 take turns, and the tilt favours the first by 0.1 over their mean."""
    steering = make("detached", actions=2, **settings).steering
    fix(steering.behavior, [0.0, 0.0])
    fix(steering.tilt, [0.2, 0.0])
    held_out = []
    for stretch in surprises:
        batch = replace(sample(), actions=torch.arange(64) % 2, returns={"discounted": stretch})
        held_out.append((torch.zeros(64, 128), batch, torch.zeros(64)))
    return steering.calibrate(held_out)


def test_the_strength_follows_the_evidence():
    foretold, random = (1.0 - 2 * (torch.arange(64) % 2)), torch.Generator().manual_seed(0)
    assert calibrated([foretold] * 8) == approx({"advantage_correlation": 1, "steering": 4 / 0.1})
    assert calibrated([foretold] * 7)["steering"] == 0  # too little is held out
    assert calibrated([-foretold] * 8)["steering"] == 0
    assert calibrated([0 * foretold] * 8) == {"advantage_correlation": 0, "steering": 0}
    strengths = [calibrated(torch.randn(32, 64, generator=random))["steering"] for _ in range(20)]
    assert strengths.count(0) >= 18 and max(strengths) < 4  # noise: a logit moves by under 0.4


def test_middling_evidence_moves_a_logit_by_sixteen_times_its_correlation():
    foretold, unrelated = 1.0 - 2 * (torch.arange(64) % 2), 1.0 - 2 * (torch.arange(64) // 32)
    stretches = [0.1 * foretold + sqrt(0.99) * unrelated] * 8  # all alike, so without an error
    expected = {"advantage_correlation": 0.1, "steering": 1.6 / 0.1}
    assert calibrated(stretches) == approx(expected, rel=1e-3)
    assert calibrated(stretches, steering_strength=5.0)["steering"] == 5  # the one that plays


def test_only_whole_stretches_count_as_independent():
    pairs = torch.randn(2, 400, generator=torch.Generator().manual_seed(0))
    correlation, error = clustered_correlation(list(pairs.split(1, dim=1)))
    assert correlation == approx(pearsonr(*pairs.numpy()).statistic, abs=1e-6)
    assert error == approx(1 / sqrt(400), rel=0.2)
    repeated = [pair.expand(2, 9) for pair in pairs.split(1, dim=1)]
    assert clustered_correlation(repeated) == approx((correlation, error), abs=1e-5)


@pytest.mark.parametrize("frozen", [True, False])
def test_under_init_the_clone_stays_as_it_was(frozen, run, scripted, tmp_path):
    settings = {"init": str(run), "frozen_clone": frozen, "steering_strength": 0.0}
    lfd.train("lfd-dqn", scripted, out=tmp_path / "on", steps=3, tensorboard=False, **settings)
    pictures = Transitions(scripted).__getitems__([50, 300]).observations.numpy()
    before, after = (lfd.load(path).probabilities(pictures) for path in (run, tmp_path / "on"))
    assert np.allclose(before, after, atol=1e-6) == frozen
