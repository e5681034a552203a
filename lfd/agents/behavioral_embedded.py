"""`detached` on distributions: Q is V convolved with an advantage, and actions are three axes."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd import losses
from lfd.agents.base import DropoutConfig, LossOutput, Value, Values, summed
from lfd.agents.parts.bootstrapping import WARMUP, WarmupActorCritic, WarmupConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import Count, NonNegative, Range
from lfd.losses import cross_entropy, expected, mean, project, take
from lfd.nets import ActionIn, Embeddings, Encoder, Target, axis_classes, constant
from lfd.nets.heads import AXIS_SIZES

EMBEDDING_WIDTHS = (172, 170, 170)
MIN_PROBABILITY = 1e-8


@dataclass(frozen=True)
class BehavioralEmbeddedConfig(WarmupConfig, DropoutConfig):
    """The demonstrators' β, V and distributions of Q, then an actor and critic of that shape."""

    atoms: Annotated[int, Range(2, 1024)] = 51
    """The number of evenly spaced returns that a distribution lies on."""
    actor: Literal["original", "weighted"] = "weighted"
    """How an improved policy learns: `weighted` is cloning, weighted by standardised advantages.
    `original` is a truncated policy gradient on the labels."""
    imitation: NonNegative = 0.0
    """The weight of a cloning loss on the actor. Without it, a critic that underestimates
    drives the actor to actions that nobody took."""
    class_weights: bool = False
    """In cloning, weigh the rare positions of each joystick axis up, by at most 10."""
    n_step: Count = 5


