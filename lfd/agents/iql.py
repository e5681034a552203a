"""Implicit Q-learning (Kostrikov et al. 2022)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value, Values, summed
from lfd.agents.parts.bootstrapping import TwinCritics, TwinCriticsConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import Count, NonNegative, Share
from lfd.losses import advantage_weighted, expected, expectile, standardised, take
from lfd.nets import Encoder, network


@dataclass(frozen=True)
class IqlConfig(TwinCriticsConfig):
    """Values of the demonstrators' better actions, and a policy that clones those most."""

    expectile: Share = 0.7
    """The expectile of Q that V learns: 0.5 is the demonstrators' mean, and 1 their best."""
    advantage_scale: NonNegative = 1.5
    """How strongly the policy favours better actions; 0 is plain cloning."""
    standardize: bool = True
    """Divide the advantages by their batch's root mean square."""
    baseline: Literal["v", "policy"] = "policy"
    """What the policy's advantages are measured from: V, or the critic's own mean under the policy.
    Both aim at the same policy, but the errors of V can be far larger than an action's effect."""
    n_step: Count = 16


class Iql(TwinCritics):
    Config = IqlConfig
    config: IqlConfig
    paper: ClassVar = {
        **TwinCritics.paper,
        "standardize": False,
        "baseline": "v",
        "advantage_scale": 3.0,
    }

    def __init__(self, config: IqlConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        if isinstance(self.trunk, Encoder):
            self.v: nn.Module = nn.Linear(self.trunk.features, 1)
        else:
            self.v = network(self.make_encoder(), 1)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        config, (ahead,) = self.config, batch.ahead
        inputs = self.trunk(batch.observations)
        pi, q = self.pi(inputs), take(self.critics(inputs), batch.actions)
        target_qs, v = self.target(batch.observations).amin(-1), self.v(inputs)[:, 0]
        target_q = take(target_qs, batch.actions)
        advantages = target_q - (v if config.baseline == "v" else expected(pi, target_qs))
        with torch.no_grad():
            targets = ahead.rewards + ahead.discounts * self.v(self.trunk(ahead.observations))[:, 0]
        errors = q - targets[:, None]
        gains = standardised(advantages) if config.standardize else advantages
        losses = {
            "v": expectile(target_q - v, config.expectile),
            "td": errors.square().sum(-1),
            "pi": advantage_weighted(pi, batch.actions, config.advantage_scale * gains),
        }
        return summed(losses, priorities=errors.abs().mean(-1), scores=pi, metrics={"q": q})

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        v = Value(self.v(self.trunk(observations))[:, 0])
        return {"v": v, **super().values(observations, past_actions)}
