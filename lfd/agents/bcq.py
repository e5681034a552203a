"""Discrete batch-constrained Q-learning (Fujimoto et al. 2019)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from lfd.agents.base import LossOutput, summed
from lfd.agents.parts.bootstrapping import BootstrappingConfig, DoubleDqn, SharedValueConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import Count, NonNegative, Share
from lfd.losses import bcq_masked, cross_entropy, regression, take
from lfd.nets import Target, network, q_head


@dataclass(frozen=True)
class BcqConfig(BootstrappingConfig, SharedValueConfig):
    """Q-learning among the actions that the demonstrators might well take."""

    threshold: Share = 0.2
    """Allow an action if the clone gives it this share of the likeliest one's probability."""
    logit_penalty: NonNegative = 0.01
    """The weight of a penalty on the clone's mean squared logit."""
    n_step: Count = 16


class Bcq(DoubleDqn):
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
        q, beta = self.heads(batch.observations)
        taken = take(q, batch.actions)
        errors = taken - self.td_targets(*batch.ahead)
        losses = {
            "td": regression(errors, "huber"),
            "beta": cross_entropy(beta, batch.targets),
            "logits": self.config.logit_penalty * beta.square().mean(-1),
        }
        return summed(losses, priorities=errors.abs(), scores=beta, metrics={"q": taken})

    def q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return bcq_masked(*self.heads(observations), self.config.threshold)

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.beta]
