"""An actor with two critics, whose targets trail them smoothly."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, RecipeConfig, Value
from lfd.agents.players import Player
from lfd.batch import DataStats, Needs
from lfd.common.settings import Count, Share
from lfd.losses.value import expected
from lfd.nets.heads import last_layer, q_head, trunk_and_heads
from lfd.nets.targets import Target


@dataclass(frozen=True)
class TwinCriticsConfig(RecipeConfig):
    n_step: Count = 8
    """Steps of real rewards before a target bootstraps."""
    polyak: Share = 0.05
    """The share of the way that the target networks move in each step."""
    shared_trunk: bool = True
    """Make the actor and the critics heads on one encoder. It is much faster."""
    shared_value: bool = True
    """Learn Q as a value of the state, plus a small part for each action."""


class Twins(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        """[B, A, 2]. The lower of the two offsets overestimation (Fujimoto et al. 2018)."""
        return torch.stack([critic(inputs) for critic in self], -1)


class TwinCritics(Agent):
    config: TwinCriticsConfig

    def __init__(self, config: TwinCriticsConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.trunk, head = trunk_and_heads(self.make_encoder, config.shared_trunk)
        self.pi = head(stats.num_actions)
        self.critics = Twins(head(stats.num_actions, q_head(config.shared_value)) for _ in range(2))
        whole = nn.Sequential(self.trunk, self.critics) if config.shared_trunk else self.critics
        self.target = Target(whole)

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,))

    def after_update(self, step: int, progress: float) -> None:
        self.target.update(self.config.polyak)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.pi(self.trunk(observations))

    def players(self) -> Mapping[str, Player]:
        return {"pi": self.sampling(self.logits), "greedy": self.greedy(self.logits)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        inputs = self.trunk(observations)
        return {"q": Value(expected(self.pi(inputs), self.critics(inputs).amin(-1)))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.pi)]
