from dataclasses import replace
from math import e, log

import numpy as np
import pytest
import torch
from pytest import approx

from lfd.agents.acdqn_lstm import option_labels
from lfd.common.errors import LfdError
from tests.agents import tabular
from tests.agents.made_up import NOW, fix, make, sample, terms


@pytest.mark.parametrize(
    ("last", "future", "option", "plays"),
    [
        (0, [0, 0, 0, 0, 0, 3, 3, 0], 4 * 3 + 2, [0, 0, 0, 0, 3]),
        (0, [0, 0, 0, 0, 0, 0, 0, 3], 4 * 3 + 3, [0, 0, 0, 0, 0, 0, 3]),
        (0, [0] * 8, 72, [0] * 8),
        (5, [0, 1, 5, 5, 5, 5, 5, 5], 0, [0]),
        (5, [5] * 8, 72, [5] * 8),
    ],
)
def test_options_are_labelled_and_played(last, future, option, plays):
    assert option_labels(torch.tensor([last]), torch.tensor([future]), 18).item() == option
    assert make("acdqn-lstm", actions=18, horizon=8).expand(option, [9] * 7 + [last]) == plays


def test_no_player_switches_to_the_action_already_held():
    agent = make("acdqn-lstm", horizon=4, epsilon=0.5)
    for player in agent.players().values():
        chances = player(NOW, torch.tensor([[0, 2, 2, 1]]))[0]
        assert (chances == 0).nonzero().flatten().tolist() == [4, 5, 6, 7]


def test_the_order_of_past_actions_matters():
    beta = make("acdqn-lstm", horizon=4).players()["beta"]
    first, second = (beta(NOW, torch.tensor([past])) for past in ([2, 0, 0, 1], [0, 0, 2, 1]))
    assert not torch.equal(first, second)


@pytest.mark.parametrize(("target", "later"), [("max", 6), ("double", 4)])
def test_the_losses(target, later):
    agent = make("acdqn-lstm", horizon=4, target=target, actor="original")
    past = torch.tensor([[0, 0, 0, 1]])
    fix(agent.behavior.policy, [0.0] * 8 + [log(8)] + [0.0] * 4)  # 8/16, as four are masked
    fix(agent.behavior.value, [5.0])
    fix(agent.improved.policy, [0.0] * 13)
    fix(agent.improved.value, [3.0])  # all tie, so `double` picks the first
    slow = torch.tensor([4.0, 6, 0, 0, 99, 99, 99, 99, 0, 0, 0, 0, 0])
    agent.target.network.value.forward = lambda _: slow.view(1, 13, 1)
    batch = sample(past_actions=past, future_actions=torch.tensor([[2, 2, 0, 0]]), returns=2.0)
    output = agent.loss(replace(batch, ahead=(replace(batch.ahead[0], past_actions=past),)), 1.0)
    expected = {"beta": log(2), "q_b": 5 - 2, "q_pi": abs(3 - (1 + 0.5 * later))}
    assert terms(output) == approx(expected | {"pi": (1 / 9) / (1 / 2) * 3 * log(9)})
    assert output.predictions.item() == 2


def test_the_default_actor_is_not_turned_from_the_data_by_negative_values():
    agent, past = make("acdqn-lstm", horizon=4), torch.tensor([[0, 0, 0, 1]])
    fix(agent.improved.policy, [0.0] * 13)
    qs = torch.tensor([-5.0] * 8 + [-2.0] + [-5.0] * 4)
    agent.improved.value.forward = lambda _: qs.view(1, 13, 1)
    batch = sample(past_actions=past, future_actions=torch.tensor([[2, 2, 0, 0]]))
    output = agent.loss(replace(batch, ahead=(replace(batch.ahead[0], past_actions=past),)), 1.0)
    assert terms(output)["pi"] == approx(e * log(9))  # a lone advantage standardises to 1


def test_the_horizon_is_a_multiple_of_four():
    with pytest.raises(LfdError, match="--horizon is 6; use a multiple of 4"):
        make("acdqn-lstm", horizon=6)


def test_it_learns_the_options_values_and_drops_the_worthless_ones(solve):
    budget = {"steps": 200, "learning_rate": 0.004, "warmup": 0.3}
    agent = solve("acdqn-lstm", horizon=4, n_step=2, actor="original", **budget)
    # From START: switch to 1 at once; or to 2, to 1 or never, after a step in RISKY.
    options, exact = [4, 9, 5, 16], [1, 4 / 2, 0, 0]
    for improved in (False, True):
        q = agent.q(improved, *tabular.states(agent)).numpy()
        assert q[tabular.START, options] == approx(exact, abs=0.1)
    beta, pi = (tabular.policy(agent, name) for name in ("beta", "pi"))
    assert beta[tabular.START, options] == approx(np.array([4, 2, 1, 4]) / 16, abs=0.02)
    # π settles at β · Q, normalised.
    assert pi[tabular.START, options] == approx([0.5, 0.5, 0, 0], abs=0.05)
    assert pi[tabular.RISKY, 8] > 0.95
