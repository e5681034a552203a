"""A critic of whole policies, which judges them by how they act in learnt probing states
(Faccio et al. 2022, "General Policy Evaluation and Improvement by Learning to Identify Few But
Crucial States").

The parameters θ are a change to the frozen clone's last layer. The probes are features, and begin
as those of demonstration states.

Claims: the critic predicts a new policy's score better than the mean of the earlier scores does,
and θ, climbing the critic, scores more than the clone.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from scipy.stats import bootstrap
from torch import Tensor, nn
from torch.nn.functional import normalize

import lfd

PROBES, HIDDEN, BATCH_SIZE = 16, 32, 16
CRITIC_STEPS = 5
"""After each game."""


def act(theta: Tensor, features: Tensor, prior: Tensor) -> Tensor:
    """π_θ. Shapes: θ [..., F, A], features [B, F], the clone's π [B, A] -> [..., B, A]."""
    return (prior.log() + normalize(features) @ theta).softmax(-1)


class Critic(nn.Module):
    """θ [N, F, A] -> V [N]. A probe keeps the clone's π of the state that it began as."""

    def __init__(self, features: Tensor, prior: Tensor, head: nn.Module) -> None:
        super().__init__()
        self.probes, self.prior, self.head = nn.Parameter(normalize(features)), prior, head

    def forward(self, thetas: Tensor) -> Tensor:
        return self.head(act(thetas, self.probes, self.prior).flatten(1))[:, 0]

    def loss(self, thetas: Tensor, returns: Tensor) -> Tensor:
        return (self(thetas) - returns).square().mean()

    def slope(self, theta: Tensor) -> Tensor:
        """dV / dθ."""
        theta = theta.detach().requires_grad_()
        return torch.autograd.grad(self(theta[None]).sum(), theta)[0]


def recency(games: int) -> Tensor:
    """The probability of drawing each stored game, the oldest first: in proportion to age^−1.1."""
    weights = torch.arange(games, 0, -1) ** -1.1
    return weights / weights.sum()


def main(
    run: tyro.conf.Positional[Path],
    dataset: tyro.conf.Positional[Path],
    frames: int = 200_000,
    warmup_games: int = 16,
    noise: float = 2.0,
    step_size: float = 0.05,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Learn the critic and θ together, a game at a time.

    Args:
        run: A clone's folder.
        dataset: The folder of the dataset that it was trained on.
        frames: No game begins once so many have been played.
        warmup_games: The critic neither moves θ nor is judged before it has seen so many.
        noise: The deviation that each game adds to θ, and so to each logit.
        step_size: How far θ climbs after each game.
        episodes: Games to score each policy by.
        max_frames: Cut all games short.
        seed: Of the critic, the noise and the games that are learnt from.
    """
    torch.manual_seed(seed)
    random, clone = np.random.default_rng(seed), lfd.load(run)
    env, data = clone.make_env(max_frames=max_frames), clone.make_data(dataset)
    scale = max(1.0, abs(data.stats().mean_score))
    states = data.gather(random.integers(len(data), size=PROBES), lfd.Needs()).observations
    prior = torch.from_numpy(lfd.load(run, stall_steps=0).probabilities(states))
    head = nn.Sequential(nn.Linear(prior.numel(), HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
    critic = Critic(clone.features(states), prior, head)
    optimizer = torch.optim.Adam(critic.parameters(), 1e-3)

    theta = torch.zeros(critic.probes.shape[1], len(clone.actions))
    thetas: list[Tensor] = []
    scores: list[float] = []
    errors: list[np.ndarray] = []
    while env.online_frames < frames or len(errors) < 2:
        tried = theta + noise * torch.randn_like(theta)
        game = clone.adjusted(partial(act, tried)).play(env, int(random.integers(2**32)))
        score = sum(reward for _, _, reward, _ in game)
        if len(scores) >= warmup_games:  # judged on each game before it learns from it
            guesses = np.array([scale * critic(tried[None]).item(), np.mean(scores)])
            errors.append(abs(guesses - score))
            slope = critic.slope(theta)
            theta = theta + step_size * normalize(slope.flatten(), dim=0).view_as(theta)
        thetas.append(tried)
        scores.append(score)
        for _ in range(CRITIC_STEPS):
            games = torch.multinomial(recency(len(scores)), BATCH_SIZE, replacement=True)
            loss = critic.loss(torch.stack(thetas)[games], torch.tensor(scores)[games] / scale)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    by_critic, by_mean = np.transpose(errors)
    spread = bootstrap((by_critic - by_mean,), np.mean, method="percentile", rng=0)
    low, high = spread.confidence_interval
    print(f"{env.online_frames:,} frames gave {len(scores)} games. Mean error of a new score:")
    print(f"{by_critic.mean():.2f} by the critic, and {by_mean.mean():.2f} by the earlier mean;")
    print(f"paired, {np.mean(by_critic - by_mean):+.2f} ({low:+.2f} to {high:+.2f}).\n")

    policies = {"clone": clone, "climbed": clone.adjusted(partial(act, theta), env.online_frames)}
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    return {
        "online_frames": env.online_frames,
        "errors": {"critic": by_critic.mean(), "mean": by_mean.mean()},
        "climbed": theta.norm().item(),
        "gains": comparison["differences"],
    }


if __name__ == "__main__":
    tyro.cli(main)
