from math import log

import numpy as np
import pytest
import torch
from pytest import approx

from tests.agents import tabular
from tests.agents.made_up import (
    KINDS,
    ORIGINAL,
    fix,
    logs,
    make,
    original,
    sample,
    terms,
    trained_by,
)

POLICIES = ["pi_s", "pi_l", "pi_s_tau", "pi_l_tau"]


@pytest.mark.parametrize(
    ("wasserstein", "short", "final"),
    # The CDF is (.1, .5, .8, 1). 1.2 goes to the atom 2, and 7 to the last.
    [(False, -log(0.3), -log(0.2)), (True, (0.1 + 0.5 + 0.2) / 4, (0.1 + 0.5 + 0.8) / 4)],
)
def test_the_losses(wasserstein, short, final):
    agent = original("behavioral-dist", atoms=4, ranges=(0.0, 3.0), wasserstein=wasserstein).eval()
    for horizon in agent.horizons.values():
        fix(horizon.v, logs(0.1, 0.4, 0.3, 0.2))
        fix(horizon.q, logs(0.1, 0.4, 0.3, 0.2))
    fix(agent.policies["beta"], logs(0.5, 0.25, 0.25))
    for name, chance in zip(POLICIES, (0.1, 0.8, 0.25, 0.4), strict=True):
        fix(agent.policies[name][-1], logs(chance, (1 - chance) / 2, (1 - chance) / 2))
    output = agent.loss(sample(returns={"short": 1.2, "final": 7.0}), 0.0)
    expected = {"beta": log(2), "v_s": short, "q_s": short, "v_l": final, "q_l": final}
    assert output.priorities.item() == approx(sum(expected.values()))
    # min(1, p / β) · X · -ln p, where the 0.75-quantile is 2.
    expected |= {"pi_s": 0.2 * 1.2 * log(10), "pi_l": 1 * 7 * -log(0.8)}
    expected |= {"pi_s_tau": 0.5 * 2 * log(4), "pi_l_tau": 0.8 * 2 * -log(0.4)}
    assert terms(output) == approx(expected, abs=1e-5)


def test_the_phases_take_turns():
    agent = original("behavioral-dist", cycles=10, policy_share=0.1, norm="layer", dropout=0.5)
    every = {name for name, _ in agent.named_parameters()}
    policies = {name for name in every if name.startswith("policies.pi_")}
    for progress in (0.0, 0.085, 0.105, 0.985):
        assert trained_by(agent, agent.loss(sample(), progress)) == every - policies
    for progress in (0.095, 0.195, 0.995):
        assert trained_by(agent, agent.loss(sample(), progress)) == policies

    def drops_out(progress):
        return not torch.equal(*(agent.loss(sample(), progress).per_sample for _ in range(2)))

    assert [drops_out(progress) for progress in (0.05, 0.095, 0.15)] == [True, False, True]


@pytest.mark.parametrize(("ranges", "warnings"), [((0.0, 0.0), 2), ((0.0, 3.0), 0)])
def test_unknown_returns_are_masked_and_warned_of_once_if_all_are(ranges, warnings, caplog):
    agent = original("behavioral-dist", ranges=ranges).eval()
    for _ in range(3):
        output = agent.loss(sample(known=False), 0.0)
    assert [terms(output)[x] for x in ("v_s", "q_s", "v_l", "q_l", "pi_s", "pi_l")] == [0] * 6
    assert all(output.metrics[f"unknown_{kind}_returns"].item() for kind in KINDS[1:])
    assert len(caplog.records) == warnings


def test_it_recovers_a_two_peaked_return_and_its_policies_improve(solve):
    settings = {"atoms": 5, "class_weights": False, "cycles": 1, "policy_share": 0.35}
    settings |= {"learning_rate": 0.008}
    agent = solve(
        "behavioral-dist", steps=400, quantile=0.8, **settings, **ORIGINAL["behavioral-dist"]
    )
    values = agent.values(*tabular.states(agent))
    # On the atoms 0 to 4. From START, one game in eight earns the 4, and one in four the 1.
    risky = [3 / 4, 0, 0, 0, 1 / 4]
    short, final = np.array([[5, 2, 1, 0, 0], [5, 2, 0, 0, 1]]) / 8
    assert values["v_s"].probabilities.numpy() == approx(np.array([short, risky]), abs=0.01)
    assert values["v_l"].probabilities.numpy() == approx(np.array([final, risky]), abs=0.01)
    assert values["v_s"].mean.numpy() == approx(tabular.V_BETA, abs=0.01)
    gated = agent.gate(agent.encoder(tabular.states(agent)[0]))[tabular.START, 0]
    assert agent.horizons["s"].q(gated).softmax(-1).tolist() == approx(
        [0.75, 0, 0.25, 0, 0], abs=0.01
    )
    # A policy settles where p ∝ min(p, β) · X. At START, X is 1 for action 1. For action 0 it is
    # the mean short or long return, 1/2 or 1; or its 0.8-quantile, 2 or 4, which takes all.
    for name, first in zip(POLICIES, (0.25 / (0.25 + 0.25), 0.5 / (0.5 + 0.25), 1, 1), strict=True):
        exact = np.array([[first, 1 - first, 0, 0], [0, 0, 1, 0]])
        assert tabular.policy(agent, name) == approx(exact, abs=0.05), name


def test_where_returns_are_constant_the_weighted_policies_clone_the_actions_taken():
    agent = make(
        "behavioral-dist", atoms=4, class_weights=True, n_step=0, shared_value=False
    ).eval()
    for horizon in agent.horizons.values():
        fix(horizon.v, logs(0, 0, 1, 0))
        fix(horizon.q, logs(0, 0, 1, 0))
    for name in POLICIES:
        fix(agent.policies[name][-1], logs(0.5, 0.3, 0.2))
    losses = terms(agent.loss(sample(1, returns=2.0, labels=torch.tensor([0])), 1.0))
    assert [losses[name] for name in POLICIES] == approx([-log(0.3)] * 4)
