from math import log

import pytest
import torch
from pytest import approx

from lfd.losses import expected, normalised_q, smoothed
from tests.agents import tabular
from tests.agents.made_up import NOW, fix, logs, original, sample, terms

DDPG = {"critics": 1, "smoothing": 0.0, "actor_delay": 1}


def test_the_losses():
    agent = original("td3-bc", alpha=2.5, smoothing=0.3)
    fix(agent.online.pi, logs(0.5, 0.25, 0.25))
    fix(agent.online.critics, [1.0, 0, 3, 2, 0, 0])  # Q₁ = (1, 3, 0), Q₂ = (0, 2, 0)
    fix(agent.target.network.pi, logs(0.8, 0.2, 1e-30))
    fix(agent.target.network.critics, [1.0, 2, 3, 2, 0, 5])
    assert smoothed(agent.target(NOW)[0], 0.3)[0].tolist() == approx([0.66, 0.24, 0.1])
    y = 1 + 0.5 * (0.66 * 1 + 0.24 * 2 + 0.1 * 0)  # 1.57
    output = agent.loss(sample(1, reward=1.0, discount=0.5), 0.0)
    actor = {"pi": -2.5 * (0.5 * 1 + 0.25 * 3) / 3, "imitation": log(4)}
    assert sum(actor.values()) == approx(0.344628, abs=1e-6)
    assert terms(output) == approx({"td": (3 - y) ** 2 + (2 - y) ** 2, **actor})
    assert output.priorities.item() == approx((3 - y + 2 - y) / 2)


def test_the_actor_climbs_the_mean_of_q():
    logits, q = torch.tensor([logs(0.25, 0.75)], requires_grad=True), torch.tensor([[1.0, 3]])
    loss = -normalised_q(logits, q, torch.tensor([0]))  # |Q(a)| is 1
    loss.backward()
    assert (loss.item(), *logits.grad[0].tolist()) == approx((-2.5, 0.375, -0.375))


def test_the_distributional_target_is_the_policys_mixture():
    agent = original("td3-bc", actions=2, atoms=3, ranges=(0.0, 2.0), **DDPG)
    fix(agent.online.critics, logs(0.2, 0.3, 0.5) * 2)
    fix(agent.target.network.pi, [0.0, 0.0])
    fix(agent.target.network.critics, logs(1, 1e-30, 1e-30, 1e-30, 0.5, 0.5))
    td = terms(agent.loss(sample(reward=1.0, discount=0.5), 0.0))["td"]
    assert td == approx(-0.625 * log(0.3) - 0.375 * log(0.5))


def test_the_actor_and_the_target_move_in_every_second_step():
    agent, moved, cloned = original("td3-bc", polyak=1.0), [], []
    for step in range(1, 5):
        agent.online.pi.bias.data += 1
        agent.after_update(step, step / 4)
        moved.append(torch.equal(agent.online.pi.bias, agent.target.network.pi.bias))
        cloned.append(terms(agent.loss(sample(), 0.0))["imitation"] > 0)
    assert moved == cloned == [False, True, False, True]


@pytest.mark.parametrize("settings", [{"smoothing": 0.0}, {"atoms": 9, **DDPG}])
def test_it_learns_its_own_policys_values_and_beats_the_demonstrator(settings, solve):
    agent = solve("td3-bc", alpha=2.5, conservatism=0.0, n_step=1, polyak=0.2, **settings)
    pi = tabular.policy(agent, "pi")
    exact = expected(torch.tensor(pi).log(), torch.tensor(tabular.exact_q(pi)))
    assert tabular.value(agent, "q") == approx(exact.numpy(), abs=0.05)
    assert tabular.worth(pi) > 1.2


def test_conservatism_is_cqls_penalty_on_the_mean_of_the_critics():
    agent = original("td3-bc", actions=2, conservatism=0.5)
    fix(agent.online.critics, [1.0, -1, 0, 2 * log(3)])  # the means are (0, ln 3)
    assert terms(agent.loss(sample(0), 0.0))["conservative"] == approx(0.5 * log(4))
