"""Deep Q-learning from Demonstrations (Hester et al. 2018). `--frames` adds its online phase."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value, summed
from lfd.agents.online import ONLINE, ReplayAgent, ReplayConfig
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.players import Player
from lfd.batch import Ahead, Batch, DataStats, Needs
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses.value import double_q, large_margin, regression, take
from lfd.nets.heads import Dueling, network
from lfd.nets.targets import Target


@dataclass(frozen=True)
class DqfdConfig(BootstrappingConfig, ReplayConfig):
    """One-step and n-step Q-learning, in which the demonstrator's action must lead by a margin."""

    margin: NonNegative = 0.05
    """How far the demonstrator's action should lead the others."""
    l2: NonNegative = 1e-5
    """The weight of the squared norm of the parameters."""
    demonstration_share: Annotated[float, Range(0.01, 0.99), ONLINE] = 0.25
    """The share of each online batch that comes from the demonstrations."""
    steps_per_update: Annotated[Count, ONLINE] = 16
    exploration: Annotated[Share, ONLINE] = 0.1
    n_step: Count = 10
    target_period: Count = 10000


class Dqfd(ReplayAgent, Bootstrapping):
    Config = DqfdConfig
    config: DqfdConfig
    # A margin needs one action, and people mostly press nothing: hence the label.
    defaults: ClassVar = {
        "label": "next:16",
        "reward": "log",
        "sampler": "prioritized",
        "priority_alpha": 0.4,
        "priority_beta": 0.6,
        "priority_epsilon": 1.0,
    }
    paper: ClassVar = {"margin": 0.8, "label": "raw", "learning_rate": 6.25e-05}

    def __init__(self, config: DqfdConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = network(self.make_encoder(), stats.num_actions, Dueling)
        self.target = Target(self.online)

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(1, self.config.n_step))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        q = self.online(batch.observations)
        errors, n_step_errors = (
            take(q, batch.actions) - self._targets(ahead) for ahead in batch.ahead
        )
        squares = torch.stack([weights.square().sum() for weights in self.online.parameters()])
        is_human = batch.extras.get("is_human", 1)
        losses = {
            "td": regression(errors, "huber"),
            "n_step": regression(n_step_errors, "huber"),
            "margin": large_margin(q, batch.labels, self.config.margin) * is_human,
            "l2": self.config.l2 * squares.sum(),
        }
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs(), scores=q, metrics=metrics)

    @torch.no_grad()
    def _targets(self, ahead: Ahead) -> Tensor:
        later = double_q(self.target(ahead.observations), self.online(ahead.observations))
        return ahead.rewards + ahead.discounts * later

    def acting_network(self) -> nn.Module:
        return self.online

    def replay_plan(self) -> tuple[tuple[int, ...], float]:
        return (1, self.config.n_step), self.config.demonstration_share

    def replay_loss(self, batch: Batch, progress: float) -> LossOutput:
        return self.loss(batch, progress)

    def after_replay(self, step: int, progress: float, frames: int) -> None:
        self.after_update(step, progress)

    def players(self) -> Mapping[str, Player]:
        return {"greedy": self.greedy(lambda observations, _: self.online(observations))}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return {"q": Value(self.online(observations).amax(-1))}
