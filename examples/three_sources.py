"""A discriminator that names a step's origin among three: a person, an agent, or random play.

It is the classifier of GAIL (Ho and Ermon 2016) with a third class, as in multinomial density-ratio
estimation (Srivastava et al. 2023). Any difference of two logits estimates a log density ratio.

Claim: the ratio of human to random play ranks unseen steps: the person's, the clone's, then random.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, one_hot

import lfd
from lfd.data import serial_means

Split = Literal["train", "validation"]
SOURCES = HUMAN, AGENT, RANDOM = range(3)
NAMES = "human", "clone", "random"
HIDDEN, EACH, PENALTY, LENGTH = 128, 64, 10, 4
"""EACH steps of every source make a batch. An input's two parts are each LENGTH long."""


def reward(logits: Tensor, other: int) -> Tensor:
    """ln p(s, a | human) − ln p(s, a | other): [B, 3] -> [B]."""
    return logits[:, HUMAN] - logits[:, other]


def loss(logits: Tensor) -> Tensor:
    """Of equal thirds, in the order of SOURCES: [3n, 3] -> [3n]."""
    sources = torch.tensor(SOURCES).repeat_interleave(len(logits) // 3)
    return cross_entropy(logits, sources, reduction="none")


def inputs(clone: lfd.TrainedPolicy, observations: Any, actions: Tensor) -> Tensor:
    features = clone.features(observations)
    states = layer_norm(features, features.shape[1:]) / features.shape[1] ** 0.5
    return LENGTH * torch.cat([states, one_hot(actions, len(clone.actions))], dim=1)


def recorded(clone: lfd.TrainedPolicy, dataset: Path, split: Split, steps: int) -> Tensor:
    data = clone.make_data(dataset, split)
    places = np.linspace(0, len(data) - 1, min(steps, len(data))).astype(int)
    batches = (data.gather(some, lfd.Needs()) for some in np.array_split(places, 1 + steps // 256))
    return torch.cat([inputs(clone, batch.observations, batch.actions) for batch in batches])


def played(
    clone: lfd.TrainedPolicy, env: lfd.HybridEnv, choose: Callable[[np.ndarray], int], frames: int
) -> Tensor:
    steps: list[Tensor] = []
    over, end = True, env.online_frames + frames
    while not steps or env.online_frames < end:
        if over:
            observation, _ = env.reset()
            clone.reset(int(env.np_random.integers(2**32)))
        action = choose(observation)
        steps.append(inputs(clone, observation, torch.tensor([action])))
        observation, _, terminated, truncated, _ = env.step(action)
        over = terminated or truncated
    return torch.cat(steps)


def fit(sources: list[Tensor], steps: int) -> nn.Module:
    judge = nn.Sequential(nn.Linear(sources[0].shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 3))
    optimizer = torch.optim.AdamW(judge.parameters(), 1e-3, fused=True)
    for _ in range(steps):
        thirds = [source[torch.randint(len(source), (EACH,))] for source in sources]
        total = loss(judge(torch.cat(thirds))).mean()
        for other in (AGENT, RANDOM):  # the gradient penalty of Gulrajani et al. 2017
            blends = thirds[HUMAN].lerp(thirds[other], torch.rand(EACH, 1)).requires_grad_()
            ratios = reward(judge(blends), other).sum()
            (slopes,) = torch.autograd.grad(ratios, blends, create_graph=True)
            total += PENALTY * (slopes.norm(dim=-1) - 1).square().mean() / 2
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    return judge.requires_grad_(False)


def main(
    run: tyro.conf.Positional[Path],
    dataset: tyro.conf.Positional[Path],
    frames: int = 60_000,
    steps: int = 3000,
    seed: int = 0,
) -> dict[str, Any]:
    """Learn to tell the three apart, and judge other games of each.

    Args:
        run: A clone's folder.
        dataset: The recordings that it was trained on.
        frames: To play: a quarter each for the clone and for random play, to learn and to judge.
        steps: The discriminator's gradient steps.
        seed: Of the discriminator and the games.
    """
    torch.manual_seed(seed)
    clone = lfd.load(run)
    env = clone.make_env()
    env.reset(seed=seed)
    players = clone, lambda observation: int(env.np_random.integers(len(clone.actions)))

    def gather(split: Split) -> list[Tensor]:
        games = [played(clone, env, player, frames // 4) for player in players]
        return [recorded(clone, dataset, split, len(games[0])), *games]

    judge = fit(gather("train"), steps)
    unseen = zip(NAMES, gather("validation"), strict=True)
    ratios = serial_means({name: reward(judge(source), RANDOM) for name, source in unseen})
    print(f"{env.online_frames:,} frames were played. ln(human / random) of an unseen step:")
    print(ratios)
    return {"online_frames": env.online_frames, "ratios": ratios}


if __name__ == "__main__":
    tyro.cli(main)