class Heads(nn.Module):
    """A policy, and its V and the distributions of its advantages, from features."""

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
        self.classes, self.v_atoms = constant(classes), constant(atoms)
        self.advantage_atoms = constant(spacing * torch.arange(-count, count + 1))
        self.q_atoms = constant(atoms[0] + spacing * torch.arange(-count, 2 * count))

    def axis_logits(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.axes(features).split(AXIS_SIZES, -1)

    def logits(self, features: Tensor) -> Tensor:
        """Adding the axes' logits multiplies their probabilities: [B, A]."""
        pairs = zip(self.axis_logits(features), self.classes.T, strict=True)
        return torch.stack([logits[:, classes] for logits, classes in pairs]).sum(0)

    def value(self, features: Tensor) -> Tensor:
        return self.v(features)[:, 0]

    def advantages(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        """The probabilities of the advantage's atoms, for these actions or for all."""
        return self.advantage(self.joint(features, actions)).softmax(-1)

    def q_distribution(self, value: Tensor, advantages: Tensor) -> Tensor:
        """Q = V ∗ A, where V is the narrowest distribution that has the mean `value`.

        Convolution only widens. A V free to spread takes on the returns of all actions together,
        and then no advantage can tell them apart.
        """
        value = value.detach()[:, None]
        return losses.convolve(project(value, torch.ones_like(value), self.v_atoms), advantages)

    def q(self, features: Tensor) -> Tensor:
        """Mean Q [B, A], which needs no convolution."""
        value = self.v(features).clamp(self.v_atoms[0], self.v_atoms[-1])
        return value + mean(self.advantages(features), self.advantage_atoms)

    def mixture(self, features: Tensor) -> Tensor:
        """The distribution of Q under the policy. Convolution is linear, so one is enough."""
        advantages = self.logits(features).softmax(-1)[..., None] * self.advantages(features)
        return self.q_distribution(self.value(features), advantages.sum(1))


class Networks(nn.Module):
    def __init__(self, encoder: Encoder, classes: Tensor, atoms: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.behavior, self.improved = (Heads(encoder.features, classes, atoms) for _ in range(2))

    def forward(self, observations: Tensor, improved: bool) -> tuple[Heads, Tensor]:
        return self.improved if improved else self.behavior, self.encoder(observations)


class BehavioralEmbedded(WarmupActorCritic):
    Config = BehavioralEmbeddedConfig
    config: BehavioralEmbeddedConfig
    paper: ClassVar = {
        **WarmupActorCritic.paper,
        "class_weights": True,
        "input_dropout": 0.2,
        "dropout": 0.1,
    }

    def __init__(self, config: BehavioralEmbeddedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        classes = axis_classes(stats.action_axes)
        atoms = losses.even_atoms(*stats.return_ranges["discounted"], config.atoms)
        encoder = self.make_encoder(512, config.input_dropout, config.dropout)
        self.online = Networks(encoder, classes, atoms)
        self.target = Target(self.online)
        frequencies = torch.tensor(stats.label_frequencies) @ one_hot(classes.T, 3).float()
        self.axis_frequencies = constant(frequencies)

    def copy_behavior(self) -> None:
        self.online.improved.load_state_dict(self.online.behavior.state_dict())

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        behavior, features = self.online(batch.observations, False)
        returns = batch.returns["discounted"][:, None]
        fit, v, _ = self._fit(behavior, features, batch.actions, returns, torch.ones_like(returns))
        terms = {
            "beta": self._cloning(features, batch.labels),
            "q_b": batch.known["discounted"] * fit,
        }
        beta = behavior.logits(features)
        metrics = self._unknown_returns(batch, "discounted")
        metrics["beta_miss"] = 1 - (-cross_entropy(beta, batch.labels)).exp()
        if self.phase(progress) == WARMUP:
            return summed(terms, scores=beta, metrics=metrics)

        improved, features, (ahead,) = self.online.improved, features.detach(), batch.ahead
        target, next_features = self.target(ahead.observations, True)
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * target.q_atoms
        probabilities = target.mixture(next_features)
        terms["q_pi"], _, q = self._fit(improved, features, batch.actions, points, probabilities)
        pi, metrics["q"] = improved.logits(features), q
        if self.config.actor == "weighted":
            q_pi = improved.q(features)
            advantages = losses.standardised(take(q_pi, batch.actions) - expected(pi, q_pi))
            terms["pi"] = losses.advantage_weighted(pi, batch.actions, advantages)
        else:
            _, target_features = self.target(batch.observations, True)
            advantages = take(target.q(target_features), batch.actions) - v
            terms["pi"] = losses.policy_gradient(pi, beta, batch.labels, advantages)
            ratios = losses.truncated_ratio(pi, beta, batch.labels)
            metrics |= {"ratio": ratios, "ratio_times_q": ratios * q}
        terms["imitation"] = self.config.imitation * cross_entropy(pi, batch.targets)
        errors = q - mean(probabilities, points)
        return summed(terms, priorities=errors.abs(), scores=beta, metrics=metrics)

    def _cloning(self, features: Tensor, labels: Tensor) -> Tensor:
        behavior, terms = self.online.behavior, []
        for axis, logits in enumerate(behavior.axis_logits(features)):
            positions = behavior.classes[labels, axis]
            terms.append(cross_entropy(logits, positions))
            if self.config.class_weights:
                terms[-1] = terms[-1] * losses.class_weights(self.axis_frequencies[axis], positions)
        return torch.stack(terms).sum(0)

    def _fit(
        self, heads: Heads, features: Tensor, actions: Tensor, points: Tensor, probabilities: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss against returns at `points` with these `probabilities`; and V and mean Q."""
        v = heads.value(features)
        q = heads.q_distribution(v, heads.advantages(features, actions))
        q_loss = losses.categorical(
            q.clamp(min=MIN_PROBABILITY).log(), project(points, probabilities, heads.q_atoms)
        )
        v_loss = (v - mean(probabilities, points)).square() / (self.stats.return_variance or 1)
        return q_loss + v_loss, v, mean(q, heads.q_atoms)

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.logits(features)

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        heads, features = self.online(observations, improved)
        return heads.q(features)

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        behavior, features = self.online(observations, False)
        values = {"v": Value(behavior.value(features))}
        critics = {"q_b": behavior, "q_pi": self.online.improved}
        for name in critics if self.warmed_up else ["q_b"]:
            probabilities, atoms = critics[name].mixture(features), behavior.q_atoms
            values[name] = Value(mean(probabilities, atoms), "discounted", atoms, probabilities)
        return values
