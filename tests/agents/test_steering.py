"""The headline agents with their shipped defaults, and how their steering is set."""

from math import log

import numpy as np
import pytest
import torch
from pytest import approx

import lfd
from lfd.data import Transitions
from lfd.runs.run import Run
from tests.agents.made_up import BASELINES, HEADLINE, NOW, fix, logs, make, sample, trained_by
from tests.helpers import dataset, episode

DARK, BRIGHT = 40, 200
NOOP, RIGHT, LEFT = 0, 2, 3  # places among Breakout's actions


def record_bad_habit(folder):
    """RIGHT pays on a bright picture and LEFT on a dark one, but the wrong key is the commoner."""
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


def paying_share(run, data, player=None, **settings):
    """How often a player, by default the first, presses the key that pays."""
    policy, batch = (
        lfd.load(run, player, **settings),
        Transitions(data, "validation").__getitems__(range(64)),
    )
    past = torch.tensor([[NOOP, RIGHT, LEFT, 1] * 16] * 64)
    chances = policy.module.players()[policy.player](batch.observations, past)
    paying = torch.where(batch.observations[:, -1, 0, 0] == BRIGHT, RIGHT, LEFT)
    return chances[range(64), paying].mean()


@pytest.mark.parametrize("name", ["bc", *HEADLINE, *BASELINES])
def test_from_pixels_a_value_agent_drops_the_habit_that_a_clone_copies(name, once, tmp_path):
    data = once("bad-habit", record_bad_habit)
    # A distribution takes longer than a mean, and iql's policy waits for V, which waits for Q.
    # td3-bc's actor learns on every second step only.
    steps = {"behavioral-dist": 150, "iql": 100, "td3-bc": 120}.get(name, 60)
    # Weighing by success would make the clone itself prefer what pays.
    settings = {"success_weight": 1.0, "encoder": "tiny", "tensorboard": False}
    lfd.train(name, data, out=tmp_path, steps=steps, **settings)
    if name in ("bc", *HEADLINE):
        assert paying_share(tmp_path, data, "beta") < 0.5
    if name in HEADLINE:
        assert paying_share(tmp_path, data) > 0.5
        assert paying_share(tmp_path, data, steering_strength=2.0) > 0.7
    elif name != "bc":
        assert paying_share(tmp_path, data) > 0.7


@pytest.mark.parametrize("name", HEADLINE)
def test_the_held_out_episodes_change_nothing_that_plays(name, tmp_path):
    def weights(folder, held_out):
        rewards, actions = [0, 1, 0, 0] * 20, [0, 3, 4, 1] * 20
        data = dataset(folder / "data", held_out, episode(rewards, actions))
        lfd.train(name, data, out=folder / "run", steps=4, batch_size=8, encoder="tiny")
        assert Run(folder / "run").agent().steering.gain > 0
        return (folder / "run/model.safetensors").read_bytes()

    first = weights(tmp_path / "first", episode([0] * 30, [1] * 30))
    assert weights(tmp_path / "second", episode([9, 0] * 25, [3, 4] * 25)) == first


def test_an_advantage_of_the_usual_size_moves_a_logit_by_the_strength():
    steering = make("detached", actions=2).steering.eval()
    fix(steering.head, [1.0, 0.0])
    q = torch.tensor([[10.0, 16.0]])  # advantages of -3 and 3
    assert steering(NOW, q, 0.5).tolist() == [[1, 0]]  # until it is calibrated
    # Advantages of ±1 and ±7 have a root mean square of 5, whatever the states' values.
    figures = steering.calibrate([torch.tensor([[0.0, 2.0]]), torch.tensor([[114.0, 100.0]])])
    assert figures == approx({"advantage_size": 5})
    assert steering(NOW, q, 0.5)[0].tolist() == approx([1 - 0.5 * 3 / 5, 0.5 * 3 / 5])


def test_values_that_tell_no_action_from_another_do_not_steer():
    steering = make("detached", actions=2).steering.eval()
    fix(steering.head, [1.0, 0.0])
    steering.calibrate([torch.tensor([[3.0, 3.0], [5.0, 5.0]])])
    assert steering(NOW, torch.tensor([[0.0, 1.0]]), 0.5).tolist() == [[1, 0]]


@pytest.mark.parametrize("name", HEADLINE)
def test_the_clone_learns_the_labels_on_a_network_of_its_own(name):
    agent = make(name)
    fix(agent.steering.head, logs(0.5, 0.25, 0.25))
    loss = agent.loss(sample(2, labels=torch.tensor([0])), 0.0).metrics["clone_loss"]
    assert loss.item() == approx(log(2))
    reached = trained_by(agent, lfd.LossOutput(loss))
    assert reached == {f"steering.{name}" for name, _ in agent.steering.named_parameters()}


@pytest.mark.parametrize("frozen", [True, False])
def test_under_init_the_clone_stays_as_it_was(frozen, run, scripted, tmp_path):
    settings = {"init": str(run), "frozen_clone": frozen, "steering_strength": 0.0}
    lfd.train("lfd-dqn", scripted, out=tmp_path / "on", steps=3, tensorboard=False, **settings)
    pictures = Transitions(scripted, "all").__getitems__([50, 300]).observations.numpy()
    before, after = (lfd.load(path).probabilities(pictures) for path in (run, tmp_path / "on"))
    assert np.allclose(before, after, atol=1e-6) == frozen
