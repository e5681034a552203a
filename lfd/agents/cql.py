"""Conservative Q-learning (Kumar et al. 2020)."""

from dataclasses import dataclass

from lfd.agents.base import LossOutput
from lfd.agents.parts.bootstrap import CopyConfig
from lfd.agents.parts.common import summed
from lfd.agents.parts.q_learning import QLearning
from lfd.batch import Batch
from lfd.losses.value import conservative, regression, take
from lfd.settings import check_range


@dataclass(frozen=True)
class CqlConfig(CopyConfig):
    """Q-learning that pushes down the values of actions that the demonstrators did not take."""

    alpha: float = 1.0
    """The weight of the penalty; 0 is Double DQN."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "alpha", 0)


class Cql(QLearning):
    Config = CqlConfig
    config: CqlConfig

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q = self.online(batch.observations)
        errors = self.td_errors(q, batch.actions, batch.ahead[0])
        losses = {
            "td": regression(errors, "huber"),
            "conservative": self.config.alpha * conservative(q, batch.labels),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=q, metrics=metrics)
