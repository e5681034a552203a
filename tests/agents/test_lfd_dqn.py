from math import log

import pytest
import torch
from pytest import approx
from torch import nn

from lfd.common.errors import LfdError
from tests.agents import tabular
from tests.agents.made_up import NOW, Lookup, make, original, sample, terms


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({"target": "max"}, 1 + 0.5 * 4),
        ({"head": "q"}, 1 + 0.5 * 4),
        ({"target": "double"}, 1 + 0.5 * 2),
        ({"target": "sarsa"}, 1 + 0.5 * 1),
        # Trust is w / 2 = 1/4, and the rival is the argmax of (1.8, 2.8, 1.5).
        ({"target": "margin"}, 1 + 0.5 * (1 / 4 * 1 + 3 / 4 * 2)),
        ({"target": "max", "myopic": True}, 1),
    ],
)
def test_the_targets_of_q(settings, target):
    agent = original("lfd-dqn", loss="l2", **settings)
    for network, later in ((agent.online, [1, 2, 1.5]), (agent.target.network, [4, 2, 1])):
        network.encoder, network.scores = nn.Identity(), Lookup([-1, 9, 9], later)
    output = agent.loss(sample(reward=1.0, discount=0.5, next_action=2), 0.0)
    assert output.priorities.item() == approx(target + 1)
    assert output.per_sample.item() == approx((target + 1) ** 2)


@pytest.mark.parametrize(
    ("value_only", "expected"), [(False, {"v": 2 - 0.25, "advantage": 1.5}), (True, {"v": 1.75})]
)
def test_the_targets_of_v_and_the_advantage(value_only, expected):
    agent = original("lfd-dqn", head="va-out", loss="l1", value_only=value_only, imitation=0)
    for network, v in ((agent.online, Lookup([0.25])), (agent.target.network, Lookup([0.5], [2]))):
        network.encoder, network.scores, network.v = nn.Identity(), Lookup([0, 9, 9]), v
    # y = 1 + 2 / 2, and the advantage's target is y - 0.5.
    assert terms(agent.loss(sample(reward=1.0, discount=0.5), 0.0)) == approx(expected)


def test_advantages_are_also_cloned_by_default():
    agent = original("lfd-dqn")
    agent.online.encoder, agent.online.scores, agent.online.v = (
        nn.Identity(),
        Lookup([0, 0, 0]),
        Lookup([0]),
    )
    assert terms(agent.loss(sample(), 0.0))["imitation"] == approx(log(3))


@pytest.mark.parametrize(
    ("schedule", "lengths"),
    [("constant", [15] * 5), ("linear", [15, 11, 7, 1, 1]), ("halving", [8192, 5792, 4096, 8, 1])],
)
def test_n_follows_its_schedule(schedule, lengths):
    agent = original("lfd-dqn", n_schedule=schedule, n_step=15, n_decrease=4, periods=100)
    progresses = [0.005, 0.015, 0.025, 0.205, 1.0]
    assert [agent.needs(progress).n_steps for progress in progresses] == [(n,) for n in lengths]
    assert [agent.loss(sample(), p).metrics["n"].item() for p in progresses] == lengths


def test_the_target_is_copied_every_period_of_steps_and_of_the_budget():
    agent, copies = original("lfd-dqn", target_period=7, periods=4).eval(), []
    for step in range(1, 17):
        agent.online.scores.bias.data += 1
        agent.after_update(step, step / 16)
        copies += [step] * torch.equal(agent.online(NOW)[0], agent.target(NOW)[0])
    assert copies == [4, 7, 8, 12, 14, 16]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"head": "va-in", "target": "double"}, "--target does not apply"),
        ({"head": "q", "value_only": True}, "--value-only needs"),
        ({"n_step": 0}, "--n-step is 0"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, cause):
    with pytest.raises(LfdError, match=cause):
        original("lfd-dqn", **settings)


@pytest.mark.parametrize(
    ("settings", "exact"),
    [
        ({"target": "max"}, tabular.Q_BEST),
        ({"head": "dueling", "target": "double"}, tabular.Q_BEST),
        ({"target": "sarsa"}, tabular.Q_BETA),
        ({"target": "max", "n_step": 2}, tabular.Q_BETA),  # two steps reach every game's end
        ({"head": "va-out"}, tabular.Q_BETA - tabular.V_BETA[:, None]),
        ({"head": "va-in"}, tabular.Q_BETA - tabular.V_BETA[:, None]),
    ],
)
def test_it_reaches_the_exact_values(settings, exact, solve):
    unbiased = {"n_step": 1, "loss": "l2", "imitation": 0, "shrinkage": 0, "features": 16}
    agent = solve("lfd-dqn", **unbiased | settings)
    assert agent.action_values(*tabular.states(agent)).numpy() == approx(exact, abs=0.02)
    name, value = ("q", exact.max(1)) if "target" in settings else ("v", tabular.V_BETA)
    assert tabular.value(agent, name) == approx(value, abs=0.02)
    assert (tabular.policy(agent, "greedy").argmax(1) == exact.argmax(1)).all()


def test_the_steered_agent_clones_on_a_head_of_its_own():
    agent = make("lfd-dqn")
    metrics = agent.loss(sample(), 0.0).metrics
    metrics["beta_loss"].sum().backward()
    assert "imitation_loss" not in metrics
    assert agent.beta.weight.grad.any() and agent.online.scores.weight.grad is None
