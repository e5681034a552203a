from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import linprog
from torch import nn

from lfd.agents.parts.bootstrapping import Twins
from lfd.agents.rbi import reroute
from lfd.common.errors import LfdError
from tests.agents import tabular
from tests.agents.made_up import (
    NOW,
    ORIGINAL,
    Lookup,
    logs,
    make,
    original,
    sample,
    terms,
    trained_by,
)


def test_reroute():
    beta = torch.tensor([[0.5, 0.3, 0.2]] * 2)
    pi = reroute(beta, torch.tensor([[2.0, 1, 3], [7, 7, 7]]), 0.5, 1.5)
    # Half of β stays. The other half goes .2 and .3, or on a tie all to the first.
    assert pi.numpy() == approx(np.array([[0.25 + 0.3, 0.15, 0.1 + 0.2], [0.25 + 0.5, 0.15, 0.1]]))


@pytest.mark.parametrize("bounds", [(0.5, 1.5), (0, 3), (1, 1), (0.2, 1)])
def test_reroute_solves_its_linear_program(bounds):
    random = np.random.default_rng(0)
    beta, q = random.dirichlet(np.ones(6)), random.normal(size=6)
    best = linprog(-q, A_eq=np.ones((1, 6)), b_eq=[1], bounds=np.outer(beta, bounds)).x
    assert reroute(torch.tensor(beta[None]), torch.tensor(q[None]), *bounds)[0].numpy() == approx(
        best
    )


def test_rbi_reroutes_the_exact_beta_by_the_exact_q(solve):
    agent = solve("rbi", c_min=0.5, c_max=1.5)
    assert agent.q(*tabular.states(agent)).numpy() == approx(tabular.Q_BETA, abs=0.01)
    # At START: half of β, a quarter more for action 1, and the last quarter for action 0.
    exact = [1 / 4 + 1 / 4, 1 / 8 + 1 / 4, 1 / 16, 1 / 16]
    assert tabular.policy(agent, "reroute")[tabular.START] == approx(exact, abs=0.01)


@pytest.mark.parametrize(("sharpen", "weights"), [("after", (49, 9)), ("before", (17 - 1.5, 1.5))])
def test_rbi_sharpens_what_it_has_rerouted(sharpen, weights):
    # β = (0.8, 0.2) is rerouted to (0.7, 0.3), and then squared. Squared first, it is (16, 1) / 17.
    agent = original(
        "rbi", actions=2, temperature=0.5, sharpen=sharpen, prior_correction=0.0, stall_steps=0
    )
    agent.beta, agent.q_b = Lookup(logs(0.8, 0.2)), Lookup([0, 1])
    played = agent.players()["reroute"](NOW, None)[0].tolist()
    assert played == approx(np.array(weights) / sum(weights))


def test_sacs_temperature_is_in_units_of_the_returns():
    agent = make("sac", variance=0.04).eval()
    assert agent.loss(sample(), 1.0).metrics["alpha"].item() == approx(0.2)


def test_the_losses_of_cql():
    agent = original("cql", actions=2, alpha=2.0)
    agent.online = Lookup([0, log(3)], later=[0, 1])
    agent.target.network = Lookup([0, 0], later=[9, 4])
    output = agent.loss(sample(reward=1.0, discount=0.5), 0.0)
    # The error is 1 + 4 / 2, on the straight part of Huber's loss. ln 4 is 1.386294.
    assert terms(output) == approx({"td": 3 - 0.5, "conservative": 2 * log(1 + 3)})
    assert output.priorities.item() == 3


def test_the_losses_of_dqfd():
    agent = original("dqfd")
    agent.online = Lookup([1, 1.5, 0.2], later=[0, 1, 0])
    agent.target.network = Lookup([0, 0, 0], later=[9, 1, 9])
    near, far = sample(reward=1.0, discount=0.5), sample(reward=4.0, discount=0.25)
    output = agent.loss(replace(near, ahead=near.ahead + far.ahead), 0.0)
    expected = {"td": (1.5 - 1) ** 2 / 2, "n_step": 4.25 - 1 - 0.5, "margin": 1.5 + 0.8 - 1}
    assert terms(output) == approx(expected | {"l2": 1e-5 * (1 + 1.5**2 + 0.2**2 + 1)})
    assert output.priorities.item() == 0.5
    assert agent.needs(0.0).n_steps == (1, 10)


