"""Views of the screen that are centred on the avatar, the sprite that the joystick moves.

What a clone learns of a ghost on its left then holds all over the maze.
"""

import torch
from torch import Tensor, nn

from lfd.episode import SCREEN_SHAPE
from lfd.nets.targets import Frozen, constant

SIDE = SCREEN_SHAPE[0]
CELL = 4
"""The side of a cell of the locator's map, in pixels."""
TARGET_SIGMA = 2.5
VIEW_SIDE = 24
VIEWS = ((12, 1), (24, 1), (72, 3))
"""For each view, its reach in screen pixels and the power by which its pixels grow outwards."""


class Locator(nn.Module):
    """Patches [B, channels, 21, 21] -> the logits [B, 21, 21] of the avatar's cell."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
            *(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
            nn.Conv2d(16, 1, 3, padding=1),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.usual = nn.Parameter(torch.zeros(SIDE // CELL, SIDE // CELL))
        """Learnt prior over positions. It separates the avatar from the icons of spare lives."""
        self.centres = constant(torch.arange(CELL / 2, SIDE, CELL))

    def forward(self, patches: Tensor) -> Tensor:
        return self.layers(patches)[:, 0].float() + 3 * self.usual

    def loss(self, patches: Tensor, positions: Tensor) -> Tensor:
        """Cross-entropy with a Gaussian around each position [B, 2]."""
        lines = (-0.5 * ((self.centres - positions[..., None]) / TARGET_SIGMA) ** 2).softmax(-1)
        targets = lines[:, 0, :, None] * lines[:, 1, None]
        return nn.functional.cross_entropy(self(patches).flatten(1), targets.flatten(1))

    def positions(self, patches: Tensor) -> Tensor:
        """[B, 2]: pixels down and across. The mean near the peak is finer than a cell."""
        logits, cells = self(patches), torch.arange(SIDE // CELL, device=patches.device)
        peak = logits.flatten(1).argmax(1)[:, None]
        rows, columns = ((cells - at).abs() <= 2 for at in (peak // len(cells), peak % len(cells)))
        near = logits.masked_fill(~(rows[:, :, None] & columns[:, None]), -1e4)
        probabilities = near.flatten(1).softmax(1).view_as(logits)
        return (torch.stack([probabilities.sum(2), probabilities.sum(1)], 1) * self.centres).sum(-1)


class Fovea(nn.Module):
    """Its locator is trained before the agent, and then frozen."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.locator = Frozen(Locator(channels))
        self.lenses = constant(torch.stack([_lens(*view) for view in VIEWS], dim=1))
        """[position, view, the view's pixel, the frame's pixel], along either axis."""

    def forward(self, frames: Tensor, patches: Tensor) -> Tensor:
        """float [B, planes, 84, 84], and the locator's input -> [B, views, 24, planes, 24]."""
        positions = self.locator.network.positions(patches)  # type: ignore[operator]
        if self.training:  # jitter, since the locator can be a pixel off
            positions = positions + 2 * torch.rand_like(positions) - 1
        down, across = self.lenses.to(frames.dtype)[positions.long().clamp(0, SIDE - 1)].unbind(1)
        narrow = frames.flatten(1, 2) @ across.flatten(1, 2).mT
        narrow = narrow.unflatten(1, (-1, SIDE)).unflatten(3, (len(VIEWS), VIEW_SIDE))
        return (down @ narrow.transpose(1, 3).flatten(3)).unflatten(3, (-1, VIEW_SIDE))


def _lens(reach: int, power: int) -> Tensor:
    """Averages each of a view's pixels from those that it covers. Beyond the screen is black."""
    steps = torch.linspace(-1, 1, VIEW_SIDE + 1)
    edges = steps * VIEW_SIDE / 2 + steps.sign() * steps.abs() ** power * (reach - VIEW_SIDE / 2)
    pixels = torch.arange(SIDE)
    offsets = pixels - pixels[:, None, None]
    starts, ends = edges[:-1, None], edges[1:, None]
    overlaps = (ends.minimum(offsets + 1) - starts.maximum(offsets)).clamp(min=0)
    # A little less than the mean's divisor, or a far ball would fade to nothing.
    return overlaps / (ends - starts) ** 0.75
