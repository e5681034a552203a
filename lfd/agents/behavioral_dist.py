"""Learn how the demonstrators' returns are distributed, and policies that seek the good ones.

One encoder carries the clone β, and categorical distributions V and Q of two returns: a short,
discounted one (`s`), which bootstraps after n steps, and all the points still to come (`l`). In the
last tenth of the budget that encoder is frozen, and four policies learn by advantage-weighted
cloning: `pi_s` and `pi_l` on those returns, and `pi_s_tau` and `pi_l_tau` on a quantile of their Q.

A second network, a plain clone, trains beside them and is the player `beta`. The default player,
`steered`, adds the advantages of the short Q to its logits. The four policies are players too.

It inherits `steering=True` and `shrinkage=0.02` (parts/steering.py). `--frames` adds online
fine-tuning (parts/fine_tuning.py).

On sprites, the shared defaults are an ensemble of `members=5` and `temperature=0.25` (base.py);
1,000 steps of Muon at 0.005 for most data, with `batch_size=256` (training/config.py); and
`discount=0.98`, `reward=relative` and `life_cost=3.0` (data/config.py). training/presets.py has
those for pixels, and those that the data sets. `paper`, below, is what `--preset paper` changes.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd import losses
from lfd.agents.base import DropoutConfig, LossOutput, Players, Value, Values, summed
from lfd.agents.parts.steering import Steered, SteeringConfig
from lfd.batch import Batch, DataStats, Needs, ReturnKind
from lfd.common.settings import Count, Range, Share
from lfd.losses import cross_entropy, mean, project, take
from lfd.nets import ActionGate, constant, hot_codes, last_layer, shared_features

POLICIES = ("pi_s", "pi_l", "pi_s_tau", "pi_l_tau")
POLICY_HIDDEN = 128
VALUE_PHASE, POLICY_PHASE = range(2)


@dataclass(frozen=True)
class BehavioralDistConfig(SteeringConfig, DropoutConfig):
    """Distributions of short and long returns, and four policies that seek high ones."""

    atoms: Annotated[int, Range(2, 1024)] = 51
    """The number of evenly spaced returns that a distribution lies on."""
    n_step: Annotated[int, Range(0, 2**30)] = 8
    """The short return bootstraps from V after this many steps; with 0, it is the whole return."""
    quantile: Share = 0.75
    """The quantile of Q that the players `pi_s_tau` and `pi_l_tau` seek."""
    actor: Literal["original", "weighted"] = "weighted"
    """How an improved policy learns: `weighted` is cloning, weighted by standardised advantages.
    `original` is a truncated policy gradient on the labels."""
    shared_value: bool = True
    """Learn the short Q as V's distribution, skewed up or down by one number for each action."""
    wasserstein: bool = False
    """Fit the distributions by the distance between CDFs, not by cross-entropy."""
    class_weights: bool = False
    """In cloning, weigh rare actions up, by at most 10."""
    cycles: Count = 1
    """How many times the budget alternates between training the values and the four policies."""
    policy_share: Share = 0.1
    """The last share of each cycle, in which the four policies train and nothing else does."""