def test_the_losses_and_the_player_of_bcq():
    agent, beta = original("bcq", epsilon=0.0), logs(0.6, 0.3, 0.1)
    agent.online, agent.beta = nn.Sequential(nn.Identity(), Lookup([1, 2, 9])), Lookup(beta)
    agent.target.network = Lookup([0, 0, 0], later=[50, 1, 70])
    assert agent.players()["greedy"](NOW, None).tolist() == [[0, 1, 0]]
    expected = {"td": (1.5 - 1) ** 2 / 2, "beta": -log(0.6), "logits": np.square(beta).mean() / 100}
    assert terms(agent.loss(sample(reward=1.0, discount=0.5), 0.0)) == approx(expected)


def test_the_loss_of_c51():
    agent = make("c51", actions=2, atoms=3, lowest_atom=0.0, highest_atom=2.0)
    agent.online = Lookup([logs(0.5, 0.1, 0.4), logs(0.1, 0.1, 0.8)])
    agent.target.network = Lookup([logs(0.2, 0.5, 0.3), logs(0.5, 0.1, 0.4)])  # means 1.1 and 0.9
    output = agent.loss(sample(reward=1.0, discount=0.5), 0.0)
    assert output.per_sample.item() == approx(-0.45 * log(0.1) - 0.55 * log(0.4))


@pytest.mark.parametrize(
    ("name", "settings", "exact"),
    [
        ("cql", {"alpha": 0.0}, tabular.Q_BEST),
        ("bcq", {"threshold": 0.3}, tabular.Q_BEST),
        # In RISKY the good action is half as likely as the likeliest, so now it is out of reach.
        ("bcq", {"threshold": 0.7}, [[0, 1, 0, 0], [0, 0, 4, 0]]),
        ("c51", {"atoms": 5, "lowest_atom": 0.0, "highest_atom": 4.0}, tabular.Q_BEST),
    ],
)
def test_q_learning_reaches_the_exact_values(name, settings, exact, solve):
    agent = solve(name, n_step=1, **settings)
    observations, past = tabular.states(agent)
    q = agent.q(observations, past) if name == "c51" else agent.online(observations)
    assert q.numpy() == approx(np.array(exact), abs=0.02)
    assert tabular.value(agent, "q")[tabular.START] == approx(exact[0][0], abs=0.02)


def test_dqfd_learns_the_best_games_values_with_a_margin_over_other_actions(solve):
    # On mixed play the margins pull against each other, so only the two best games are shown.
    agent = solve("dqfd", top_percent=12.5, margin=3.0)
    q = agent.online(tabular.states(agent)[0]).numpy()
    assert q.argmax(1).tolist() == tabular.BEST_ACTIONS
    assert q.max(1) == approx(tabular.Q_BEST.max(1), abs=0.02)
    assert (q.max(1) - np.sort(q)[:, -2] > 2.99).all()


def test_a_heavy_cql_penalty_clones_the_demonstrator(solve):
    agent = solve("cql", alpha=1000.0)
    q = agent.online(tabular.states(agent)[0])
    assert q.softmax(-1).numpy() == approx(tabular.BETA, abs=0.01)


def test_iql_reaches_the_expectiles_and_their_policy(solve):
    agent = solve("iql", polyak=0.2, steps=300, **ORIGINAL["iql"])
    # V solves 0.7 · E(Q - V)+ = 0.3 · E(V - Q)+.
    risky = 0.7 * 4 / 4 / (0.7 / 4 + 0.3 * 3 / 4)  # 1.75
    q = np.array([[risky / 2, 1, 0, 0], [0, 0, 4, 0]])
    start = 0.7 * (q[0, 0] / 2 + 1 / 4) / (0.7 * 3 / 4 + 0.3 / 4)
    v = np.array([start, risky])
    assert tabular.value(agent, "v") == approx(v, abs=0.01)
    assert agent.critics(tabular.states(agent)[0]).amin(-1).numpy() == approx(q, abs=0.01)
    pi = tabular.BETA * np.minimum(np.exp(3 * (q - v[:, None])), 100)
    assert tabular.policy(agent, "pi") == approx(pi / pi.sum(1, keepdims=True), abs=0.01)


