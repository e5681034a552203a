from dataclasses import replace

import pytest
import torch

from lfd.agents import agent_class
from lfd.agents.transfer import inherited, transfer
from lfd.training.config import Settings
from tests.agents.made_up import HEADLINE, make

PICTURES = torch.randint(256, (5, 4, 84, 84), generator=torch.Generator().manual_seed(0)).byte()
PAST = torch.ones(5, 8, dtype=torch.int64)


def clone():
    """Its labels have other frequencies than those of its heirs."""
    even = make("bc", temperature=0.3, prior_correction=0.5, stall_steps=8)
    return type(even)(even.config, replace(even.stats, label_frequencies=(0.9, 0.1, 0))).eval()


def heir(source, name, **facts):
    kind = agent_class(name)
    stats = replace(source.stats, label_frequencies=source.stats.action_frequencies, **facts)
    return kind(Settings.gather(kind, inherited(source, kind)).agent, stats)


@pytest.mark.parametrize("name", ["bc", *HEADLINE, "iql", "sac", "td3-bc", "behavioral-hot"])
def test_an_heir_of_a_clone_plays_just_as_it_does(name):
    source = clone()
    transfer(source, target := heir(source, name).eval())
    default = next(iter(target.players().values()))
    torch.testing.assert_close(default(PICTURES, PAST), source.players()["beta"](PICTURES, PAST))


def test_in_another_game_only_the_encoder_is_taken():
    source = make("bc")
    target = heir(source, "bc", game="breakout")
    head = target.head.weight.clone()
    assert transfer(source, target) == ["head"]
    assert torch.equal(target.encoder(PICTURES), source.encoder(PICTURES))
    assert torch.equal(target.head.weight, head)


def test_an_agent_of_the_same_class_takes_everything():
    source = make("iql")
    target = heir(source, "iql")
    assert transfer(source, target) == []
    q = source.critics(source.trunk(PICTURES))
    assert torch.equal(target.critics(target.trunk(PICTURES)), q)
    assert torch.equal(target.target(PICTURES), q)


def test_an_encoder_of_another_shape_starts_afresh_with_its_head():
    assert transfer(make("bc"), make("bc", features=8)) == ["encoder", "head"]


@pytest.mark.parametrize("name", ["bc", *HEADLINE])
def test_a_frozen_clone_is_handed_on_as_it_plays(name):
    first = clone()
    transfer(first, second := heir(first, "detached").eval())
    with torch.no_grad():
        for weights in second.online.parameters():
            weights += 0.1  # as training would
    transfer(second, third := heir(second, name).eval())
    default = next(iter(third.players().values()))
    torch.testing.assert_close(default(PICTURES, PAST), first.players()["beta"](PICTURES, PAST))


@pytest.mark.parametrize("name", HEADLINE)
def test_a_run_that_began_afresh_gives_its_own_class_a_frozen_clone(name):
    source = heir(clone(), name).eval()
    target = heir(source, name).eval()
    assert transfer(source, target) == []
    with torch.no_grad():
        target._policy_heads()[0].bias[0] += 1  # as training would
    before, after = (agent.players()["steered"](PICTURES, PAST) for agent in (source, target))
    torch.testing.assert_close(after, before)
