"""`detached` on distributions: Q is V convolved with an advantage, and actions are three axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd.agents.base import NO_SPRITES, LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.parts.unknown_returns import UnknownReturns
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses.actor import advantage_weighted, policy_gradient, standardised, truncated_ratio
from lfd.losses.distribution import categorical, convolve, even_atoms, mean, project
from lfd.losses.policy import class_weights, cross_entropy
from lfd.losses.value import expected, take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import AXIS_SIZES, ActionIn, Embeddings, axis_classes
from lfd.nets.targets import Target

EMBEDDING_WIDTHS = (172, 170, 170)
LEAST_CHANCE = 1e-8
WARMUP, IMPROVING = range(2)


@dataclass(frozen=True)
class BehavioralEmbeddedConfig(BootstrappingConfig):
    """The demonstrators' β, V and distributions of Q, then an actor and critic of that shape."""

    input_dropout: Annotated[float, Range(0, 0.99), NO_SPRITES] = 0.0
    """The share of pixels dropped in training."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """The share of the convolutions' outputs dropped in training."""
    atoms: Annotated[int, Range(2, 1024)] = 51
    """How many evenly spaced returns a distribution lies on."""
    warmup: Share = 0.25
    """The share of the budget in which only the demonstrators' policy and values train."""
    actor: Literal["original", "weighted"] = "weighted"
    """`weighted` clones the actions taken, by their standardised advantages. `original` is a
    truncated policy gradient on the labels."""
    imitation: NonNegative = 0.0
    """The weight of a cloning loss on π. Without it, a critic that reads low drives π to the
    actions that nobody took."""
    class_weights: bool = False
    """Weigh the rare positions of each of β's axes up, by at most 10."""
    n_step: Count = 5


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


class BehavioralEmbedded(Bootstrapping):
    Config = BehavioralEmbeddedConfig
    config: BehavioralEmbeddedConfig
    paper: ClassVar = {
        "actor": "original",
        "class_weights": True,
        "input_dropout": 0.2,
        "dropout": 0.1,
        "n_step": 15,
        "target_period": 16384,
        "discount": 0.995,
    }
    axis_frequencies: Tensor

    def __init__(self, config: BehavioralEmbeddedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        classes = axis_classes(stats.action_axes)
        atoms = even_atoms(*stats.return_ranges["discounted"], config.atoms)
        self.online = Networks(
            self.make_encoder(512, config.input_dropout, config.dropout), classes, atoms
        )
        self.target = Target(self.online)
        frequencies = torch.tensor(stats.label_frequencies) @ one_hot(classes.T, 3).float()
        self.register_buffer("axis_frequencies", frequencies, persistent=False)
        self.unknown = UnknownReturns(stats, "discounted")

    def phase(self, progress: float) -> int:
        return IMPROVING if self.reached(self.config.warmup, progress) else WARMUP

    def needs(self, progress: float) -> Needs:
        return Needs() if self.phase(progress) == WARMUP else super().needs(progress)

    def after_update(self, step: int, progress: float) -> None:
        if self.phase(self.progress) < self.phase(progress):  # π ← β and Q^π ← Q^β
            self.online.improved.load_state_dict(self.online.behavior.state_dict())
            self.target.update()
        super().after_update(step, progress)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        behavior, features = self.online(batch.observations, False)
        returns = batch.returns["discounted"][:, None]
        fit, v, _ = self._fit(behavior, features, batch.actions, returns, torch.ones_like(returns))
        losses = {
            "beta": self._cloning(features, batch.labels),
            "q_b": batch.known["discounted"] * fit,
        }
        beta = behavior.logits(features)
        metrics = self.unknown.shares(batch) | {
            "beta_miss": 1 - (-cross_entropy(beta, batch.labels)).exp()
        }
        if self.phase(progress) == WARMUP:
            return summed(losses, scores=beta, metrics=metrics)

        improved, features, (ahead,) = self.online.improved, features.detach(), batch.ahead
        target, later = self.target(ahead.observations, True)
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * target.q_atoms
        chances = target.mixture(later)
        losses["q_pi"], _, q = self._fit(improved, features, batch.actions, points, chances)
        pi, metrics["q"] = improved.logits(features), q
        if self.config.actor == "weighted":
            q_pi = improved.q(features)
            advantages = standardised(take(q_pi, batch.actions) - expected(pi, q_pi))
            losses["pi"] = advantage_weighted(pi, batch.actions, advantages)
        else:
            _, target_features = self.target(batch.observations, True)
            advantages = take(target.q(target_features), batch.actions) - v
            losses["pi"] = policy_gradient(pi, beta, batch.labels, advantages)
            ratios = truncated_ratio(pi, beta, batch.labels)
            metrics |= {"ratio": ratios, "ratio_times_q": ratios * q}
        losses["imitation"] = self.config.imitation * cross_entropy(pi, batch.targets)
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

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.logits(features)

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.q(features)

    def players(self) -> Mapping[str, Player]:
        improved = self.phase(self.progress) == IMPROVING  # until then, π and Q^π are untrained
        return {
            "pi": self.sampling(partial(self.logits, improved)),
            "beta": self.sampling(partial(self.logits, False)),
            "q_b": self.greedy(partial(self.q, False)),
            "q_pi": self.greedy(partial(self.q, improved)),
        }

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        behavior, features = self.online(observations, False)
        values = {"v": Value(behavior.value(features))}
        critics = {"q_b": behavior, "q_pi": self.online.improved}
        for name in critics if self.phase(self.progress) == IMPROVING else ["q_b"]:
            chances, atoms = critics[name].mixture(features), behavior.q_atoms
            values[name] = Value(mean(chances, atoms), "discounted", atoms, chances)
        return values
