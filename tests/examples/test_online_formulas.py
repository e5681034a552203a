"""The formulas of the examples that play, against numbers worked out by hand."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from pytest import approx
from torch import nn, tensor

from examples import (
    danger_switch,
    information_bonus,
    latent_search,
    novelty,
    parameter_value,
    planner_teaching,
    start_choice,
    three_sources,
)


def near(values):
    return approx(values, abs=1e-6)


def test_the_teacher_tilts_the_clone_by_the_mean_of_the_tries():
    probs = planner_teaching.teacher(tensor([0.8, 0.2]), tensor([[5.0, 0], [2, 4]]), 0.5)
    assert probs.tolist() == near([0.595390, 0.404610])


def test_the_danger_switch_and_its_target():
    pi, danger = tensor([[0.6, 0.3, 0.1]] * 2), tensor([[0.7, 0.2, 0.1], [0.9, 0.6, 0.8]])
    assert danger_switch.switch(pi, danger, 0.5).flatten().tolist() == near(
        [0, 0.75, 0.25, 0, 1, 0]
    )
    later = tensor([[0.5, 0.5]] * 2), tensor([[0.2, 0.6]] * 2)
    assert danger_switch.danger_target(tensor([0.0, 1]), *later, 0.9).tolist() == near([0.36, 1])


def test_three_sources_give_a_loss_and_two_ratios():
    logits = tensor([[0.6, 0.3, 0.1]] * 3).log()
    assert three_sources.loss(logits).tolist() == near([0.510826, 1.203973, 2.302585])
    others = three_sources.AGENT, three_sources.RANDOM
    assert [three_sources.reward(logits, other)[0] for other in others] == near(
        [0.693147, 1.791759]
    )


def test_the_latents_natural_step():
    search = np.zeros(1), np.full(1, 2.0), np.array([[2.0], [-2]]), np.array([3.0, 1])
    assert np.ravel(latent_search.gradients(*search)) == near([0.5, 0])
    assert np.ravel(latent_search.natural_step(*search, rate=0.1)) == near([0.2, 2])


def test_the_critic_of_parameters_and_its_slope():
    head = nn.Linear(4, 1, bias=False)
    head.weight.data = tensor([[4.0, 0, 2, 0]])
    critic = parameter_value.Critic(tensor([[1.0], [-1]]), torch.full((2, 2), 0.5), head)
    theta = torch.zeros(1, 2)
    assert critic(theta[None]).item() == near(3)
    assert critic.loss(theta[None], tensor([5.0])).item() == near(4)
    assert critic.slope(theta)[0, 0].item() == near(0.5)
    assert parameter_value.recency(3).tolist() == near([0.169192, 0.264290, 0.566518])


def test_starts_are_chosen_by_disagreement_or_slide_back():
    probs = start_choice.by_disagreement(tensor([[1.0, 1], [0, 2]]), 1)
    assert probs.tolist() == near([0.268941, 0.731059])
    assert [start_choice.slide(3, [kept_up, False]) for kept_up in (True, False)] == [2, 3]


def test_the_novelty_bonuses():
    assert novelty.count_bonus(torch.arange(1.0, 5)).tolist() == near([1, 0.707107, 0.577350, 0.5])
    assert novelty.distillation_bonus(tensor(3.0), tensor([1.0, 3])).item() == near(3)
    assert novelty.distillation_bonus(tensor(3.0), tensor([1.0, 5])).item() == near(1.5)


def test_the_information_bonus_counts_only_known_labels():
    beliefs = iter([[0.5, 0.5], [0.9, 0.1], [np.nan] * 2])
    run = SimpleNamespace(auxiliary=lambda _: {"ram": tensor([[next(beliefs), [np.nan] * 2]])})
    env = information_bonus.InformationBonus(gymnasium.make("CartPole-v1"), run)
    env.reset(seed=0)
    assert [env.step(0)[1] for _ in range(2)] == near([1.368064, 1])  # the pole pays 1
