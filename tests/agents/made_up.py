"""Agents and batches of one sample, for checking a loss against numbers worked out by hand."""

from dataclasses import replace

import torch
from torch import nn

from lfd.agents import AGENTS, agent_class
from lfd.atari.actions import AXES
from lfd.batch import Ahead, Batch, DataStats
from lfd.training.config import Settings

OFFLINE = [name for name in AGENTS if name != "ppo"]
BASELINES = ["rbi", "cql", "bcq", "iql", "td3-bc"]
"""Those of the field that must beat a clone."""
HEADLINE = ["detached", "behavioral-dist", "lfd-dqn"]
ORIGINAL = {
    "detached": {"steering": False, "actor": "original", "shared_trunk": False, "td_trunk": False}
    | {"shared_value": False, "shrinkage": 0.0, "warmup": 0.25, "periods": 100},
    "behavioral-dist": {"steering": False, "actor": "original", "n_step": 0}
    | {"shared_value": False, "shrinkage": 0.0},
    "lfd-dqn": {"steering": False, "shrinkage": 0.0},
    "behavioral-embedded": {"actor": "original", "class_weights": True},
    "dqfd": {"margin": 0.8},
    "sac": {"shared_trunk": False, "shared_value": False, "n_step": 1},
    "rbi": {"shared_trunk": False, "c_min": 0.5, "c_max": 1.5},
    "cql": {"shared_value": False, "n_step": 1, "alpha": 1.0},
    "bcq": {"shared_value": False, "n_step": 1, "threshold": 0.3},
    "iql": {"shared_value": False, "n_step": 1, "shared_trunk": False, "standardize": False}
    | {"baseline": "v", "advantage_scale": 3.0},
    "td3-bc": {"shared_value": False, "n_step": 1, "alpha": 2.5, "conservatism": 0.0},
}
"""The flags that give the original's, or the paper's, networks and losses."""
KINDS = ("discounted", "short", "final")
NOW, LATER = (torch.full((1, 4, 84, 84), shade, dtype=torch.uint8) for shade in (0, 255))


def make(name, actions=3, ranges=(0.0, 3.0), variance=1.0, **settings):
    even = (1 / actions,) * actions
    stats = DataStats(
        *("pong", tuple(range(actions)), AXES[:actions], even, even, 1.0),
        *(dict.fromkeys(KINDS, ranges), variance, 4, 4, "max"),
    )
    kind = agent_class(name)
    plain = {"encoder": "tiny", "norm": "none", "members": 1}
    return kind(Settings.gather(kind, plain | settings).agent, stats)


def original(name, **settings):
    return make(name, **ORIGINAL[name] | settings)


def sample(action=0, *, reward=1.0, discount=0.5, next_action=0, returns=2.0, known=True, **fields):
    """It leads from the picture NOW to LATER."""
    actions, none = torch.tensor([action]), torch.zeros(1, 0, dtype=torch.int64)
    ahead = Ahead(
        torch.tensor([reward]), torch.tensor([discount]), LATER, torch.tensor([next_action]), none
    )
    returns = returns if isinstance(returns, dict) else dict.fromkeys(KINDS, returns)
    batch = Batch(
        *(torch.tensor([0]), NOW, actions, actions),
        returns={kind: torch.tensor([value]) for kind, value in returns.items()},
        known=dict.fromkeys(KINDS, torch.tensor([known])),
        expert_weights=torch.tensor([0.5]),
        past_actions=none,
        future_actions=none,
        ahead=(ahead,),
    )
    return replace(batch, **fields)


def logs(*probabilities):
    return torch.tensor(probabilities).log().tolist()


def fix(head, outputs):
    """Make a linear layer give these outputs, whatever its input."""
    head.weight.data.zero_()
    head.bias.data.copy_(torch.tensor(outputs))


class Lookup(nn.Module):
    """A network that gives `now` for the picture NOW, and `later` for LATER."""

    def __init__(self, now, later=None):
        super().__init__()
        self.rows = nn.Parameter(torch.tensor([now, now if later is None else later]).float())

    def forward(self, observations):
        return self.rows[observations[:, 0, 0, 0].long() // 255]


def terms(output):
    """A loss's named terms, for its one sample."""
    metrics = output.metrics.items()
    return {name.removesuffix("_loss"): x.item() for name, x in metrics if name.endswith("_loss")}


def trained_by(agent, output):
    """The names of the parameters that a loss reaches."""
    agent.zero_grad()
    output.per_sample.sum().backward()
    return {name for name, parameter in agent.named_parameters() if parameter.grad is not None}
