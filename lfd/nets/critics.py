"""The networks that judge PPO's play, and take no part in it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, one_hot

from lfd.episode import RAM_BYTES
from lfd.nets.encoders import Encoder

HIDDEN = 256


class RamCritic(nn.Module):
    """(uint8 [B, 128], features [B, F]) -> V [B]. A byte may be a number or eight flags, so it
    enters as both. `scale` is the size that the returns are expected to have."""

    def __init__(self, features: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.layers = nn.Sequential(
            *(nn.Linear(9 * RAM_BYTES + features, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU()),
            *(nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)),
        )

    def forward(self, ram: Tensor, features: Tensor) -> Tensor:
        bits = (ram[..., None] >> torch.arange(8, dtype=torch.uint8, device=ram.device)) & 1
        inputs = torch.cat([ram / 128 - 1, bits.flatten(1) / 2 - 0.25, features], dim=1)
        return self.scale * self.layers(inputs)[:, 0]


DISCRIMINATOR_HIDDEN = 128
LENGTH = 4
"""Of the state's and of the action's part of an input. The penalty holds f's slope at 1, so this
is about as far as either can move f."""


class Discriminator(nn.Module):
    """f(s, a) on a clone's features. Only cloning trains those, so they hold what decides the
    keys, and f cannot tune them to whatever gives the agent away, such as the score's digits."""

    def __init__(self, encoder: Encoder, actions: int) -> None:
        super().__init__()
        self.encoder, self.actions = encoder, actions
        self.cloning_head = nn.Linear(encoder.features, actions)
        self.head = nn.Sequential(
            nn.Linear(encoder.features + actions, DISCRIMINATOR_HIDDEN),
            nn.ReLU(),
            nn.Linear(DISCRIMINATOR_HIDDEN, 1),
        )

    def inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        """[B, features + A], without gradient."""
        states = layer_norm(features.detach(), features.shape[1:]) / features.shape[1] ** 0.5
        return LENGTH * torch.cat([states, one_hot(actions, self.actions)], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(inputs)[:, 0]