class Horizon(nn.Module):
    """The logits of V and Q for one kind of return."""

    def __init__(self, features: int, atoms: Tensor, tilts: int = 0) -> None:
        """If `tilts`, the number of actions, is given, Q is V exponentially tilted by a number for
        each action. With 0, Q has logits of its own."""
        super().__init__()
        self.v, self.q = nn.Linear(features, len(atoms)), nn.Linear(features, tilts or len(atoms))
        self.tilts = tilts
        for weights in self.q.parameters() if tilts else ():
            nn.init.zeros_(weights)
        self.atoms = constant(atoms)

    def forward(self, features: Tensor, gate: ActionGate) -> tuple[Tensor, Tensor]:
        """V [B, N], and Q [B, A, N]."""
        v = self.v(features)
        if not self.tilts:
            return v, self.q(gate(features))
        # Exponential tilting. It fits each action's mean where data is too scarce for a shape.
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
        atoms = {
            name: losses.even_atoms(*stats.return_ranges[kind], config.atoms)
            for name, kind in self.kinds.items()
        }
        short = Horizon(width, atoms["s"], tilts=actions * config.shared_value)
        self.horizons = {"s": short, "l": Horizon(width, atoms["l"])}
        self.distributions = nn.ModuleDict(self.horizons)  # registers their parameters
        self.policies = nn.ModuleDict({"beta": nn.Linear(width, actions)})
        for name in POLICIES:
            layers = nn.Linear(width, POLICY_HIDDEN), nn.ReLU(), nn.Linear(POLICY_HIDDEN, actions)
            self.policies[name] = nn.Sequential(*layers)
        self.add_steering(self.encoder)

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
            # Detached, or the encoder would memorise the episodes to predict their scores.
            long, inputs = self.horizons["l"], features.detach() if self.steering else features
            vs = {"s": v, "l": long.v(inputs)}
            q = {"s": take(short_qs, batch.actions), "l": long.q(self.gate(inputs, batch.actions))}
            terms = self._value_losses(batch, beta, vs, q)
            if weight := self.config.shrinkage:
                terms["shrinkage"] = weight * losses.spread(self.horizons["s"].mean(short_qs))
            means = {name: self.horizons[name].mean(vs[name].detach()) for name in vs}
        if self.steering:
            terms |= self.steering.losses(batch)
        # Priorities leave out the policies' losses, which do not measure an error.
        priorities = summed(terms).per_sample
        if policy_phase or not self.training:  # validation sums the same terms in both phases
            terms |= self._policy_losses(batch, features.detach(), beta, means, q)
        metrics = self._unknown_returns(batch, *self.kinds.values())
        metrics |= {f"v_{name}": means[name] for name in means}
        return summed(terms, priorities=priorities, scores=beta, metrics=metrics)

    def _value_losses(
        self, batch: Batch, beta: Tensor, v: dict[str, Tensor], q: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        terms = {"beta": cross_entropy(beta, batch.targets)}
        if self.config.class_weights:
            terms["beta"] = terms["beta"] * losses.class_weights(self._frequencies, batch.labels)
        distance = losses.wasserstein if self.config.wasserstein else cross_entropy
        for name, kind in self.kinds.items():
            known = batch.known[kind]
            targets = losses.bins(batch.returns[kind], self.horizons[name].atoms)
            if name == "s" and self.config.n_step:
                known, targets = torch.ones_like(known), self._bootstrapped(batch)
            terms[f"v_{name}"] = known * distance(v[name], targets)
            terms[f"q_{name}"] = known * distance(q[name], targets)
        return terms

    @torch.no_grad()
    def _bootstrapped(self, batch: Batch) -> Tensor:
        """The distribution [B, N] of n real rewards plus V (Bellemare et al. 2017, eq. 7)."""
        (ahead,), short = batch.ahead, self.horizons["s"]
        next_v = short.v(self.encoder(ahead.observations)).softmax(-1)
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * short.atoms
        return project(points, next_v, short.atoms)

    def _policy_losses(
        self,
        batch: Batch,
        features: Tensor,
        beta: Tensor,
        means: dict[str, Tensor],
        q: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        """Each policy maximises the recorded return, or a quantile of the predicted one."""
        terms = {}
        for name, kind in self.kinds.items():
            level = losses.quantile(
                q[name].softmax(-1), self.horizons[name].atoms, self.config.quantile
            )
            sought = {
                f"pi_{name}": (batch.returns[kind], batch.known[kind]),
                f"pi_{name}_tau": (level, torch.ones_like(level)),
            }
            for policy, (gains, known) in sought.items():
                logits = self.policies[policy](features)
                if self.config.actor == "weighted":
                    advantages = losses.standardised(known * (gains - means[name]))
                    terms[policy] = losses.advantage_weighted(logits, batch.actions, advantages)
                else:
                    gains = known * gains
                    terms[policy] = losses.policy_gradient(logits, beta, batch.labels, gains)
        return terms

    def action_values(self, observations: Tensor) -> Tensor:
        """The mean short return of each action, [B, A]."""
        features, short = self.encoder(observations), self.horizons["s"]
        return short.mean(short(features, self.gate)[1])

    def logits(self, policy: str, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.policies[policy](self.encoder(observations))

    def players(self) -> Players:
        players = {name: self.sampling(partial(self.logits, name)) for name in self.policies}
        return self.with_steering(players)

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        features, values = self.encoder(observations), {}
        for name, horizon in self.horizons.items():
            probabilities, atoms = horizon.v(features).softmax(-1), horizon.atoms
            values[f"v_{name}"] = Value(
                mean(probabilities, atoms), self.kinds[name], atoms, probabilities
            )
        return values

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.policies["beta"])]
