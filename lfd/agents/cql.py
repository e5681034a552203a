"""Conservative Q-learning (Kumar et al. 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lfd.agents.base import LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats
from lfd.common.settings import NonNegative
from lfd.losses.value import conservative, double_q, regression, take
from lfd.nets.heads import network, q_head
from lfd.nets.targets import Target


@dataclass(frozen=True)
class CqlConfig(BootstrappingConfig):
    """Q-learning that pushes down the values of actions that the demonstrators did not take."""

    alpha: NonNegative = 0.03
    """The weight of the penalty; 0 is Double DQN."""
    shared_value: bool = True
    """Learn Q as a value of the state, plus a small part for each action."""


class Cql(Bootstrapping):
    Config = CqlConfig
    config: CqlConfig
    paper: ClassVar = {"shared_value": False, "n_step": 1, "alpha": 1.0}

    def __init__(self, config: CqlConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = network(self.make_encoder(), stats.num_actions, q_head(config.shared_value))
        self.target = Target(self.online)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q, (ahead,) = self.online(batch.observations), batch.ahead
        with torch.no_grad():
            later = double_q(self.target(ahead.observations), self.online(ahead.observations))
        errors = take(q, batch.actions) - (ahead.rewards + ahead.discounts * later)
        losses = {
            "td": regression(errors, "huber"),
            "conservative": self.config.alpha * conservative(q, batch.targets),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=q, metrics=metrics)

    def players(self) -> Mapping[str, Player]:
        return {"greedy": self.greedy(lambda observations, _: self.online(observations))}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return {"q": Value(self.online(observations).amax(-1))}
