"""The pre-training of Deep Q-learning from Demonstrations (Hester et al. 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from lfd.agents.base import LossOutput
from lfd.agents.parts.bootstrap import CopyConfig
from lfd.agents.parts.common import summed
from lfd.agents.parts.q_learning import BASELINE_DEFAULTS, QLearning
from lfd.batch import Batch, Needs
from lfd.losses.value import MARGIN, large_margin, regression, take
from lfd.nets.heads import Dueling
from lfd.settings import check_range


@dataclass(frozen=True)
class DqfdConfig(CopyConfig):
    """One-step and n-step Q-learning, in which the demonstrator's action must lead by a margin."""

    margin: float = MARGIN
    """How far the demonstrator's action should lead the others."""
    l2: float = 1e-5
    """The weight of the squared norm of the parameters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "margin l2", 0)


class Dqfd(QLearning):
    Config = DqfdConfig
    config: DqfdConfig
    defaults: ClassVar = {
        **BASELINE_DEFAULTS,
        "n_step": 10,
        "target_period": 10_000,
        "reward": "log",
        "sampler": "prioritized",
        "priority_alpha": 0.4,
        "priority_beta": 0.6,
        "priority_epsilon": 1.0,
    }
    head = Dueling

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(1, self.config.n_step))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q = self.online(batch.observations)
        errors, n_step_errors = (self.td_errors(q, batch.actions, ahead) for ahead in batch.ahead)
        squares = torch.stack([weights.square().sum() for weights in self.online.parameters()])
        losses = {
            "td": regression(errors, "huber"),
            "n_step": regression(n_step_errors, "huber"),
            "margin": large_margin(q, batch.labels, self.config.margin),
            "l2": self.config.l2 * squares.sum(),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=q, metrics=metrics)
