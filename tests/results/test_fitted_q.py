import json

import pytest
import torch
from pytest import approx

from lfd.data import Transitions
from lfd.results.estimate import components, fitted_q
from tests.agents import tabular


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_any_policys_exact_value(seed, once):
    settings = {name: tabular.SETTINGS[name] for name in ("frame_skip", "reward", "discount")}
    data = Transitions(once("tabular", tabular.record), "all", pooling="none", **settings)
    batch = data.__getitems__(range(len(data)))
    (ahead,) = batch.ahead
    now, later = (x.observations[:, -1, 0, 0].long() for x in (batch, ahead))
    features = components(torch.eye(3)[torch.cat([now, later])], 64)
    steps = {"actions": batch.actions, "rewards": ahead.rewards, "discounts": ahead.discounts}
    policy = torch.randn(3, 4, generator=torch.Generator().manual_seed(seed)).softmax(-1)
    (values,) = fitted_q(*features.chunk(2), steps, policy[later][None])
    # The values are of the next states, so the start's takes one more Bellman backup.
    first, returns = now == tabular.START, ahead.rewards + ahead.discounts * values
    q = torch.stack([returns[first & (batch.actions == a)].mean() for a in range(4)]).nan_to_num()
    assert q @ policy[tabular.START] == approx(tabular.worth(policy.numpy()), abs=0.02)


def test_the_command_estimates_each_player_and_saves_no_score(run, cli):
    result = json.loads(cli("estimate", run, "--samples", 100, "--json"))
    assert (result["samples"], list(result["players"])) == (100, ["beta", "greedy"])
    assert not (run / "evaluations").exists()
    assert "did you mean beta" in cli.fails("estimate", run, "--player", "bet")
