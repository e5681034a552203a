"""Conservative Q-learning (Kumar et al. 2020)."""

from dataclasses import dataclass
from typing import ClassVar

from lfd.agents.base import LossOutput, summed
from lfd.agents.parts.bootstrapping import BootstrappingConfig, DoubleDqn, SharedValueConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import NonNegative
from lfd.losses import conservative, regression, take
from lfd.nets import Target, network, q_head


@dataclass(frozen=True)
class CqlConfig(BootstrappingConfig, SharedValueConfig):
    """Q-learning that pushes down the values of actions that the demonstrators did not take."""

    alpha: NonNegative = 0.03
    """The weight of the conservative penalty; 0 is Double DQN."""


class Cql(DoubleDqn):
    Config = CqlConfig
    config: CqlConfig
    paper: ClassVar = {"shared_value": False, "n_step": 1, "alpha": 1.0}

    def __init__(self, config: CqlConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = network(self.make_encoder(), stats.num_actions, q_head(config.shared_value))
        self.target = Target(self.online)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q = self.online(batch.observations)
        taken = take(q, batch.actions)
        errors = taken - self.td_targets(*batch.ahead)
        losses = {
            "td": regression(errors, "huber"),
            "conservative": self.config.alpha * conservative(q, batch.targets),
        }
        return summed(losses, priorities=errors.abs(), scores=q, metrics={"q": taken})
