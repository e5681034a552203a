"""Learn the demonstrators' policy and values, then improve on them by actor and critic.

By default five heads share one encoder. The head β clones the demonstrator, and V^β and Q^β (`v`,
`q_b`) regress on the recorded return. Q^π (`q_pi`) learns n-step returns under π from a target
network, and π (`pi`) learns by advantage-weighted cloning. All train from the first step; with a
`--warmup`, π and Q^π wait for its end, and then start as copies of β and Q^β.

A second network, a plain clone, trains beside them and is the player `beta`. The default player,
`steered`, adds the advantages of Q^π to its logits. The other players are `pi`, `q_b` and `q_pi`.

It inherits `n_step=8` (parts/bootstrapping.py), `steering=True` and `shrinkage=0.02`
(parts/steering.py). `--frames` adds online fine-tuning (parts/fine_tuning.py).

On sprites, the shared defaults are an ensemble of `members=5` and `temperature=0.25` (base.py);
1,000 steps of Muon at 0.005 for most data, with `batch_size=256` (training/config.py); and
`discount=0.98`, `reward=relative` and `life_cost=3.0` (data/config.py). training/presets.py has
those for pixels, and those that the data sets. `paper`, below, is what `--preset paper` changes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from lfd import losses
from lfd.agents.base import DropoutConfig, LossOutput, Players, Value, Values, summed
from lfd.agents.parts.bootstrapping import IMPROVING, WarmupActorCritic, WarmupConfig
from lfd.agents.parts.steering import Steered, SteeringConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import Count, NonNegative, Share
from lfd.losses import cross_entropy, expected, take
from lfd.nets import Encoder, Target, last_layer, q_head, shared_features, trunk_and_heads

BEHAVIOR = ("beta", "v", "q_b")
IMPROVED = {"pi": "beta", "q_pi": "q_b"}
"""The network that each improved one is copied from at the end of a warm-up."""


@dataclass(frozen=True)
class DetachedConfig(SteeringConfig, WarmupConfig, DropoutConfig):
    """Five networks: the demonstrators' β, V^β and Q^β, and an improved π with its Q^π."""

    warmup: Share = 0.0
    """The share of the budget in which only the demonstrators' policy and values train."""
    actor: Literal["original", "weighted"] = "weighted"
    """How an improved policy learns: `weighted` is cloning, weighted by standardised advantages.
    `original` is a truncated policy gradient on the labels."""
    imitation: NonNegative = 0.0
    """The weight of a cloning loss on the actor. Without it, a critic that underestimates
    drives the actor to actions that nobody took."""
    shared_trunk: bool = True
    """Make all five networks heads on one encoder. It is much faster."""
    td_trunk: bool = True
    """Train the shared encoder by TD errors, not by recorded returns, which it would memorise."""
    shared_value: bool = True
    """Learn each Q as a value of the state, plus a small part for each action."""
    periods: Count = 10
    """Also copy the target networks this many times over the budget, so that a short run learns."""


class Networks(nn.Module):
    """The five networks. Only those in `train_trunk` send gradients into a shared encoder."""

    def __init__(
        self, encoder: Callable[[], Encoder], actions: int, config: DetachedConfig
    ) -> None:
        super().__init__()
        self.trunk, head = trunk_and_heads(encoder, config.shared_trunk)
        policy, q = (actions,), (actions, q_head(config.shared_value))
        shapes = {"beta": policy, "v": (1,), "q_b": q, "pi": policy, "q_pi": q}
        self.parts = nn.ModuleDict({name: head(*shape) for name, shape in shapes.items()})
        self.train_trunk = ("beta", "q_pi") if config.td_trunk else BEHAVIOR

    def critic_encoder(self) -> Any:
        separate = isinstance(self.trunk, nn.Identity)
        return self.parts["q_pi"].get_submodule("0") if separate else self.trunk

    def forward(self, observations: Tensor, *names: str) -> list[Tensor]:
        """The outputs of the named networks. The others are not computed."""
        inputs = self.trunk(observations)
        return [
            self.parts[name](inputs if name in self.train_trunk else inputs.detach())
            for name in names
        ]


class Detached(Steered, WarmupActorCritic):
    Config = DetachedConfig
    config: DetachedConfig
    paper: ClassVar = {
        **WarmupActorCritic.paper,
        "steering": False,
        "shrinkage": 0.0,
        "shared_trunk": False,
        "td_trunk": False,
        "shared_value": False,
        "warmup": 0.25,
        "periods": 100,
    }

    def __init__(self, config: DetachedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder = partial(
            self.make_encoder, 512, config.input_dropout, config.dropout, config.steering
        )
        self.online = Networks(encoder, stats.num_actions, config)
        self.target = Target(self.online)
        self.add_steering(self.online.critic_encoder())

    def copy_behavior(self) -> None:
        for name, source in IMPROVED.items():
            self.online.parts[name].load_state_dict(self.online.parts[source].state_dict())

    @shared_features()
    def loss(self, batch: Batch, progress: float) -> LossOutput:
        names = (*BEHAVIOR, *IMPROVED) if self.phase(progress) == IMPROVING else BEHAVIOR
        beta, v, q_b, *improved = self.online(batch.observations, *names)
        returns, known = batch.returns["discounted"], batch.known["discounted"]
        terms = {
            "beta": cross_entropy(beta, batch.targets),
            "v": known * (v[:, 0] - returns).square(),
            "q_b": known * (take(q_b, batch.actions) - returns).square(),
        }
        if self.steering:
            terms |= self.steering.losses(batch)
        metrics = self._unknown_returns(batch, "discounted")
        metrics["beta_miss"] = 1 - take(beta.softmax(-1), batch.labels)
        if not improved:
            return summed(terms, scores=beta, metrics=metrics)

        (pi, q_pi), (ahead,) = improved, batch.ahead  # `ahead` is the n-step transition
        q = take(q_pi, batch.actions)
        next_value = expected(*self.target(ahead.observations, "pi", "q_pi"))
        errors = q - (ahead.rewards + ahead.discounts * next_value)
        terms["q_pi"], metrics["q"] = errors.square(), q
        if self.config.shrinkage:
            terms["shrinkage"] = self.config.shrinkage * losses.spread(q_pi)
        if self.config.actor == "weighted":
            advantages = losses.standardised(q - expected(pi, q_pi))
            terms["pi"] = losses.advantage_weighted(pi, batch.actions, advantages)
        else:
            target_beta, target_v, target_q = self.target(batch.observations, "beta", "v", "q_pi")
            advantages = take(target_q, batch.actions) - target_v[:, 0]
            terms["pi"] = losses.policy_gradient(pi, target_beta, batch.labels, advantages)
            ratios = losses.truncated_ratio(pi, target_beta, batch.labels)
            metrics |= {"ratio": ratios, "ratio_times_q": ratios * q}
        terms["imitation"] = self.config.imitation * cross_entropy(pi, batch.targets)
        return summed(terms, priorities=errors.abs(), scores=beta, metrics=metrics)

    def action_values(self, observations: Tensor) -> Tensor:
        return self.online(observations, "q_pi" if self.warmed_up else "q_b")[0]

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "pi" if improved else "beta")[0]

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "q_pi" if improved else "q_b")[0]

    def players(self) -> Players:
        return self.with_steering(super().players())

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        beta, v, q_b = self.online(observations, *BEHAVIOR)
        values = {"v": Value(v[:, 0]), "q_b": Value(expected(beta, q_b))}
        if self.warmed_up:
            values["q_pi"] = Value(expected(*self.online(observations, *IMPROVED)))
        return values

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.online.parts[name]) for name in ("beta", "pi")]
