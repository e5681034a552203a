"""TD3+BC (Fujimoto and Gu 2021), with sums over actions in place of a gradient through one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput, RecipeConfig, Value, summed
from lfd.agents.players import Player
from lfd.batch import Ahead, Batch, DataStats, Needs
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses.actor import normalised_q, smoothed
from lfd.losses.distribution import categorical, even_atoms, mean, project
from lfd.losses.policy import cross_entropy
from lfd.losses.value import conservative, expected, take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import q_head
from lfd.nets.targets import Target


@dataclass(frozen=True)
class Td3BcConfig(RecipeConfig):
    """An actor that climbs twin critics, and is held to the data by a cloning loss."""

    alpha: NonNegative = 30.0
    """The weight of Q in the actor's loss, against cloning's 1. Q counts over its mean size."""
    critics: Annotated[int, Range(1, 64)] = 2
    """The lowest of so many critics forms the target. DDPG has one."""
    smoothing: Share = 0.2
    """The share of uniform play in the target's policy. DDPG has 0."""
    actor_delay: Count = 2
    """The actor and the targets learn in one of so many steps. DDPG has 1."""
    atoms: Annotated[int | None, Range(2, 1024)] = None
    """Learn distributions on so many evenly spaced returns, as D4PG does, in place of means."""
    n_step: Count = 8
    """Steps of real rewards before a target bootstraps."""
    polyak: Share = 0.05
    """The share of the way that the target network moves each time."""
    conservatism: NonNegative = 0.08
    """The weight of cql's penalty on the critics. Without it, an actor with a high --alpha takes
    the overrated actions that nobody tried."""
    shared_value: bool = True
    """Learn Q as a value of the state, plus a small part for each action."""


class Network(nn.Module):
    """observations -> the actor's logits [B, A], and the critics' outputs [B, A, critics, N]."""

    def __init__(self, encoder: Encoder, actions: int, config: Td3BcConfig) -> None:
        super().__init__()
        self.encoder, self.pi = encoder, nn.Linear(encoder.features, actions)
        self.shape = actions, config.critics, config.atoms or 1
        head = q_head(config.shared_value, each=config.critics * self.shape[-1])
        self.critics = head(encoder.features, actions)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(observations)
        return self.pi(features), self.critics(features).unflatten(1, self.shape)


class Td3Bc(Agent):
    Config = Td3BcConfig
    config: Td3BcConfig
    paper: ClassVar = {
        "shared_value": False,
        "n_step": 1,
        "polyak": 0.005,
        "alpha": 2.5,
        "conservatism": 0.0,
    }
    atoms: Tensor
    actor_learns: Tensor

    def __init__(self, config: Td3BcConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        atoms = even_atoms(*stats.return_ranges["discounted"], config.atoms or 1)
        self.online = Network(self.make_encoder(), stats.num_actions, config)
        self.target = Target(self.online)
        self.register_buffer("atoms", atoms, persistent=False)
        self.register_buffer("actor_learns", torch.tensor(1.0))

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        pi, outputs = self.online(batch.observations)
        q, (ahead,) = self._means(outputs), batch.ahead
        later_pi, later = self.target(ahead.observations)
        chances, later_q = smoothed(later_pi, self.config.smoothing), self._means(later)
        targets = ahead.rewards + ahead.discounts * (chances * later_q.amin(-1)).sum(-1)
        errors = take(q, batch.actions) - targets[:, None]
        if self.config.atoms:
            masses = self._target_masses(ahead, chances, later)[:, None]
            td = categorical(take(outputs, batch.actions).log_softmax(-1), masses)
        else:
            td = errors.square()
        weight = self.actor_learns if self.training else 1
        losses = {
            "td": td.sum(-1),
            "pi": -weight * self.config.alpha * normalised_q(pi, q[..., 0], batch.actions),
            "imitation": weight * cross_entropy(pi, batch.targets),
        }
        if self.config.conservatism:
            losses["conservative"] = self.config.conservatism * conservative(
                q.mean(-1), batch.targets
            )
        metrics = {"q": take(q, batch.actions)}
        return summed(losses, priorities=errors.abs().mean(-1), scores=pi, metrics=metrics)

    def _means(self, outputs: Tensor) -> Tensor:
        """Q [B, A, critics]."""
        return mean(outputs.softmax(-1), self.atoms) if self.config.atoms else outputs[..., 0]

    def _target_masses(self, ahead: Ahead, chances: Tensor, later: Tensor) -> Tensor:
        """The policy's mixture of each action's lowest critic, moved by the backup: [B, N]."""
        lowest = self._means(later).argmin(-1)[..., None, None]
        masses = later.softmax(-1).take_along_dim(lowest, dim=2)[:, :, 0]
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * self.atoms
        return project(points, (chances[..., None] * masses).sum(1), self.atoms)

    def after_update(self, step: int, progress: float) -> None:
        if moves := step % self.config.actor_delay == 0:
            self.target.update(self.config.polyak)
        self.actor_learns.fill_(moves)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations)[0]

    def players(self) -> Mapping[str, Player]:
        return {"pi": self.sampling(self.logits), "greedy": self.greedy(self.logits)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        pi, outputs = self.online(observations)
        return {"q": Value(expected(pi, self._means(outputs).amin(-1)))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.online.pi]
