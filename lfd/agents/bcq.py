"""Discrete batch-constrained Q-learning (Fujimoto et al. 2019)."""

from dataclasses import dataclass

from torch import Tensor, nn

from lfd.agents.base import LossOutput
from lfd.agents.parts.bootstrap import CopyConfig
from lfd.agents.parts.common import summed
from lfd.agents.parts.q_learning import QLearning
from lfd.batch import Batch, DataStats
from lfd.losses.policy import cross_entropy
from lfd.losses.value import plausible, regression, take
from lfd.settings import check_range


@dataclass(frozen=True)
class BcqConfig(CopyConfig):
    """Q-learning among the actions that the demonstrators might well take."""

    threshold: float = 0.3
    """An action counts if β gives it this share of the likeliest one's chance."""
    logit_penalty: float = 0.01
    """The weight of β's mean squared logit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "threshold", 0, 1)
        check_range(self, "logit_penalty", 0)


class Bcq(QLearning):
    Config = BcqConfig
    config: BcqConfig

    def __init__(self, config: BcqConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.beta = nn.Linear(self.features, stats.num_actions)

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Q, and β's logits."""
        encoder, q = self.online
        features = encoder(observations)
        return q(features), self.beta(features)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q, beta = self.heads(batch.observations)
        errors = self.td_errors(q, batch.actions, batch.ahead[0])
        losses = {
            "td": regression(errors, "huber"),
            "beta": cross_entropy(beta, batch.labels),
            "logits": self.config.logit_penalty * beta.square().mean(-1),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=beta, metrics=metrics)

    def scores(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return plausible(*self.heads(observations), self.config.threshold)
