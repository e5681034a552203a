"""Turn a critic's small, noisy advantages into a player that is better than the clone.

The player adds the advantages, in units of their usual size, to the logits of a clone. That is the
best policy near the clone under a KL penalty (Peng et al. 2019).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, RecipeConfig
from lfd.batch import Batch
from lfd.common.settings import NonNegative
from lfd.losses.policy import cross_entropy
from lfd.nets.encoders import Encoder


@dataclass(frozen=True)
class SteeringConfig(RecipeConfig):
    steering: bool = True
    """Train a clone too, and let the default player steer it by the agent's values."""
    frozen_clone: bool = True
    """Under --init, steer that run's clone as it is, not one that trains further."""
    shrinkage: NonNegative = 0.02
    """The weight of the squared advantages, which keeps those of untried actions near 0."""


class Steering(nn.Module):
    """The clone has a network of its own, since unlike a critic it must not see the avatar move."""

    frequencies: Tensor
    gain: Tensor
    """1 over the usual size of an advantage; 0 until `calibrate`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.encoder = agent.make_encoder()
        self.head = nn.Linear(self.encoder.features, agent.stats.num_actions)
        self.frozen = False
        frequencies = torch.tensor(agent.stats.action_frequencies)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.register_buffer("gain", torch.zeros(()))

    def beta(self, observations: Tensor, past_actions: Tensor | None = None) -> Tensor:
        """The clone's logits."""
        return self.head(self.encoder(observations))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.frozen:
            return {}
        return {"clone": cross_entropy(self.beta(batch.observations), batch.targets)}

    def forward(self, observations: Tensor, q: Tensor, strength: float) -> Tensor:
        """The steered logits [B, A], from action values or advantages [B, A]."""
        return self.beta(observations) + strength * self.gain * self._centred(q)

    def calibrate(self, qs: Iterable[Tensor]) -> dict[str, float]:
        """From action values [B, A] in states of the training episodes."""
        size = float((self._centred(torch.cat([*qs])).square() @ self.frequencies).mean().sqrt())
        self.gain.fill_(1 / size if size > 1e-6 else 0)
        return {"advantage_size": size}

    def clone_parts(self) -> tuple[Encoder, nn.Linear]:
        return self.encoder, self.head

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.frozen)

    def set_extra_state(self, state: Tensor) -> None:
        self.frozen = bool(state)

    def _centred(self, q: Tensor) -> Tensor:
        return q - (q * self.frequencies).sum(-1, keepdim=True)
