"""REINFORCE over a small latent (natural evolution strategies, Wierstra et al. 2014).

The clone is frozen. The latent z is a bias for each action and a log temperature, and a Gaussian
over z moves towards the draws that scored above their batch's mean. Each number costs a game.

Claim: the Gaussian's mean scores more than z = 0, which is the clone.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from scipy.stats import rankdata
from torch import Tensor

import lfd


def gradients(
    mean: np.ndarray, deviation: np.ndarray, draws: np.ndarray, returns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the expected return, by μ and by ln σ. Shapes: [Z], [Z], [K, Z], [K] -> [Z] twice."""
    advantages, noise = (returns - returns.mean())[:, None], (draws - mean) / deviation
    return (advantages * noise / deviation).mean(0), (advantages * (noise**2 - 1)).mean(0)


def natural_step(
    mean: np.ndarray, deviation: np.ndarray, draws: np.ndarray, returns: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """The next μ and σ. The Fisher information is 1 / σ² for μ, and 2 for ln σ."""
    by_mean, by_log_deviation = gradients(mean, deviation, draws, returns)
    return mean + rate * deviation**2 * by_mean, deviation * np.exp(rate / 2 * by_log_deviation)


def with_latent(z: np.ndarray, features: Tensor, probs: Tensor) -> Tensor:
    latent = torch.tensor(z, dtype=torch.float32)
    return (probs.log() / latent[-1].exp() + latent[:-1]).softmax(-1)


def main(
    run: tyro.conf.Positional[Path],
    frames: int = 200_000,
    pairs: int = 4,
    rate: float = 1.5,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Search for a clone's latent, and score it beside the clone.

    Args:
        run: A clone's folder.
        frames: No batch begins once so many have been played.
        pairs: Of mirrored draws in a batch. The two of a pair play the same start.
        rate: Of the natural step, with returns that are ranks from 0 to 1.
        episodes: Games to score each policy by.
        max_frames: Cut all games short.
        seed: Of the search and its games.
    """
    random, clone = np.random.default_rng(seed), lfd.load(run)
    env = clone.make_env(max_frames=max_frames)
    mean, deviation = np.zeros(len(clone.actions) + 1), np.ones(len(clone.actions) + 1)
    while env.online_frames < frames:
        noise = random.standard_normal((pairs, len(mean)))
        draws = mean + deviation * np.concatenate([noise, -noise])
        seeds = 2 * random.integers(2**32, size=pairs).tolist()
        tried = [clone.adjusted(partial(with_latent, z)) for z in draws]
        games = (policy.play(env, s) for policy, s in zip(tried, seeds, strict=True))
        scores = [sum(reward for _, _, reward, _ in game) for game in games]
        mean, deviation = natural_step(mean, deviation, draws, rankdata(scores) / len(scores), rate)
        print(f"{env.online_frames:>9,} frames: the draws score {np.mean(scores):,.1f}")
    biases = zip(env.get_action_meanings(), mean[:-1], strict=True)
    print(*(f"{name} {bias:+.2f}," for name, bias in biases), end=" ")
    print(f"and {np.exp(mean[-1]):.2f} times the temperature\n")

    policies = {"clone": clone, "z": clone.adjusted(partial(with_latent, mean), env.online_frames)}
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    return {"online_frames": env.online_frames, "z": [*mean], "gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
