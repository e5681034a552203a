"""A clone that reads a graph of objects (interaction networks, Battaglia et al. 2016).

The nodes are lfd's sprites, with the avatar marked, and the policy reads their maximum.

Claim: from few recordings it learns more than a convolutional clone does from the same batches.
A second baseline has the objects without their edges.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import lfd
from lfd.data import Transitions, serial_means

NODES, HIDDEN, BATCH = 16, 64, 32
RADIUS, SHADES = 64.0, 4
"""An edge's greatest length, in pixels; and the numbers that are learnt for each colour."""
CENTRE = torch.tensor([80.0, 105, 0, 0, 0, 0, 0])
UNITS = torch.tensor([20.0, 20, 16, 16, 4, 4, 1])


def objects(observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sprites [B, 1, 64, 10] -> nodes [B, NODES, 7], their colours, and which of them are real.

    A node is its centre, size and move in pixels, each across and down, and 1 for the avatar.
    """
    kind, colour, left, right, top, bottom, _, *move, _ = observations[:, -1, :NODES].unbind(-1)
    low, high = torch.stack([left, top], -1).float(), torch.stack([right, bottom], -1).float()
    avatar = torch.eye(NODES, 1).expand(len(kind), -1, -1)
    nodes = torch.cat([(low + high) / 2, high - low, torch.stack(move, -1) / 2 - 64, avatar], -1)
    return nodes, colour.long(), kind > 0


def edges(places: Tensor, real: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Receivers and senders, numbered among the real nodes, from [B, N, D] and bool [B, N]."""
    near = (torch.cdist(places, places) <= radius) & real[:, None] & real[:, :, None]
    graph, receiver, sender = (near & ~torch.eye(real.shape[1], dtype=torch.bool)).nonzero().T
    numbers = real.flatten().cumsum(0).view_as(real) - 1
    return numbers[graph, receiver], numbers[graph, sender]


def mean_message(
    h: Tensor, receivers: Tensor, senders: Tensor, message: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """For each node the mean of message(hᵢ, hⱼ) over its neighbours j, or 0 if it has none."""
    messages = message(h.index_select(0, receivers), h.index_select(0, senders))
    sums = torch.zeros(len(h), messages.shape[1]).index_add(0, receivers, messages)
    return sums / receivers.bincount(minlength=len(h)).clamp(min=1)[:, None]


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs))


class GraphPolicy(nn.Module):
    def __init__(self, num_actions: int, radius: float) -> None:
        super().__init__()
        self.radius, self.colours, width = radius, nn.Embedding(128, SHADES), len(UNITS) + SHADES
        self.message, self.update = mlp(2 * width, HIDDEN), mlp(width + HIDDEN, HIDDEN)
        self.head = mlp(HIDDEN, num_actions)

    def forward(self, observations: Tensor) -> Tensor:
        nodes, colours, real = objects(observations)
        h = torch.cat([(nodes[real] - CENTRE) / UNITS, self.colours(colours[real])], -1)
        pairs = edges(nodes[..., :2], real, self.radius)
        heard = mean_message(h, *pairs, lambda i, j: self.message(torch.cat([i, j - i], -1)))
        slots = torch.zeros(*real.shape, HIDDEN)
        slots[real] = self.update(torch.cat([h, heard], -1))
        return self.head(slots.amax(1))


class PixelPolicy(nn.Module):
    """The network of Mnih et al. 2013, shown what differs from the median image."""

    def __init__(self, num_actions: int, images: Tensor) -> None:
        super().__init__()
        self.background = images[:: 1 + len(images) // 500, -1].float().median(0).values
        self.layers = nn.Sequential(
            *(nn.Conv2d(2, 16, 8, stride=4), nn.ReLU(), nn.Conv2d(16, 32, 4, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 9 * 9, 256), nn.ReLU(), nn.Linear(256, num_actions)),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers((observations - self.background) / 64)


def train(model: nn.Module, inputs: Tensor, actions: Tensor, draws: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(draws))
    for batch in draws:
        loss = cross_entropy(model(inputs[batch]), actions[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    model.requires_grad_(False)


def main(
    dataset: tyro.conf.Positional[Path],
    steps: int = 4000,
    episodes: int = 20,
    max_frames: int = 18_000,
    temperature: float = 0.5,
    seed: int = 0,
) -> dict[str, Any]:
    """Train three clones on the same batches, and compare them on held-out actions and in play.

    Args:
        dataset: The folder of a dataset with full screens.
        steps: Gradient steps for each clone.
        episodes: Games for each clone. FIRE is pressed for it at the start of a life.
        max_frames: The longest game.
        temperature: Of the players.
        seed: Of the weights, the draws and the games.
    """
    torch.manual_seed(seed)
    views: dict[str, Any] = {"sprites": {"observation": "sprites"}, "pixels": {"history": 2}}
    seen, unseen = (
        {by: Transitions(dataset, split, n_step=0, **views[by]).in_order() for by in views}
        for split in ("train", "validation")
    )
    num_actions, actions = len(Transitions(dataset).actions), seen["sprites"].actions

    def play(model: nn.Module, view: str) -> list[float]:
        def policy(observation: np.ndarray) -> Tensor:
            return (model(torch.tensor(observation)[None]) / temperature).softmax(-1)

        rules: dict[str, Any] = {"episodes": episodes, "max_frames": max_frames, "seed": seed}
        games = lfd.evaluate(policy, dataset=dataset, fire_on_reset=True, **views[view], **rules)
        return [game["score"] for game in games["episodes"]]

    draws, losses, scores = torch.randint(len(actions), (steps, BATCH)), {}, {}
    for name, model, view in (
        ("graph", GraphPolicy(num_actions, RADIUS), "sprites"),
        ("no edges", GraphPolicy(num_actions, -1), "sprites"),  # two sprites can share a centre
        ("pixels", PixelPolicy(num_actions, seen["pixels"].observations), "pixels"),
    ):
        train(model, seen[view].observations, actions, draws)
        logits = torch.cat([model(some) for some in unseen[view].observations.split(256)])
        losses[name] = cross_entropy(logits, unseen[view].actions, reduction="none")
        scores[name] = play(model, view)

    pairs = ("graph", "no edges"), ("graph", "pixels")
    figures = {"cross-entropy": serial_means(losses, *pairs), "score": serial_means(scores, *pairs)}
    print(f"Cross-entropy of {len(logits):,} held-out actions", figures["cross-entropy"], sep="\n")
    print(f"Score in {episodes} games from no-op starts", figures["score"], sep="\n")
    return figures


if __name__ == "__main__":
    tyro.cli(main)
