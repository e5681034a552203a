"""Planes that tell a convolution where it is (CoordConv, Liu et al. 2018), and a side branch for
facts that are not images: here the console's RAM, so the recordings must replay.

Claim: each helps a clone that reads global maxima, and so is blind to position, to predict held-out
actions. What is learnt from RAM is no result from images, and stands apart.
"""

from pathlib import Path
from typing import Any

import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lfd.data import Transitions, serial_means

FEATURES, BATCH = 64, 32


def with_planes(maps: Tensor) -> Tensor:
    """[B, C, H, W] -> [B, C + 2, H, W]: one plane runs from −1 to 1 downwards, and one across."""
    planes = torch.meshgrid([torch.linspace(-1, 1, n) for n in maps.shape[2:]], indexing="ij")
    return torch.cat([maps, torch.stack(planes).expand(len(maps), -1, -1, -1)], 1)


class Join(nn.Module):
    """ReLU(W·[φ, ψ(side)]), where each side input counts as a share of its `most`."""

    def __init__(self, features: int, most: Tensor, branch: int, outputs: int) -> None:
        super().__init__()
        self.most = most.clamp(min=1)
        self.branch, self.joint = (
            nn.Linear(len(most), branch),
            nn.Linear(features + branch, outputs),
        )

    def forward(self, features: Tensor, side: Tensor) -> Tensor:
        return self.joint(torch.cat([features, self.branch(side / self.most).relu()], -1)).relu()


class Clone(nn.Module):
    def __init__(self, num_actions: int, most: Tensor, planes: bool, side: bool) -> None:
        super().__init__()
        self.planes, self.side = planes, side
        self.stem = nn.Sequential(nn.Conv2d(2, 16, 4, stride=4), nn.BatchNorm2d(16), nn.ReLU())
        self.body = nn.Sequential(
            *(nn.Conv2d(16 + 2 * planes, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
            nn.Conv2d(32, FEATURES, 1),
        )
        self.join, self.head = Join(FEATURES, most, 32, 128), nn.Linear(128, num_actions)

    def forward(self, images: Tensor, ram: Tensor) -> Tensor:
        maps = self.stem(images / 255)
        features = self.body(with_planes(maps) if self.planes else maps).flatten(2).max(2).values
        return self.head(self.join(features, ram * self.side))


def read(dataset: Path, split: str) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs of images, the RAM at the second, and the actions."""
    pairs = Transitions(dataset, split, n_step=0, history=2).in_order()
    ram = Transitions(dataset, split, n_step=0, history=1, observation="ram").in_order()
    return pairs.observations, ram.observations[:, 0], pairs.actions


def main(dataset: tyro.conf.Positional[Path], steps: int = 3000, seed: int = 0) -> dict[str, Any]:
    """Train three clones on the same batches, and compare them on held-out actions.

    Args:
        dataset: The dataset's folder.
        steps: Gradient steps for each clone.
        seed: Of the weights and the draws.
    """
    torch.manual_seed(seed)
    images, ram, actions = read(dataset, "train")
    held_images, held_ram, held_actions = read(dataset, "validation")
    num_actions = len(Transitions(dataset).actions)
    draws, losses = torch.randint(len(actions), (steps, BATCH)), {}
    for name, planes, side in ("plain", False, False), ("planes", True, False), ("RAM", True, True):
        clone = Clone(num_actions, ram.amax(0), planes, side)
        optimizer = torch.optim.Adam(clone.parameters(), 2e-3, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for batch in draws:
            loss = cross_entropy(clone(images[batch], ram[batch]), actions[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        clone.eval().requires_grad_(False)
        logits = torch.cat([*map(clone, held_images.split(256), held_ram.split(256))])
        losses[name] = cross_entropy(logits, held_actions, reduction="none")

    figures = serial_means(losses, ("planes", "plain"), ("RAM", "planes"))
    print(f"Cross-entropy of {len(held_actions):,} held-out actions. The RAM clone has planes too")
    print(figures)
    return figures


if __name__ == "__main__":
    tyro.cli(main)
