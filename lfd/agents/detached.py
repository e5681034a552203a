"""Learn the demonstrators' policy and values, then improve on them by actor and critic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value
from lfd.agents.parts.bootstrap import backup
from lfd.agents.parts.common import (
    NO_DROPOUT,
    ORIGINAL_DEFAULTS,
    PLAYING_DEFAULTS,
    DropoutConfig,
    UnknownReturns,
    summed,
)
from lfd.agents.parts.improving import ActorConfig, Improving, actor_metrics, beta_metrics
from lfd.batch import Batch, DataStats
from lfd.losses.policy import cross_entropy
from lfd.losses.value import expected, take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import network
from lfd.nets.targets import Target

BEHAVIOR = ("beta", "v", "q_b")
IMPROVED = {"pi": "beta", "q_pi": "q_b"}
"""Each with the network that it starts from."""


@dataclass(frozen=True)
class DetachedConfig(ActorConfig, DropoutConfig):
    """Five networks: the demonstrators' β, V^β and Q^β, and an improved π with its Q^π."""

    shared_trunk: bool = False
    """Make them heads on one encoder, which only β, V^β and Q^β train. It is much faster."""


class Networks(nn.Module):
    def __init__(self, encoder: Callable[[], Encoder], actions: int, shared: bool) -> None:
        super().__init__()
        trunk = encoder() if shared else None
        self.trunk = trunk or nn.Identity()
        self.parts = nn.ModuleDict()
        for name in (*BEHAVIOR, *IMPROVED):
            size = 1 if name == "v" else actions
            self.parts[name] = (
                nn.Linear(trunk.features, size) if trunk else network(encoder(), size)
            )

    def forward(self, observations: Tensor, *names: str) -> list[Tensor]:
        """The outputs of these networks; no other one runs."""
        inputs = self.trunk(observations)
        return [self.parts[name](inputs.detach() if name in IMPROVED else inputs) for name in names]


class Detached(Improving):
    Config = DetachedConfig
    config: DetachedConfig
    defaults: ClassVar = ORIGINAL_DEFAULTS | PLAYING_DEFAULTS | NO_DROPOUT

    def __init__(self, config: DetachedConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = Networks(
            lambda: config.encoder_of(self), stats.num_actions, config.shared_trunk
        )
        self.target = Target(self.online)
        self.unknown = UnknownReturns(stats, "discounted")

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        names = (*BEHAVIOR, *IMPROVED) if self.improves(progress) else BEHAVIOR
        beta, v, q_b, *improved = self.online(batch.observations, *names)
        returns, known = batch.returns["discounted"], batch.known["discounted"]
        losses = {
            "beta": cross_entropy(beta, batch.labels),
            "v": known * (v[:, 0] - returns).square(),
            "q_b": known * (take(q_b, batch.actions) - returns).square(),
        }
        metrics = self.unknown.shares(batch) | beta_metrics(losses["beta"])
        if not improved:
            return summed(losses, scores=beta, metrics=metrics)

        (pi, q_pi), (ahead,) = improved, batch.ahead
        q = take(q_pi, batch.actions)
        errors = q - backup(ahead, expected(*self.target(ahead.observations, "pi", "q_pi")))
        slow_beta, slow_v, slow_q = self.target(batch.observations, "beta", "v", "q_pi")
        advantages = take(slow_q, batch.actions) - slow_v[:, 0]
        losses["q_pi"] = errors.square()
        losses |= self.config.actor_losses(pi, slow_beta, batch.labels, advantages)
        metrics |= actor_metrics(pi, slow_beta, batch.labels, q)
        return summed(losses, priorities=errors.abs(), scores=beta, metrics=metrics)

    def copy_behavior(self) -> None:
        for name, source in IMPROVED.items():
            self.online.parts[name].load_state_dict(self.online.parts[source].state_dict())

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "pi" if improved else "beta")[0]

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations, "q_pi" if improved else "q_b")[0]

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        (v,) = self.online(observations, "v")
        return {"v": Value(v[:, 0]), **super().values(observations, past_actions)}
