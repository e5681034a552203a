"""Where to practise: at states along the best training recording, chosen in three ways.

- `uniform`: any of them.
- `disagreement`: where value heads disagree, which is neither mastered nor hopeless (Zhang et al.
  2020, "Automatic Curriculum Learning through Value Disagreement").
- `backward`: the last at first, and then earlier whenever the agent keeps up with the recording
  (Salimans and Chen 2018, "Learning Montezuma's Revenge from a Single Demonstration").

Claim: with the same learner and frames, the latter two score more than `uniform` in whole games.
The learner is PPO on a linear head over the frozen clone.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import tyro
from torch import Tensor, nn

import lfd

GAMES, ORDINARY = 8, 2
"""Side by side, and how many of those are whole games from no-op starts."""
HEADS, HIDDEN, EPOCHS = 4, 64, 4
DISCOUNT, TRACE, CLIP = 0.99, 0.95, 0.2
KEPT_UP = 0.2
"""The share of games that must match the recording for the start to slide back."""


class Candidate(NamedTuple):
    state: Any
    features: Tensor
    points: float
    """What the demonstrator made from here to the next candidate."""


def by_disagreement(values: Tensor, temperature: float) -> Tensor:
    """P(i) ∝ exp(the heads' deviation / τ): [N, heads] -> [N]."""
    return (values.std(-1, correction=0) / temperature).softmax(0)


def slide(start: int, kept_up: list[Any]) -> int:
    return max(0, start - 1) if np.mean(kept_up) >= KEPT_UP else start


def candidates_of(clone: lfd.TrainedPolicy, dataset: Path, steps: int) -> list[Candidate]:
    """The best training recording's states, `steps` apart."""
    env = clone.make_env(dataset)
    best = max(env.demonstrations, key=lfd.info(dataset)["scores"].__getitem__)
    _, info = env.reset(options={"demonstration": best, "prefix_fraction": (0.9, 0.9)})
    points = []
    for frames in range(0, info["human_frames"], steps * clone.frame_skip):
        observation, info = env.reset(options={"demonstration": best, "human_frames": frames})
        points.append((env.save(), clone.features(observation)[0], info))
    return [
        Candidate(state, features, then["human_score"] - now["human_score"])
        for (state, features, now), (_, _, then) in pairwise(points)
    ]


class Learner(nn.Module):
    def __init__(self, width: int, num_actions: int) -> None:
        super().__init__()
        self.actor = nn.Linear(width, num_actions, bias=False)
        nn.init.zeros_(self.actor.weight)
        self.critic = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HEADS)
        )
        groups: list[dict[str, Any]] = [{"params": self.actor.parameters(), "lr": 1e-2}]
        self.optimizer = torch.optim.Adam([*groups, {"params": self.critic.parameters()}], 1e-3)

    def play(self, features: Tensor, prior: Tensor) -> Tensor:
        shift = self.actor(nn.functional.normalize(features, dim=-1))
        return ((prior + 1e-8).log() + shift).softmax(-1)

    def update(
        self, features: Tensor, priors: Tensor, actions: Tensor, rewards: Tensor, goes_on: Tensor
    ) -> None:
        """All are [steps, games, ...], and `features` has one more step, to bootstrap from."""

        def probs() -> Tensor:
            return self.play(features[:-1], priors).gather(-1, actions[..., None])[..., 0]

        with torch.no_grad():
            old, values = probs(), self.critic(features).mean(-1)
        advantages = rewards + DISCOUNT * goes_on * values[1:] - values[:-1]
        for step in reversed(range(len(rewards) - 1)):
            advantages[step] += DISCOUNT * TRACE * goes_on[step] * advantages[step + 1]
        returns = (advantages + values[:-1])[..., None]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        halves = torch.rand(*actions.shape, HEADS) < 0.5  # or the heads would agree too early
        for _ in range(EPOCHS):
            ratios = probs() / old
            gains = torch.min(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
            errors = (self.critic(features[:-1]) - returns).square() * halves
            self.optimizer.zero_grad()
            (errors.mean() - gains.mean()).backward()
            self.optimizer.step()


def practise(
    clone: lfd.TrainedPolicy,
    candidates: list[Candidate],
    way: str,
    frames: int,
    steps: int,
    seed: int,
) -> lfd.TrainedPolicy:
    torch.manual_seed(seed)
    random, states = np.random.default_rng(seed), torch.stack([c.features for c in candidates])
    learner, seen = Learner(states.shape[1], len(clone.actions)), []

    def play_and_note(features: Tensor, prior: Tensor) -> Tensor:
        seen.append((features, prior))
        return learner.play(features, prior)

    policy, envs = clone.adjusted(play_and_note), [clone.make_env() for _ in range(GAMES)]
    policy.reset(int(random.integers(2**32)))
    games = [env.reset(seed=int(random.integers(2**32))) for env in envs]
    new, latest = np.ones(GAMES, bool), len(candidates) - 1
    while (played := sum(env.online_frames for env in envs)) < frames:
        weights = torch.ones(len(candidates))
        if way == "backward":
            weights = torch.eye(len(candidates))[latest]
        elif way == "disagreement":  # τ is the mean deviation, so no game needs its own
            values = learner.critic(states).detach()
            weights = by_disagreement(values, values.std(-1, correction=0).mean().item())
        chosen = torch.multinomial(weights, GAMES - ORDINARY, replacement=True).tolist()
        for index, start in enumerate(chosen, ORDINARY):
            games[index] = envs[index].reset(options={"state": candidates[start].state})
        new[ORDINARY:] = True
        before = [info["score"] for _, info in games]

        actions = np.zeros((steps, GAMES), np.int64)
        rewards, goes_on = np.zeros((2, steps, GAMES), np.float32)
        for step in range(steps):
            actions[step], _ = policy.predict(np.stack([g[0] for g in games]), episode_start=new)
            for index, env in enumerate(envs):
                observation, reward, terminated, truncated, info = env.step(actions[step, index])
                new[index] = terminated or truncated
                rewards[step, index] = np.sign(reward)
                goes_on[step, index] = not new[index] and info["lives"] >= games[index][1]["lives"]
                games[index] = env.reset() if new[index] else (observation, info)
        features, priors = map(torch.stack, zip(*seen, strict=True))
        features = torch.cat([features, clone.features(np.stack([g[0] for g in games]))[None]])
        seen.clear()
        learner.update(features, priors, *map(torch.tensor, (actions, rewards, goes_on)))
        kept_up = [
            goes_on[:, index].all()
            and games[index][1]["score"] - before[index] >= candidates[start].points
            for index, start in enumerate(chosen, ORDINARY)
        ]
        latest = slide(latest, kept_up)
    return clone.adjusted(learner.play, played)


def main(
    run: tyro.conf.Positional[Path],
    dataset: tyro.conf.Positional[Path],
    frames: int = 100_000,
    steps: int = 64,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Practise from each choice of starts, and score the three learners beside the clone.

    Args:
        run: A clone's folder.
        dataset: The folder of the dataset that it was trained on.
        frames: For each learner to play.
        steps: Of a practice game, and between two candidate starts.
        episodes: Games to score each policy by.
        max_frames: Cut those games short.
        seed: Of the learners and their games.
    """
    clone = lfd.load(run)
    candidates = candidates_of(clone, dataset, steps)
    policies = {
        way: practise(clone, candidates, way, frames, steps, seed)
        for way in ("uniform", "disagreement", "backward")
    }
    policies["clone"] = clone
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    played = policies["uniform"].online_frames - clone.online_frames
    return {"online_frames": played, "starts": len(candidates), "gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
