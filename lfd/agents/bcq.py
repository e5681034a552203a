"""Discrete batch-constrained Q-learning (Fujimoto et al. 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats
from lfd.common.settings import Count, NonNegative, Share
from lfd.losses.policy import cross_entropy
from lfd.losses.value import bcq_masked, double_q, regression, take
from lfd.nets.heads import network, q_head
from lfd.nets.targets import Target


@dataclass(frozen=True)
class BcqConfig(BootstrappingConfig):
    """Q-learning among the actions that the demonstrators might well take."""

    threshold: Share = 0.2
    """An action counts if β gives it this share of the likeliest one's chance."""
    logit_penalty: NonNegative = 0.01
    """The weight of β's mean squared logit."""
    shared_value: bool = True
    """Learn Q as a value of the state, plus a small part for each action."""
    n_step: Count = 16


class Bcq(Bootstrapping):
    Config = BcqConfig
    config: BcqConfig
    paper: ClassVar = {"shared_value": False, "n_step": 1, "threshold": 0.3}

    def __init__(self, config: BcqConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder = self.make_encoder()
        self.online = network(encoder, stats.num_actions, q_head(config.shared_value))
        self.target = Target(self.online)
        self.beta = nn.Linear(encoder.features, stats.num_actions)

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Q, and β's logits."""
        encoder, q = self.online
        features = encoder(observations)
        return q(features), self.beta(features)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        (q, beta), (ahead,) = self.heads(batch.observations), batch.ahead
        with torch.no_grad():
            later = double_q(self.target(ahead.observations), self.masked_q(ahead.observations))
        errors = take(q, batch.actions) - (ahead.rewards + ahead.discounts * later)
        losses = {
            "td": regression(errors, "huber"),
            "beta": cross_entropy(beta, batch.targets),
            "logits": self.config.logit_penalty * beta.square().mean(-1),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=beta, metrics=metrics)

    def masked_q(self, observations: Tensor) -> Tensor:
        return bcq_masked(*self.heads(observations), self.config.threshold)

    def players(self) -> Mapping[str, Player]:
        return {"greedy": self.greedy(lambda observations, _: self.masked_q(observations))}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return {"q": Value(self.masked_q(observations).amax(-1))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.beta]
