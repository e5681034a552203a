"""One value network and its target, with a choice of heads, bootstrap rules and n schedules.

The TD target y is n steps of recorded rewards, plus the target network's discounted value of the
state reached. By default (`--head va-out`) V regresses on y, and the advantage of the action taken
on y - V, so they are the demonstrators' values. With `--head q` or `dueling`, Q regresses on y, as
in DQN. With steering, a cloning head also trains the encoder.

A second network, a plain clone, trains beside it and is the player `beta`. The default player,
`steered`, adds the advantages to its logits. `greedy` and `softmax` play by the values alone.

It inherits `n_step=8` (parts/bootstrapping.py), `steering=True` and `shrinkage=0.02`
(parts/steering.py). `--frames` adds online fine-tuning (parts/fine_tuning.py).

On sprites, the shared defaults are an ensemble of `members=5` and `temperature=0.25` (base.py);
1,000 steps of Muon at 0.005 for most data, with `batch_size=256` (training/config.py); and
`discount=0.98`, `reward=relative` and `life_cost=3.0` (data/config.py). training/presets.py has
those for pixels, and those that the data sets. `paper`, below, is what `--preset paper` changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, Players, Value, Values, summed
from lfd.agents.parts.bootstrapping import ORIGINAL_TARGETS, Bootstrapping, BootstrappingConfig
from lfd.agents.parts.steering import Steered, SteeringConfig
from lfd.batch import Batch, DataStats, Needs
from lfd.common.errors import LfdError
from lfd.common.settings import Count, Range, Requires
from lfd.losses import Distance, cross_entropy, double_q, margin_target, regression, spread, take
from lfd.nets import ActionIn, Dueling, Encoder, Target, shared_features, signed_codes

HeadKind = Literal["q", "dueling", "va-out", "va-in"]
MAX_N = 8192


@dataclass(frozen=True)
class LfdDqnConfig(SteeringConfig, BootstrappingConfig):
    """Temporal-difference learning of Q, or of the demonstrators' V and advantages."""

    head: HeadKind | None = None
    """What the network learns: Q (`q`, `dueling`), or V and advantages with the action as an output
    or an input (`va-out`, `va-in`). By default `va-out`, or `q` if a --target is given."""
    target: Literal["max", "double", "sarsa", "margin"] | None = None
    """What Q bootstraps from: the best action (the default), the online network's choice, the
    demonstrator's, or a mix that trusts good players more."""
    loss: Distance = "l2"
    """The loss on the TD errors: `l1` learns medians, and `l2` means."""
    imitation: Annotated[float | None, Range(0, 2**30)] = None
    """The weight of a cloning loss on Q or the advantages, which lowers untried actions. By
    default 0, since it biases the values; but 1 for advantages under --no-steering."""
    myopic: bool = False
    """Learn the n steps' rewards alone, without bootstrapping."""
    value_only: bool = False
    """Learn V but no advantages, which leaves `greedy` and `softmax` untrained."""
    n_schedule: Literal["constant", "linear", "halving"] = "constant"
    """How --n-step changes: `linear` lowers it by --n-decrease in each of the --periods, and
    `halving` starts at 8192 and halves it every two periods."""
    n_decrease: Annotated[int, Range(0, 2**30), Requires(n_schedule="linear")] = 1
    """How much the `linear` schedule lowers n in each period."""
    periods: Count = 10
    """Also copy the target network this many times over the budget. --n-schedule steps then too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target and not self.learns_q:
            raise LfdError(f"--target does not apply to --head {self.head}; use q or dueling")
        if self.value_only and self.learns_q:
            raise LfdError("--value-only needs a V apart from Q; use --head va-out or va-in")

    @property
    def head_kind(self) -> HeadKind:
        return self.head or ("q" if self.target else "va-out")

    @property
    def learns_q(self) -> bool:
        return self.head_kind in ("q", "dueling")

    @property
    def imitation_weight(self) -> float:
        by_default = 0.0 if self.steering or self.learns_q or self.value_only else 1.0
        return by_default if self.imitation is None else self.imitation

    def n(self, progress: float) -> int:
        if self.n_schedule == "halving":
            return max(1, int(MAX_N * 2 ** (-self.period(progress) / 2)))
        decrease = self.n_decrease if self.n_schedule == "linear" else 0
        return max(1, self.n_step - decrease * self.period(progress))


class Network(nn.Module):
    """observations -> Q [B, A] and its maximum [B], or the advantages and V."""

    def __init__(self, encoder: Encoder, config: LfdDqnConfig, stats: DataStats) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder.features
        self.v = None if config.learns_q else nn.Linear(width, 1)
        self.scores: nn.Module
        if config.head_kind == "va-in":
            hidden = ActionIn(width, signed_codes(stats.action_axes))
            self.scores = nn.Sequential(hidden, nn.Linear(hidden.width, 1), nn.Flatten())
        else:
            head = Dueling if config.head_kind == "dueling" else nn.Linear
            self.scores = head(width, stats.num_actions)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(self.encoder(observations))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scores(features)
        return scores, self.v(features)[:, 0] if self.v else scores.amax(-1)


class LfdDqn(Steered, Bootstrapping):
    Config = LfdDqnConfig
    config: LfdDqnConfig
    paper: ClassVar = {
        "steering": False,
        "shrinkage": 0.0,
        "loss": "l1",
        "imitation": 0.0,
        "periods": 100,
        **ORIGINAL_TARGETS,
    }

    def __init__(self, config: LfdDqnConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = Network(self.make_encoder(own_motion=config.steering), config, stats)
        self.target = Target(self.online)
        if config.steering:
            # Cloning shapes the critic's features too: actions carry more signal than rewards.
            self.beta = nn.Linear(self.online.encoder.features, stats.num_actions)
        self.add_steering(self.online.encoder)

    def phase(self, progress: float) -> int:
        """Each value of n is a phase, since it changes the batches that are needed."""
        return self.config.n(progress)

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n(progress),))

    @shared_features()
    def loss(self, batch: Batch, progress: float) -> LossOutput:
        config, (ahead,) = self.config, batch.ahead  # `ahead` is the n-step transition
        features = self.online.encoder(batch.observations)
        scores, v = self.online.heads(features)
        taken = take(scores, batch.actions)
        targets = ahead.rewards
        if not config.myopic:
            targets = targets + ahead.discounts * self._bootstrap(batch)
        errors = {"q": taken - targets} if config.learns_q else {"v": v - targets}
        if not (config.learns_q or config.value_only):
            target_v = v.detach() if self.steering else self.target(batch.observations)[1]
            errors["advantage"] = taken - (targets - target_v)
        losses = {name: regression(error, config.loss) for name, error in errors.items()}
        if weight := config.imitation_weight:
            losses["imitation"] = weight * cross_entropy(scores, batch.targets)
        if config.shrinkage:
            losses["shrinkage"] = config.shrinkage * spread(scores)
        if self.steering:
            scores = self.beta(features)
            losses["beta"] = cross_entropy(scores, batch.targets)
            losses |= self.steering.losses(batch)
        return summed(
            losses,
            priorities=next(iter(errors.values())).abs(),
            scores=scores,
            metrics={"value": v, "n": v.new_full((), config.n(progress))},
        )

    @torch.no_grad()
    def _bootstrap(self, batch: Batch) -> Tensor:
        rule, (ahead,) = self.config.target, batch.ahead
        target_q, value = self.target(ahead.observations)
        if rule in (None, "max"):
            return value
        if rule == "sarsa":
            return take(target_q, ahead.actions)
        online_q, _ = self.online(ahead.observations)
        if rule == "double":
            return double_q(target_q, online_q)
        return margin_target(target_q, online_q, ahead.actions, batch.expert_weights)

    def action_values(self, observations: Tensor, past_actions: Tensor | None = None) -> Tensor:
        return self.online(observations)[0]

    def players(self) -> Players:
        scores = self.action_values
        return self.with_steering({"greedy": self.greedy(scores), "softmax": self.sampling(scores)})

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        return {"q" if self.config.learns_q else "v": Value(self.online(observations)[1])}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.beta] if self.steering else []

    def _ignored(self) -> Iterator[tuple[str, str]]:
        if self.config.n_schedule == "halving":
            yield "n_step", f"--n-schedule halving starts at {MAX_N}"
        if self.config.myopic and self.config.learns_q:
            yield "target target_period", "--myopic does not bootstrap"
