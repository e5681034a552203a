from math import log

import pytest
import torch
from pytest import approx
from torch import tensor

from lfd import losses


def test_advantages_stop_at_a_terminal_and_bootstrap_at_a_cut():
    # Three steps to a terminal, whose closing row's value of 9 must not count; then one cut step.
    values = tensor([1.0, 2, 1, 9, 1, 4])
    advantages = losses.generalized_advantages(
        rewards=tensor([1.0, 0, 2, 0, 1, 0]),
        discounts=tensor([0.5, 0.5, 0, 0, 0.5, 0]),
        values=values,
        is_step=tensor([True, True, True, False, True, False]),
        trace=0.5,
    )
    # δ = (1 + 1 - 1, 0 + 1/2 - 2, 2 - 1), and each A adds a quarter of the next.
    assert advantages.tolist() == [1 - 1.25 / 4, -1.5 + 1 / 4, 1, 0, 1 + 4 / 2 - 1, 0]
    assert (advantages + values)[:3].tolist() == [1.6875, 0.75, 2]


def test_the_best_q_as_the_value_gives_the_targets_of_q_lambda():
    best_q, is_step = tensor([7.0, 6, 4]), tensor([True, True, False])
    rewards, discounts = tensor([1.0, 0, 0]), tensor([0.5, 0.5, 0])
    advantages = losses.generalized_advantages(rewards, discounts, best_q, is_step, trace=0.5)
    assert (advantages + best_q)[:2].tolist() == [1 + (2 + 6) / 4, 4 / 2]


def test_the_surrogate_clips_only_what_would_gain():
    ratios, advantages = tensor([1.5, 0.5, 1.5, 0.5]), tensor([2.0, -1, -2, 1])
    loss = losses.clipped_surrogate(ratios, advantages, clip=0.2)
    assert loss.tolist() == approx([-1.2 * 2, 0.8, 1.5 * 2, -0.5])


def test_entropy_and_divergence_allow_impossible_actions():
    even, skewed = tensor([[0.5, 0.5, 0]]), tensor([[0.25, 0.75, 0]])
    assert losses.entropy_of(even).item() == approx(log(2))
    assert losses.kl_divergence(even, skewed).item() == approx((log(2) + log(2 / 3)) / 2)


def test_discriminator_losses():
    human, agent = tensor([log(3)]), tensor([-log(3)])
    assert losses.discriminator_loss(human, agent, "gail").item() == approx(log(4 / 3))
    assert losses.discriminator_loss(human, agent, "wasserstein").item() == approx(-log(9))
    inputs = torch.zeros(1, 2, requires_grad=True)
    assert losses.gradient_penalty(inputs @ tensor([3.0, 4]), inputs).item() == 10 * 4**2


@pytest.mark.parametrize(
    ("form", "reward"),
    [("gail", log(4)), ("airl", log(3)), ("fairl", -3 * log(3)), ("wasserstein", log(3))],
)
def test_imitation_rewards(form, reward):
    assert losses.imitation_reward(tensor(log(3)), form).item() == approx(reward)


def test_airl_is_gail_plus_the_log_chance_of_being_taken_for_the_person():
    airl, gail = (losses.imitation_reward(tensor(log(3)), form) for form in ("airl", "gail"))
    assert (airl - gail).item() == approx(log(3 / 4))
