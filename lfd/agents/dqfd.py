"""Deep Q-learning from Demonstrations (Hester et al. 2018). `--frames` adds its online phase."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import nn

from lfd.agents.base import LossOutput, summed
from lfd.agents.online import ONLINE, ReplayAgent, ReplayConfig
from lfd.agents.parts.bootstrapping import BootstrappingConfig, DoubleDqn
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses import large_margin, regression, take
from lfd.nets import Dueling, Target, network


@dataclass(frozen=True)
class DqfdConfig(BootstrappingConfig, ReplayConfig):
    """One-step and n-step Q-learning, in which the demonstrator's action must lead by a margin."""

    margin: NonNegative = 0.05
    """How far the Q of the demonstrator's action should lead those of the others."""
    l2: NonNegative = 1e-5
    """The weight of the squared norm of the parameters."""
    demonstration_share: Annotated[float, Range(0.01, 0.99), ONLINE] = 0.25
    """The share of each online batch that comes from the demonstrations."""
    steps_per_update: Annotated[Count, ONLINE] = 16
    exploration: Annotated[Share, ONLINE] = 0.1
    n_step: Count = 10
    target_period: Count = 10000


class Dqfd(ReplayAgent, DoubleDqn):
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
        q, actions = self.online(batch.observations), batch.actions
        errors, n_step_errors = (take(q, actions) - self.td_targets(ahead) for ahead in batch.ahead)
        squares = torch.stack([weights.square().sum() for weights in self.online.parameters()])
        is_human = batch.extras.get("is_human", 1)
        losses = {
            "td": regression(errors, "huber"),
            "n_step": regression(n_step_errors, "huber"),
            "margin": large_margin(q, batch.labels, self.config.margin) * is_human,
            "l2": self.config.l2 * squares.sum(),
        }
        return summed(losses, priorities=errors.abs(), scores=q, metrics={"q": take(q, actions)})

    def acting_network(self) -> nn.Module:
        return self.online

    def replay_plan(self) -> tuple[tuple[int, ...], float]:
        return (1, self.config.n_step), self.config.demonstration_share
