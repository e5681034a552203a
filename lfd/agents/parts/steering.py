"""Turn a critic's small, noisy advantages into a player that is better than the clone.

A policy that clones the better actions more differs little from the clone. So that difference, the
tilt, is learnt as a head of its own, and the player adds a multiple of it to the clone's logits.
Held-out episodes set the multiple, which is 0 where the tilt foretells nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, AgentConfig
from lfd.batch import Batch
from lfd.losses.actor import advantage_weighted, standardised
from lfd.losses.policy import cross_entropy
from lfd.losses.value import expected, take
from lfd.nets.encoders import Encoder
from lfd.settings import check_range

STANDARD_ERRORS = 2
"""The correlation counts only as far as it exceeds this many of its standard errors."""
GAIN, MOST_SHIFT = 16.0, 4.0
"""A typical logit moves by GAIN times that excess, and by MOST_SHIFT at most."""


@dataclass(frozen=True)
class SteeringConfig(AgentConfig):
    steering: bool = False
    """Learn which actions do better than expected, and make the default player favour them."""
    steering_strength: float | None = None
    """How far that player departs from the clone. By default, held-out episodes decide."""
    frozen_clone: bool = True
    """Under --init, steer from that run's clone as it is, not from one that trains further."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "steering_strength", 0)


class InitialClone(nn.Module):
    """The policy that --init gave. No loss runs it, and without --init its head stays 0."""

    def __init__(self, encoder: Encoder, actions: int) -> None:
        super().__init__()
        self.encoder, self.head, self.given = encoder, _zeros(encoder.features, actions), False
        self.head.register_load_state_dict_post_hook(self._loaded)

    def _loaded(self, head: nn.Linear, _: object) -> None:
        self.given = bool(head.weight.any())

    def forward(self, observations: Tensor) -> Tensor:
        return self.head(self.encoder(observations))


class Steering(nn.Module):
    strength: Tensor

    def __init__(self, agent: Agent, config: SteeringConfig, features: int) -> None:
        super().__init__()
        actions, self.config = agent.stats.num_actions, config
        self.behavior = nn.Linear(features, actions)
        """The chances of what was really done, with no label rule and no class weights."""
        self.tilt = _zeros(features, actions)
        self.clone = InitialClone(agent.make_encoder(), actions) if config.frozen_clone else None
        self.register_buffer("strength", torch.zeros(()))

    def losses(self, features: Tensor, actions: Tensor, advantages: Tensor) -> dict[str, Tensor]:
        """`advantages` [B] are those of `actions`, and 0 where they are unknown."""
        behavior = self.behavior(features)
        tilted = behavior.detach() + self.tilt(features)
        return {
            "behavior": cross_entropy(behavior, actions),
            "tilt": advantage_weighted(tilted, actions, standardised(advantages)),
        }

    def forward(self, observations: Tensor, features: Tensor, beta: Tensor) -> Tensor:
        """The steered logits [B, A], from the frozen clone's or else from the agent's `beta`."""
        if self.clone and self.clone.given:
            beta = self.clone(observations)
        return beta + self.playing_strength * self.tilt(features)

    @property
    def playing_strength(self) -> Tensor | float:
        asked = self.config.steering_strength
        return self.strength if asked is None else asked

    def policy_heads(self) -> list[nn.Linear]:
        return [self.behavior, self.clone.head] if self.clone else [self.behavior]

    @torch.no_grad()
    def calibrate(self, held_out: Iterable[tuple[Tensor, Batch, Tensor]]) -> dict[str, float]:
        """Set the strength from stretches of held-out play, each with its features and its V."""
        stretches = []
        for features, batch, v in held_out:
            tilt = self.tilt(features)
            foretold = take(tilt, batch.actions) - expected(self.behavior(features), tilt)
            surprises = batch.known["discounted"] * (batch.returns["discounted"] - v)
            stretches.append(torch.stack([foretold, surprises]))
        correlation, error = clustered_correlation(stretches)
        shift = min(MOST_SHIFT, GAIN * max(0.0, correlation - STANDARD_ERRORS * error))
        size = torch.cat(stretches, dim=1)[0].square().mean().sqrt()
        self.strength.fill_(shift / size if shift else 0)
        return {"advantage_correlation": correlation, "steering": float(self.playing_strength)}


def _zeros(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


def clustered_correlation(stretches: list[Tensor]) -> tuple[float, float]:
    """Pearson's r of the two rows of stretches [2, n], and its standard error.

    Neighbouring steps share their returns, so only whole stretches count as independent (Liang and
    Zeger 1986). Too few of them prove nothing.
    """
    joined = torch.cat(stretches, dim=1)
    scores = (joined - joined.mean(1, keepdim=True)) / joined.std(1, correction=0, keepdim=True)
    products = scores.prod(0).nan_to_num(0, 0, 0)
    gaps = (products - products.mean()).split([stretch.shape[1] for stretch in stretches])
    error = torch.stack([gap.sum() for gap in gaps]).norm() / len(products)
    return float(products.mean()), float(error) if len(stretches) >= 8 else 1.0
