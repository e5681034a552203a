"""Explore from the saved states that are the most novel (Go-Explore, Ecoffet et al. 2021).

Novelty is 1/√N for a coarse image's count N (Bellemare et al. 2016), or the error of a network
that learns to imitate a frozen random one (Burda et al. 2019). Exploring is by random actions, from
where a training recording is cut off.

Claim: with the same frames, either finds more different coarse images than choosing alike among
the saved states does. It restores states at will, so nothing here is a policy's score.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

import lfd
from lfd.data import serial_means

BURST_STEPS, HOLD_STEPS = 32, 4
"""The length of one exploration, and how long it holds each action."""
HIDDEN = 64


def count_bonus(visits: Tensor) -> Tensor:
    """The present visit counts among them."""
    return visits.rsqrt()


def distillation_bonus(errors: Tensor, so_far: Tensor) -> Tensor:
    """Over the deviation of the errors so far, not over their variance."""
    return errors / so_far.std(correction=0).clamp(min=1e-8)


def coarse(observation: np.ndarray) -> Tensor:
    """The newest image at 12x12, flat."""
    return avg_pool2d(torch.tensor(observation[-1:]).float(), 7).flatten()


class Distillation(nn.Module):
    def __init__(self, origin: Tensor) -> None:
        super().__init__()
        self.origin = origin
        self.frozen, self.predictor = (
            nn.Sequential(nn.Linear(len(origin), HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN))
            for _ in range(2)
        )
        self.optimizer = torch.optim.Adam(self.predictor.parameters(), 1e-3)

    def forward(self, images: Tensor) -> Tensor:
        x = (images - self.origin) / 16
        return (self.predictor(x) - self.frozen(x).detach()).square().sum(-1)

    def learn(self, images: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        (errors := self(images)).mean().backward()
        self.optimizer.step()
        return errors.detach()


def explore(env: lfd.HybridEnv, opening: dict[str, Any], way: str, frames: int, seed: int) -> int:
    """How many cells it finds: coarse images, in eight shades."""
    torch.manual_seed(seed)
    observation, _ = env.reset(seed=seed, options=opening)
    first, began = coarse(observation), env.online_frames
    archive = {(first // 32).numpy().tobytes(): (env.save(), first)}
    visits, distillation, errors = Counter(archive.keys()), Distillation(first), torch.ones(1)
    while env.online_frames - began < frames:
        states, images = zip(*archive.values(), strict=True)
        if way == "counts":
            weights = count_bonus(torch.tensor([float(visits[cell]) for cell in archive]))
        elif way == "distillation":
            weights = distillation_bonus(distillation(torch.stack(images)).detach(), errors)
        else:
            weights = torch.ones(len(archive))
        env.reset(options={"state": states[int(weights.multinomial(1))]})

        seen: list[Tensor] = []
        actions = torch.randint(len(env.get_action_meanings()), (BURST_STEPS // HOLD_STEPS,))
        for action in actions.repeat_interleave(HOLD_STEPS).tolist():
            observation, _, terminated, truncated, _ = env.step(action)
            seen.append(image := coarse(observation))
            if terminated or truncated:
                break
            visits[cell := (image // 32).numpy().tobytes()] += 1
            if cell not in archive:
                archive[cell] = env.save(), image
        errors = torch.cat([errors, distillation.learn(torch.stack(seen))])
    return len(archive)


def main(
    dataset: tyro.conf.Positional[Path], frames: int = 20_000, repeats: int = 6, seed: int = 0
) -> dict[str, Any]:
    """Explore in three ways from the middle of a training recording.

    Args:
        dataset: The dataset's folder.
        frames: For each exploration.
        repeats: Explorations of each way.
        seed: Of the first; the others follow.
    """
    env = lfd.HybridEnv(dataset, split="train", history=1)
    opening = {"demonstration": env.demonstrations[0], "prefix_fraction": (0.5, 0.5)}
    cells = {
        way: [explore(env, opening, way, frames, seed + n) for n in range(repeats)]
        for way in ("uniform", "counts", "distillation")
    }
    figures = serial_means(cells, ("counts", "uniform"), ("distillation", "uniform"))
    print(f"Cells found in {frames:,} frames; {env.online_frames:,} were played in all")
    print(figures)
    return {"cells": figures, "online_frames": env.online_frames}


if __name__ == "__main__":
    tyro.cli(main)
