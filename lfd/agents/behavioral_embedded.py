"""`detached` on distributions: Q is V convolved with an advantage, and actions are three axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd.agents.base import LossOutput, Value
from lfd.agents.parts.bootstrap import backup_atoms
from lfd.agents.parts.common import (
    ORIGINAL_DEFAULTS,
    AtomsConfig,
    DropoutConfig,
    UnknownReturns,
    summed,
)
from lfd.agents.parts.improving import ActorConfig, Improving, actor_metrics, beta_metrics
from lfd.batch import Batch, DataStats
from lfd.losses.distribution import categorical, convolve, even_atoms, mean, project
from lfd.losses.policy import class_weights, cross_entropy
from lfd.losses.value import take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import AXIS_SIZES, ActionIn, Embeddings, axis_classes
from lfd.nets.targets import Target

EMBEDDING_WIDTHS = (172, 170, 170)
LEAST_CHANCE = 1e-8


@dataclass(frozen=True)
class BehavioralEmbeddedConfig(AtomsConfig, ActorConfig, DropoutConfig):
    """The demonstrators' β, V and distributions of Q, then an actor and critic of that shape."""

    class_weights: bool = True
    """Weigh the rare positions of each of β's axes up, by at most 10."""


class Heads(nn.Module):
    """A policy, and its V and the distributions of its advantages, from features."""

    classes: Tensor
    v_atoms: Tensor
    advantage_atoms: Tensor
    q_atoms: Tensor

    def __init__(self, features: int, classes: Tensor, atoms: Tensor) -> None:
        super().__init__()
        count, spacing = len(atoms), (atoms[-1] - atoms[0]) / (len(atoms) - 1)
        self.axes = nn.Linear(features, sum(AXIS_SIZES))
        self.v = nn.Linear(features, 1)
        codes = Embeddings(classes, EMBEDDING_WIDTHS)
        for table in codes.parameters():  # length 1, or codes so wide would drown out the state
            nn.init.normal_(table, std=codes.width**-0.5)
        self.joint = ActionIn(features, codes)
        self.advantage = nn.Linear(self.joint.width, 2 * count + 1)
        for name, buffer in {
            "classes": classes,
            "v_atoms": atoms,
            "advantage_atoms": spacing * torch.arange(-count, count + 1),
            "q_atoms": atoms[0] + spacing * torch.arange(-count, 2 * count),
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def axis_logits(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.axes(features).split(AXIS_SIZES, -1)

    def logits(self, features: Tensor) -> Tensor:
        """Adding the axes' logits multiplies their chances: [B, A]."""
        pairs = zip(self.axis_logits(features), self.classes.T, strict=True)
        return torch.stack([logits[:, classes] for logits, classes in pairs]).sum(0)

    def value(self, features: Tensor) -> Tensor:
        return self.v(features)[:, 0]

    def advantages(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        """The chances of the advantage's atoms, for these actions or for all."""
        return self.advantage(self.joint(features, actions)).softmax(-1)

    def q_chances(self, value: Tensor, advantages: Tensor) -> Tensor:
        """Q = V ∗ A, where V is the narrowest distribution that has the mean `value`.

        Convolution only widens. A V free to spread takes on the returns of all actions together,
        and then no advantage can tell them apart.
        """
        value = value.detach()[:, None]
        return convolve(project(value, torch.ones_like(value), self.v_atoms), advantages)

    def q(self, features: Tensor) -> Tensor:
        """Mean Q [B, A], which needs no convolution."""
        value = self.v(features).clamp(self.v_atoms[0], self.v_atoms[-1])
        return value + mean(self.advantages(features), self.advantage_atoms)

    def mixture(self, features: Tensor) -> Tensor:
        """The distribution of Q under the policy. Convolution is linear, so one is enough."""
        advantages = self.logits(features).softmax(-1)[..., None] * self.advantages(features)
        return self.q_chances(self.value(features), advantages.sum(1))


class Networks(nn.Module):
    def __init__(self, encoder: Encoder, classes: Tensor, atoms: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.behavior, self.improved = (Heads(encoder.features, classes, atoms) for _ in range(2))

    def forward(self, observations: Tensor, improved: bool) -> tuple[Heads, Tensor]:
        return self.improved if improved else self.behavior, self.encoder(observations)


class BehavioralEmbedded(Improving):
    Config = BehavioralEmbeddedConfig
    config: BehavioralEmbeddedConfig
    defaults: ClassVar = ORIGINAL_DEFAULTS
    axis_frequencies: Tensor

    def __init__(self, config: BehavioralEmbeddedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        classes = axis_classes(stats.action_axes)
        atoms = even_atoms(*stats.return_ranges["discounted"], config.atoms)
        self.online = Networks(config.encoder_of(self), classes, atoms)
        self.target = Target(self.online)
        frequencies = torch.tensor(stats.label_frequencies) @ one_hot(classes.T, 3).float()
        self.register_buffer("axis_frequencies", frequencies, persistent=False)
        self.unknown = UnknownReturns(stats, "discounted")

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        behavior, features = self.online(batch.observations, False)
        returns = batch.returns["discounted"][:, None]
        fit, v, _ = self._fit(behavior, features, batch.actions, returns, torch.ones_like(returns))
        losses = {
            "beta": self._cloning(features, batch.labels),
            "q_b": batch.known["discounted"] * fit,
        }
        beta = behavior.logits(features)
        metrics = self.unknown.shares(batch) | beta_metrics(cross_entropy(beta, batch.labels))
        if not self.improves(progress):
            return summed(losses, scores=beta, metrics=metrics)

        improved, features, (ahead,) = self.online.improved, features.detach(), batch.ahead
        slow, later = self.target(ahead.observations, True)
        points, chances = backup_atoms(ahead, slow.q_atoms), slow.mixture(later)
        losses["q_pi"], _, q = self._fit(improved, features, batch.actions, points, chances)
        _, slow_features = self.target(batch.observations, True)
        pi, advantages = improved.logits(features), take(slow.q(slow_features), batch.actions) - v
        losses |= self.config.actor_losses(pi, beta, batch.labels, advantages)
        metrics |= actor_metrics(pi, beta, batch.labels, q)
        errors = q - mean(chances, points)
        return summed(losses, priorities=errors.abs(), scores=beta, metrics=metrics)

    def _cloning(self, features: Tensor, labels: Tensor) -> Tensor:
        behavior, losses = self.online.behavior, []
        for axis, logits in enumerate(behavior.axis_logits(features)):
            positions = behavior.classes[labels, axis]
            losses.append(cross_entropy(logits, positions))
            if self.config.class_weights:
                losses[-1] = losses[-1] * class_weights(self.axis_frequencies[axis], positions)
        return torch.stack(losses).sum(0)

    def _fit(
        self, heads: Heads, features: Tensor, actions: Tensor, points: Tensor, chances: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss against returns at `points` with these `chances`; and V and mean Q."""
        v = heads.value(features)
        q = heads.q_chances(v, heads.advantages(features, actions))
        q_loss = categorical(
            q.clamp(min=LEAST_CHANCE).log(), project(points, chances, heads.q_atoms)
        )
        v_loss = (v - mean(chances, points)).square() / (self.stats.return_variance or 1)
        return q_loss + v_loss, v, mean(q, heads.q_atoms)

    def copy_behavior(self) -> None:
        self.online.improved.load_state_dict(self.online.behavior.state_dict())

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.logits(features)

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.q(features)

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        behavior, features = self.online(observations, False)
        values = {"v": Value(behavior.value(features))}
        critics = {"q_b": behavior, "q_pi": self.online.improved}
        for name in critics if self.improves(self.progress) else ["q_b"]:
            chances, atoms = critics[name].mixture(features), behavior.q_atoms
            values[name] = Value(mean(chances, atoms), "discounted", atoms, chances)
        return values
