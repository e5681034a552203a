"""TD3+BC (Fujimoto and Gu 2021), with sums over actions in place of a gradient through one."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from lfd import losses
from lfd.agents.base import LossOutput, Value, Values, summed
from lfd.agents.parts.bootstrapping import PolyakActorCritic, PolyakConfig
from lfd.batch import Ahead, Batch, DataStats
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses import cross_entropy, expected, mean, project, take
from lfd.nets import Encoder, Target, constant, q_head


@dataclass(frozen=True)
class Td3BcConfig(PolyakConfig):
    """An actor that climbs twin critics, and is held to the data by a cloning loss."""

    alpha: NonNegative = 30.0
    """The weight of Q in the actor's loss, against cloning's 1. Q is divided by its mean size."""
    critics: Annotated[int, Range(1, 64)] = 2
    """The number of critics, whose minimum forms the target. DDPG has one."""
    smoothing: Share = 0.2
    """The share of uniform play in the target's policy. DDPG has 0."""
    actor_delay: Count = 2
    """Update the actor and the targets once in this many steps. DDPG has 1."""
    atoms: Annotated[int | None, Range(2, 1024)] = None
    """Learn distributions on this many evenly spaced returns, as D4PG does, in place of means."""
    conservatism: NonNegative = 0.08
    """The weight of cql's penalty on the critics. Without it, an actor with a high --alpha takes
    the overrated actions that nobody tried."""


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


class Td3Bc(PolyakActorCritic):
    Config = Td3BcConfig
    config: Td3BcConfig
    paper: ClassVar = PolyakActorCritic.paper | {"alpha": 2.5, "conservatism": 0.0}

    def __init__(self, config: Td3BcConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        atoms = losses.even_atoms(*stats.return_ranges["discounted"], config.atoms or 1)
        self.online = Network(self.make_encoder(), stats.num_actions, config)
        self.target = Target(self.online)
        self.atoms = constant(atoms)
        self.actor_learns = nn.Buffer(torch.tensor(1.0))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        pi, outputs = self.online(batch.observations)
        q, (ahead,) = self._means(outputs), batch.ahead
        next_pi, next_outputs = self.target(ahead.observations)
        policy, next_q = losses.smoothed(next_pi, self.config.smoothing), self._means(next_outputs)
        targets = ahead.rewards + ahead.discounts * (policy * next_q.amin(-1)).sum(-1)
        errors = take(q, batch.actions) - targets[:, None]
        if self.config.atoms:
            masses = self._target_masses(ahead, policy, next_outputs)[:, None]
            td = losses.categorical(take(outputs, batch.actions).log_softmax(-1), masses)
        else:
            td = errors.square()
        weight = self.actor_learns if self.training else 1
        terms = {
            "td": td.sum(-1),
            "pi": -weight * self.config.alpha * losses.normalised_q(pi, q[..., 0], batch.actions),
            "imitation": weight * cross_entropy(pi, batch.targets),
        }
        if self.config.conservatism:
            penalty = losses.conservative(q.mean(-1), batch.targets)
            terms["conservative"] = self.config.conservatism * penalty
        metrics = {"q": take(q, batch.actions)}
        return summed(terms, priorities=errors.abs().mean(-1), scores=pi, metrics=metrics)

    def _means(self, outputs: Tensor) -> Tensor:
        """Q [B, A, critics]."""
        return mean(outputs.softmax(-1), self.atoms) if self.config.atoms else outputs[..., 0]

    def _target_masses(self, ahead: Ahead, policy: Tensor, next_outputs: Tensor) -> Tensor:
        """The policy's mixture of each action's lowest critic, moved by the backup: [B, N]."""
        lowest = self._means(next_outputs).argmin(-1)[..., None, None]
        masses = next_outputs.softmax(-1).take_along_dim(lowest, dim=2)[:, :, 0]
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * self.atoms
        return project(points, (policy[..., None] * masses).sum(1), self.atoms)

    def after_update(self, step: int, progress: float) -> None:
        if moves := step % self.config.actor_delay == 0:
            self.target.update(self.config.polyak)
        self.actor_learns.fill_(moves)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations)[0]

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        pi, outputs = self.online(observations)
        return {"q": Value(expected(pi, self._means(outputs).amin(-1)))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.online.pi]
