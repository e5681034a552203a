"""Learn the demonstrators' policy and values, then improve on them by actor and critic.

β clones the labels, and V^β and Q^β (`v`, `q_b`) regress on the recorded return G. After the
warm-up, π and Q^π start as copies of β and Q^β. Q^π then learns n-step returns under π from a
target network, which `Bootstrapping` copies on time, and π learns to favour what Q^π rates highly.

The default player, `steered`, is a clone moved towards the actions of high Q^π.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from torch import Tensor, nn

from lfd.agents.base import NO_SPRITES, LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.parts.steering import Steered, SteeringConfig
from lfd.agents.parts.unknown_returns import UnknownReturns
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Count, NonNegative, Range, Share
from lfd.losses.actor import advantage_weighted, policy_gradient, standardised, truncated_ratio
from lfd.losses.policy import cross_entropy
from lfd.losses.value import expected, spread, take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import last_layer, q_head, trunk_and_heads
from lfd.nets.sprites import shared_features
from lfd.nets.targets import Target

BEHAVIOR = ("beta", "v", "q_b")
IMPROVED = {"pi": "beta", "q_pi": "q_b"}
"""Each with the network that it starts from."""
WARMUP, IMPROVING = range(2)


@dataclass(frozen=True)
class DetachedConfig(SteeringConfig, BootstrappingConfig):
    """Five networks: the demonstrators' β, V^β and Q^β, and an improved π with its Q^π."""

    input_dropout: Annotated[float, Range(0, 0.99), NO_SPRITES] = 0.0
    """The share of pixels dropped in training."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """The share of the convolutions' outputs dropped in training."""
    warmup: Share = 0.0
    """The share of the budget in which only the demonstrators' policy and values train."""
    actor: Literal["original", "weighted"] = "weighted"
    """`weighted` clones the actions taken, by their standardised advantages. `original` is a
    truncated policy gradient on the labels."""
    imitation: NonNegative = 0.0
    """The weight of a cloning loss on π. Without it, a critic that reads low drives π to the
    actions that nobody took."""
    shared_trunk: bool = True
    """Make them heads on one encoder, which only β, V^β and Q^β train. It is much faster."""
    td_trunk: bool = True
    """Let Q^π train that encoder in place of V^β and Q^β, whose whole returns it would memorise."""
    shared_value: bool = True
    """Learn each Q as a value of the state, plus a small part for each action."""
    periods: Count = 10


class Networks(nn.Module):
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
        return (
            self.parts["q_pi"].get_submodule("0")
            if isinstance(self.trunk, nn.Identity)
            else self.trunk
        )

    def forward(self, observations: Tensor, *names: str) -> list[Tensor]:
        """The outputs of these networks; no other one runs."""
        inputs = self.trunk(observations)
        return [
            self.parts[name](inputs if name in self.train_trunk else inputs.detach())
            for name in names
        ]


class Detached(Steered, Bootstrapping):
    Config = DetachedConfig
    config: DetachedConfig
    paper: ClassVar = {
        "steering": False,
        "shrinkage": 0.0,
        "actor": "original",
        "shared_trunk": False,
        "td_trunk": False,
        "shared_value": False,
        "warmup": 0.25,
        "periods": 100,
        "n_step": 15,
        "target_period": 16384,
        "discount": 0.995,
    }

    def __init__(self, config: DetachedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder = partial(
            self.make_encoder, 512, config.input_dropout, config.dropout, config.steering
        )
        self.online = Networks(encoder, stats.num_actions, config)
        self.target = Target(self.online)
        self.add_steering(self.online.critic_encoder())
        self.unknown = UnknownReturns(stats, "discounted")

    def phase(self, progress: float) -> int:
        return IMPROVING if self.reached(self.config.warmup, progress) else WARMUP

    def needs(self, progress: float) -> Needs:
        return Needs() if self.phase(progress) == WARMUP else super().needs(progress)

    def after_update(self, step: int, progress: float) -> None:
        if self.phase(self.progress) < self.phase(progress):  # π ← β and Q^π ← Q^β
            for name, source in IMPROVED.items():
                self.online.parts[name].load_state_dict(self.online.parts[source].state_dict())
            self.target.update()
        super().after_update(step, progress)

    @shared_features()
    def loss(self, batch: Batch, progress: float) -> LossOutput:
        names = (*BEHAVIOR, *IMPROVED) if self.phase(progress) == IMPROVING else BEHAVIOR
        beta, v, q_b, *improved = self.online(batch.observations, *names)
        returns, known = batch.returns["discounted"], batch.known["discounted"]
        losses = {
            "beta": cross_entropy(beta, batch.targets),
            "v": known * (v[:, 0] - returns).square(),
            "q_b": known * (take(q_b, batch.actions) - returns).square(),
        }
        if self.steering:
            losses |= self.steering.losses(batch)
        metrics = self.unknown.shares(batch) | {
            "beta_miss": 1 - take(beta.softmax(-1), batch.labels)
        }
        if not improved:
            return summed(losses, scores=beta, metrics=metrics)

        (pi, q_pi), (ahead,) = improved, batch.ahead
        q = take(q_pi, batch.actions)
        later = expected(*self.target(ahead.observations, "pi", "q_pi"))
        errors = q - (ahead.rewards + ahead.discounts * later)
        losses["q_pi"], metrics["q"] = errors.square(), q
        if self.config.shrinkage:
            losses["shrinkage"] = self.config.shrinkage * spread(q_pi)
        if self.config.actor == "weighted":
            advantages = standardised(q - expected(pi, q_pi))
            losses["pi"] = advantage_weighted(pi, batch.actions, advantages)
        else:
            target_beta, target_v, target_q = self.target(batch.observations, "beta", "v", "q_pi")
            advantages = take(target_q, batch.actions) - target_v[:, 0]
            losses["pi"] = policy_gradient(pi, target_beta, batch.labels, advantages)
            ratios = truncated_ratio(pi, target_beta, batch.labels)
            metrics |= {"ratio": ratios, "ratio_times_q": ratios * q}
        losses["imitation"] = self.config.imitation * cross_entropy(pi, batch.targets)
        return summed(losses, priorities=errors.abs(), scores=beta, metrics=metrics)

    @property
    def _improved(self) -> bool:
        """Until the warm-up ends, π and Q^π are untrained, and β and Q^β play in their place."""
        return self.phase(self.progress) == IMPROVING

    def action_values(self, observations: Tensor) -> Tensor:
        return self.online(observations, "q_pi" if self._improved else "q_b")[0]

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "pi" if improved else "beta")[0]

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "q_pi" if improved else "q_b")[0]

    def players(self) -> Mapping[str, Player]:
        players = {
            "pi": self.sampling(partial(self.logits, self._improved)),
            "beta": self.sampling(partial(self.logits, False)),
            "q_b": self.greedy(partial(self.q, False)),
            "q_pi": self.greedy(partial(self.q, self._improved)),
        }
        return self.with_steering(players)

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        beta, v, q_b = self.online(observations, *BEHAVIOR)
        values = {"v": Value(v[:, 0]), "q_b": Value(expected(beta, q_b))}
        if self._improved:
            values["q_pi"] = Value(expected(*self.online(observations, *IMPROVED)))
        return values

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.online.parts[name]) for name in ("beta", "pi")]
