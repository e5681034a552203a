"""`behavioral` and `behavioral-hot`."""

from math import exp, log, tanh

import numpy as np
import pytest
import torch
from pytest import approx

from lfd.atari.actions import ACTION_NAMES
from lfd.common.errors import LfdError
from tests.agents import tabular
from tests.agents.made_up import NOW, Lookup, fix, logs, make, sample, terms


def fixed(name, beta, **settings):
    agent = make(name, **settings)
    heads = agent.model.beta, agent.model.v, agent.model.q, agent.model.reward
    for head, outputs in zip(heads, (beta, [1.0], [2.5], [0.5]), strict=True):
        fix(head, outputs)
    return agent


@pytest.mark.parametrize(("loss", "returns", "v", "q"), [("l1", 2.0, 1, 0.5), ("l2", 4.0, 9, 1.5)])
def test_the_losses(loss, returns, v, q):
    agent = fixed("behavioral", logs(0.5, 0.25, 0.25), loss=loss)
    width = agent.model.encoder.features
    agent.model.encoder = Lookup([7] * width, later=[0] * width)
    fix(agent.next_features, [1.0, 0.0] * (width // 2))
    output = agent.loss(sample(reward=1.0, returns=returns), 0.0)
    # Under l1 they add up to 2.943147.
    expected = {"v": v, "q": q, "beta": log(2), "reward": 0.5**2, "next_features": 0.5}
    assert terms(output) == approx(expected)
    assert output.per_sample.item() == approx(sum(expected.values()))
    output.per_sample.sum().backward()
    assert not agent.model.encoder.rows.grad[1].any()


@pytest.mark.parametrize(
    ("axes", "actions", "squash", "name"),
    [
        ([0.9, 0.2, -0.8], 18, False, "LEFTFIRE"),
        ([-0.9, 0.6, 0.4], 18, False, "UPFIRE"),
        ([0.9, 0.2, -0.8], 6, False, "FIRE"),  # of the six, 0.69 away, where LEFT is 0.89
        ([0.0, 0.2, 0.0], 18, True, "UP"),
    ],
)
def test_three_numbers_play_the_nearest_allowed_action(axes, actions, squash, name):
    settings = {"actions": actions, "deterministic": True, "squash": squash, "epsilon": 0.0}
    players = fixed("behavioral", axes, **settings).players()
    assert list(players) == ["axes", "q", "q_softmax"]
    assert ACTION_NAMES[players["axes"](NOW, None).argmax()] == name


@pytest.mark.parametrize(("squash", "up"), [(False, 0.06), (True, (tanh(1) + tanh(11)) / 2)])
def test_the_deterministic_loss(squash, up):
    agent = fixed("behavioral", [0.0, 0.06, 0.0], deterministic=True, squash=squash)
    up_key = sample(ACTION_NAMES.index("UP"))
    assert terms(agent.loss(up_key, 0.0))["beta"] == approx((1 - up) / 3, abs=1e-5)


def test_squash_needs_deterministic():
    with pytest.raises(LfdError, match="add --deterministic"):
        make("behavioral", squash=True)


def test_the_hot_losses():
    settings = {"weight_by_expert": True, "final_score_weight": 0.05, "loss": "l2"}
    agent = fixed("behavioral-hot", logs(0.5, 0.25, 0.25), **settings)
    returns = {"discounted": 2.0, "final": 4.0}  # the target is 2 + 0.05 · 4
    first, second = (
        terms(agent.loss(sample(a, returns=returns, expert_weights=torch.tensor([w])), 0.0))
        for a, w in ((0, 1.5), (1, 0.5))
    )
    assert first == approx({"v": 1.2**2, "q": 0.3**2, "reward": 0.25, "beta": 1.5 * log(2)})
    assert (first["beta"] + second["beta"]) / 2 == approx(0.866434, abs=1e-5)


@pytest.mark.parametrize(("weight", "v_loss"), [(0.05, 0), (0.0, 1)])
def test_hot_values_need_the_long_return_only_if_it_counts(weight, v_loss):
    agent = fixed("behavioral-hot", [0.0] * 3, final_score_weight=weight)
    cut = sample(returns=2.0)
    cut.known["final"] = torch.tensor([False])
    assert terms(agent.loss(cut, 0.0))["v"] == v_loss


def test_behavioral_reaches_the_mean_v_and_the_median_q(solve):
    agent = solve("behavioral", loss="l2", steps=300, learning_rate=0.01)
    assert tabular.value(agent, "v") == approx(tabular.V_BETA, abs=0.02)
    assert tabular.policy(agent, "beta") == approx(tabular.BETA, abs=0.01)
    medians = np.array([[0, 1, 0, 0], [0, 0, 4, 0]])  # three times in four, action 0 earns nothing
    assert agent.model.q_values(*tabular.states(agent)).numpy() == approx(medians, abs=0.05)
    assert tabular.policy(agent, "q").argmax(1).tolist() == [1, 2]
    assert tabular.policy(agent, "q_softmax")[1, 2] == approx(exp(1) / (exp(1) + 3), abs=0.01)


def test_imitation_plays_the_best_of_the_likely_actions():
    agent = fixed("behavioral", logs(0.6, 0.3, 0.1), epsilon=0.0)
    agent.model.q.forward = lambda _: torch.tensor([[[1.0], [2], [9]]])
    assert agent.players()["imitation"](NOW, None).tolist() == [[0, 1, 0]]


def test_hot_reaches_the_exact_values(solve):
    agent = solve("behavioral-hot", loss="l2", final_score_weight=0.25, steps=300)
    # The long returns are the undiscounted ones.
    exact = tabular.Q_BETA + 0.25 * np.array([[1, 1, 0, 0], [0, 0, 4, 0]])
    assert agent.model.q_values(*tabular.states(agent)).numpy() == approx(exact, abs=0.02)
    assert tabular.value(agent, "v") == approx((tabular.BETA * exact).sum(1), abs=0.02)
