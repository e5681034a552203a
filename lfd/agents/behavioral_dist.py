"""Learn how the demonstrators' returns are distributed, and policies that seek the good ones.

One encoder carries the clone β, and distributions V and Q of two returns: a short, discounted one
(`s`), and all the points still to come (`l`). In a phase of their own, with that encoder frozen,
`pi_s` and `pi_l` learn to seek those returns, and `pi_s_tau` and `pi_l_tau` a quantile of their Q.

The default player, `steered`, is a clone moved towards the actions whose short Q has a high mean.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd.agents.base import NO_SPRITES, LossOutput, Value, summed
from lfd.agents.parts.steering import Steered, SteeringConfig
from lfd.agents.parts.unknown_returns import UnknownReturns
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats, Needs, ReturnKind
from lfd.common.settings import Count, Range, Share
from lfd.losses.actor import advantage_weighted, policy_gradient, standardised
from lfd.losses.distribution import bins, even_atoms, mean, project, quantile, wasserstein
from lfd.losses.policy import class_weights, cross_entropy
from lfd.losses.value import spread, take
from lfd.nets.heads import ActionGate, hot_codes, last_layer
from lfd.nets.sprites import shared_features

POLICIES = ("pi_s", "pi_l", "pi_s_tau", "pi_l_tau")
POLICY_HIDDEN = 128
VALUE_PHASE, POLICY_PHASE = range(2)


@dataclass(frozen=True)
class BehavioralDistConfig(SteeringConfig):
    """Distributions of short and long returns, and four policies that seek high ones."""

    input_dropout: Annotated[float, Range(0, 0.99), NO_SPRITES] = 0.0
    """The share of pixels dropped in training."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """The share of the convolutions' outputs dropped in training."""
    atoms: Annotated[int, Range(2, 1024)] = 51
    """How many evenly spaced returns a distribution lies on."""
    n_step: Annotated[int, Range(0, 2**30)] = 8
    """The short return bootstraps from V after this many steps; with 0, it is the whole return."""
    shared_value: bool = True
    """Learn the short Q as V, tilted up or down by one number for each action."""
    wasserstein: bool = False
    """Fit the distributions by the distance between CDFs, not by cross-entropy."""
    quantile: Share = 0.75
    """The quantile of Q that `pi_s_tau` and `pi_l_tau` seek."""
    class_weights: bool = False
    """Weigh β's rare actions up, by at most 10."""
    actor: Literal["original", "weighted"] = "weighted"
    """`weighted` clones the actions taken, by their standardised advantages. `original` is a
    truncated policy gradient on the labels."""
    cycles: Count = 1
    """How often in the budget the values and the four policies take turns to train."""
    policy_share: Share = 0.1
    """The last share of each cycle, in which the four policies train and nothing else does."""


class Horizon(nn.Module):
    """The logits of V and Q for one kind of return."""

    atoms: Tensor

    def __init__(self, features: int, atoms: Tensor, tilts: int = 0) -> None:
        """With `tilts`, the number of actions, Q has one output for each."""
        super().__init__()
        self.v, self.q = nn.Linear(features, len(atoms)), nn.Linear(features, tilts or len(atoms))
        self.tilts = tilts
        for weights in self.q.parameters() if tilts else ():
            nn.init.zeros_(weights)
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, features: Tensor, gate: ActionGate) -> tuple[Tensor, Tensor]:
        """V [B, N], and Q [B, A, N]."""
        v = self.v(features)
        if not self.tilts:
            return v, self.q(gate(features))
        # Exponential tilting. Its cross-entropy fits the mean, where little data fits no shape.
        return v, v.detach()[:, None] + self.q(features)[..., None] * self.atoms

    def mean(self, logits: Tensor) -> Tensor:
        return mean(logits.softmax(-1), self.atoms)