def test_iql_is_at_rest_on_the_expectile_and_the_softmax():
    agent = original("iql", actions=2)
    agent.target.network = Twins([Lookup([0, 5]), Lookup([2, 1])])  # the lower are (0, 1)
    agent.v, agent.pi = Lookup([0.7]), Lookup(logs(0.047426, 0.952574))
    outputs = [agent.loss(sample(action), 0.0) for action in (0, 1)]
    assert terms(outputs[0])["v"] == approx(0.3 * 0.7**2)
    assert terms(outputs[1])["pi"] == approx(exp(3 * 0.3) * -log(0.952574), abs=1e-5)
    sum(output.per_sample for output in outputs).backward()
    assert agent.v.rows.grad.abs().max() < 1e-5
    assert agent.pi.rows.grad.abs().max() < 1e-5


@pytest.mark.parametrize("v", [-5.0, 0.7])
def test_an_error_of_v_does_not_reach_the_policy_of_iql(v):
    agent = make("iql", actions=2, shared_trunk=False, standardize=False)
    agent.target.network = Twins([Lookup([0, 5]), Lookup([2, 1])])  # the lower are (0, 1)
    agent.v, agent.pi = Lookup([v]), Lookup(logs(0.25, 0.75))
    assert terms(agent.loss(sample(1), 0.0))["pi"] == approx(exp(1.5 * 0.25) * -log(0.75))


def test_the_losses_of_sac():
    agent = original("sac", actions=2, penalty=2.0).eval()
    agent.pi = Lookup([0, 0])
    agent.critics = Twins([Lookup([0, 4]), Lookup([1, 3])])
    agent.target.network = Twins([Lookup([1, 3]), Lookup([2, 2])])
    agent.log_alpha.data.fill_(log(0.5))
    agent.novelty.forward = Lookup([0, 4], later=[0, 1]).forward
    for errors in ([1.0, 1.0], [5.0, 5.0]):  # a deviation of 2, so the errors are the penalties
        agent.novelty.observe(torch.tensor(errors))
    y = 1 + 0.5 * ((1 + 2 - 1) / 2 + 0.5 * log(2))  # 1.673287
    expected = {"td": y**2 + (y - 1) ** 2, "pi": -((0 + 3 - 4) / 2 + 0.5 * log(2))}
    expected["alpha"] = log(0.5) * (log(2) - 0.3 * log(2))
    assert terms(agent.loss(sample(reward=1.0, discount=0.5), 1.0)) == approx(expected, abs=1e-5)


def test_sac_trains_its_predictor_first_and_then_everything_else():
    agent = make("sac", warmup=0.1)
    trainable = {name for name, weights in agent.named_parameters() if weights.requires_grad}
    predictor = {name for name in trainable if name.startswith("novelty.predictor")}
    assert trained_by(agent, agent.loss(sample(), 0.09)) == predictor
    assert trained_by(agent, agent.loss(sample(), 0.1)) == trainable - predictor


def test_sac_reaches_the_soft_values_and_the_wanted_entropy(solve):
    settings = {"penalty": 0.0, "warmup": 0.0, "polyak": 0.2, "scale_to_returns": False}
    agent = solve("sac", steps=400, **ORIGINAL["sac"] | settings)
    alpha, pi = agent.log_alpha.exp().item(), tabular.policy(agent, "pi")
    exact = tabular.Q_BEST.copy()
    exact[tabular.START, 0] = alpha * log(exp(4 / alpha) + 3) / 2
    assert agent.critics(tabular.states(agent)[0]).amin(-1).numpy() == approx(exact, abs=0.02)
    assert pi == approx(torch.tensor(exact / alpha).softmax(-1).numpy(), abs=0.02)
    # Two samples in three are at START.
    assert -(pi * np.log(pi)).sum(1) @ [2 / 3, 1 / 3] == approx(0.3 * log(4), abs=0.03)


def test_the_penalty_keeps_sac_to_the_actions_in_the_data(solve):
    # The best quarter of the games takes only actions 0 and 1 at START, and 2 in RISKY.
    pi = tabular.policy(solve("sac", top_percent=25.0, warmup=0.4), "pi")
    assert pi[tabular.START, :2].sum() > 0.99
    assert pi[tabular.RISKY, 2] > 0.99


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("rbi", {"c_min": 1.2}, "--c-min is 1.2; use 0 to 1"),
        ("rbi", {"c_max": 0.9}, "--c-max is 0.9; use 1 or more"),
        ("c51", {"highest_atom": -10.0}, "--highest-atom is -10.0"),
        ("c51", {"atoms": 1}, "--atoms is 1"),
        ("iql", {"polyak": 2.0}, "--polyak is 2.0"),
    ],
)
def test_settings_out_of_range_are_refused(name, settings, cause):
    with pytest.raises(LfdError, match=cause):
        make(name, **settings)
