"""Rerouted behaviour improvement (Sarafian, Tamar and Kraus 2020)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, DropoutConfig, LossOutput, Players, Value, Values, summed
from lfd.batch import Batch, DataStats
from lfd.common.settings import Range, Share
from lfd.losses import cross_entropy, expected, take
from lfd.nets import Dueling, last_layer, trunk_and_heads

FEATURES = 1024


@dataclass(frozen=True)
class RbiConfig(DropoutConfig):
    """Learn the demonstrators' β and Q^β, and play a policy that shifts β towards higher Q."""

    c_min: Share = 0.1
    """Each action keeps at least this multiple of its probability under the clone."""
    c_max: Annotated[float, Range(1)] = 4.0
    """Each action gets at most this multiple of its probability under the clone."""
    sharpen: Literal["before", "after"] = "after"
    """Whether the temperature and other play settings apply before or after the rerouting. Before,
    they leave a sharp clone's better actions too little probability to multiply."""
    shared_trunk: bool = True
    """Make the clone and its Q heads on one encoder. It is twice as fast."""


def reroute(beta: Tensor, q: Tensor, c_min: float, c_max: float) -> Tensor:
    """The policy of highest mean Q between c_min · β and c_max · β. All are [B, A]."""
    room, indices = (c_max - c_min) * beta, torch.arange(q.shape[-1], device=q.device)
    own, others = q[:, :, None], q[:, None]
    served_first = (others > own) | ((others == own) & (indices < indices[:, None]))
    left = 1 - c_min - (served_first * room[:, None]).sum(-1)
    return c_min * beta + left.clamp(min=0).minimum(room)


class Rbi(Agent):
    Config = RbiConfig
    config: RbiConfig
    paper: ClassVar = {
        "shared_trunk": False,
        "c_min": 0.5,
        "c_max": 1.5,
        "input_dropout": 0.25,
        "dropout": 0.5,
        "sharpen": "before",
    }

    def __init__(self, config: RbiConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder = partial(self.make_encoder, FEATURES, config.input_dropout, config.dropout)
        self.trunk, head = trunk_and_heads(encoder, config.shared_trunk)
        self.beta, self.q_b = head(stats.num_actions), head(stats.num_actions, Dueling)

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """β's logits, and Q^β."""
        inputs = self.trunk(observations)
        return self.beta(inputs), self.q_b(inputs)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        beta, q_b = self.heads(batch.observations)
        q = take(q_b, batch.actions)
        losses = {
            "beta": cross_entropy(beta, batch.targets),
            "q_b": batch.known["discounted"] * (q - batch.returns["discounted"]).square(),
        }
        return summed(
            losses, scores=beta, metrics=self._unknown_returns(batch, "discounted") | {"q": q}
        )

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.beta(self.trunk(observations))

    def q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.q_b(self.trunk(observations))

    def rerouted(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """The probabilities of the player `reroute`."""
        state, bounds = (observations, past_actions), (self.config.c_min, self.config.c_max)
        beta, q = self.heads(observations)
        if self.config.sharpen == "before":
            return reroute(self.sampling(lambda *_: beta)(*state), q, *bounds)
        return self.sampling(lambda *_: reroute(beta.softmax(-1), q, *bounds).log())(*state)

    def players(self) -> Players:
        return {
            "reroute": self.sampling(self.logits).through(self.rerouted),
            "beta": self.sampling(self.logits),
            "q_b": self.greedy(self.q),
        }

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        return {"q_b": Value(expected(*self.heads(observations)))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.beta)]