class BehavioralDist(Steered):
    Config = BehavioralDistConfig
    config: BehavioralDistConfig
    paper: ClassVar = {
        "steering": False,
        "shrinkage": 0.0,
        "actor": "original",
        "class_weights": True,
        "cycles": 10,
        "n_step": 0,
        "shared_value": False,
        "discount": 0.995,
    }

    def __init__(self, config: BehavioralDistConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.encoder = self.make_encoder(512, config.input_dropout, config.dropout, config.steering)
        width, actions = self.encoder.features, stats.num_actions
        self.gate = ActionGate(width, hot_codes(stats.action_axes))
        # Only the discounted return counts the cost of a lost life, and has n-step rewards.
        self.kinds: dict[str, ReturnKind] = {
            "s": "discounted" if config.steering or config.n_step else "short",
            "l": "final",
        }
        tilts = {"s": actions * config.shared_value, "l": 0}
        self.horizons = {
            name: Horizon(width, even_atoms(*stats.return_ranges[kind], config.atoms), tilts[name])
            for name, kind in self.kinds.items()
        }
        self.distributions = nn.ModuleDict(self.horizons)  # which registers them
        self.policies = nn.ModuleDict({"beta": nn.Linear(width, actions)})
        for name in POLICIES:
            hidden = nn.Linear(width, POLICY_HIDDEN)
            self.policies[name] = nn.Sequential(
                hidden, nn.ReLU(), nn.Linear(POLICY_HIDDEN, actions)
            )
        self.add_steering(self.encoder)
        self.unknown = UnknownReturns(stats, *self.kinds.values())

    def phase(self, progress: float) -> int:
        # The policies come last in a cycle, so that they fit the encoder that a run ends with.
        late = progress * self.config.cycles % 1 >= 1 - self.config.policy_share
        return POLICY_PHASE if late else VALUE_PHASE

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,) if self.config.n_step else ())

    @shared_features()
    def loss(self, batch: Batch, progress: float) -> LossOutput:
        policy_phase = self.phase(progress) == POLICY_PHASE
        self.encoder.train(self.training and not policy_phase)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not policy_phase):
            features = self.encoder(batch.observations)
            beta = self.policies["beta"](features)
            v, short_qs = self.horizons["s"](features, self.gate)
            # To predict a whole game's points, an encoder would learn which game it is.
            long, inputs = self.horizons["l"], features.detach() if self.steering else features
            vs = {"s": v, "l": long.v(inputs)}
            q = {"s": take(short_qs, batch.actions), "l": long.q(self.gate(inputs, batch.actions))}
            losses = self._value_losses(batch, beta, vs, q)
            if weight := self.config.shrinkage:
                losses["shrinkage"] = weight * spread(self.horizons["s"].mean(short_qs))
            means = {name: self.horizons[name].mean(vs[name].detach()) for name in vs}
        if self.steering:
            losses |= self.steering.losses(batch)
        # A policy's loss is 0 wherever the return is, so it would starve those samples.
        priorities = summed(losses).per_sample
        if policy_phase or not self.training:  # held-out losses compare across phases
            losses |= self._policy_losses(batch, features.detach(), beta, means, q)
        metrics = self.unknown.shares(batch) | {f"v_{name}": means[name] for name in means}
        return summed(losses, priorities=priorities, scores=beta, metrics=metrics)

    def _value_losses(
        self, batch: Batch, beta: Tensor, v: dict[str, Tensor], q: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        losses = {"beta": cross_entropy(beta, batch.targets)}
        if self.config.class_weights:
            losses["beta"] = losses["beta"] * class_weights(self._frequencies, batch.labels)
        distance = wasserstein if self.config.wasserstein else cross_entropy
        for name, kind in self.kinds.items():
            known, targets = batch.known[kind], bins(batch.returns[kind], self.horizons[name].atoms)
            if name == "s" and self.config.n_step:
                known, targets = torch.ones_like(known), self._bootstrapped(batch)
            losses[f"v_{name}"] = known * distance(v[name], targets)
            losses[f"q_{name}"] = known * distance(q[name], targets)
        return losses

    @torch.no_grad()
    def _bootstrapped(self, batch: Batch) -> Tensor:
        """The distribution [B, N] of n real rewards plus V (Bellemare et al. 2017, eq. 7)."""
        (ahead,), short = batch.ahead, self.horizons["s"]
        later = short.v(self.encoder(ahead.observations)).softmax(-1)
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * short.atoms
        return project(points, later, short.atoms)

    def _policy_losses(
        self,
        batch: Batch,
        features: Tensor,
        beta: Tensor,
        means: dict[str, Tensor],
        q: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        """Each policy seeks the real return, or a quantile of the predicted one."""
        losses = {}
        for name, kind in self.kinds.items():
            level = quantile(q[name].softmax(-1), self.horizons[name].atoms, self.config.quantile)
            sought = {
                f"pi_{name}": (batch.returns[kind], batch.known[kind]),
                f"pi_{name}_tau": (level, torch.ones_like(level)),
            }
            for policy, (gains, known) in sought.items():
                logits = self.policies[policy](features)
                if self.config.actor == "weighted":
                    advantages = standardised(known * (gains - means[name]))
                    losses[policy] = advantage_weighted(logits, batch.actions, advantages)
                else:
                    losses[policy] = policy_gradient(logits, beta, batch.labels, known * gains)
        return losses

    def action_values(self, observations: Tensor) -> Tensor:
        """The mean short return of each action, [B, A]."""
        features, short = self.encoder(observations), self.horizons["s"]
        return short.mean(short(features, self.gate)[1])

    def logits(self, policy: str, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.policies[policy](self.encoder(observations))

    def players(self) -> Mapping[str, Player]:
        players = {name: self.sampling(partial(self.logits, name)) for name in self.policies}
        return self.with_steering(players)

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        features, values = self.encoder(observations), {}
        for name, horizon in self.horizons.items():
            chances, atoms = horizon.v(features).softmax(-1), horizon.atoms
            values[f"v_{name}"] = Value(mean(chances, atoms), self.kinds[name], atoms, chances)
        return values

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.policies["beta"])]
