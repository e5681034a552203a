"""Pay for the steps that make a run's auxiliary heads surer: information gain as a reward, after
VIME (Houthooft et al. 2016), with the heads' beliefs in place of a model's.

Claim: a clone that leans towards the actions of a high bonus scores more. Expect it to fail: these
games hide little that an action reveals, and over a game the bonuses add up to no more than the
first entropy less the last.
"""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
import tyro
from torch import Tensor
from torch.nn.functional import normalize

import lfd

RIDGE = 1.0


def mean_entropy(beliefs: dict[str, Tensor]) -> float:
    """Over the known labels, from one observation's [1, labels, classes]; NaN if there is none."""
    entropies = [torch.special.entr(probs[0]).sum(-1) for probs in beliefs.values()]
    return torch.cat(entropies).nanmean().item()


class InformationBonus(gymnasium.Wrapper):
    """Adds α times the fall in the heads' entropy to the reward, and shows it as info["bonus"]."""

    def __init__(self, env: gymnasium.Env, run: lfd.TrainedPolicy, alpha: float = 1.0) -> None:
        super().__init__(env)
        self.run, self.alpha = run, alpha

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self.entropy = mean_entropy(self.run.auxiliary(observation))
        return observation, info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self.entropy = self.entropy, mean_entropy(self.run.auxiliary(observation))
        bonus = self.alpha * float(np.nan_to_num(before - self.entropy))
        return observation, float(reward) + bonus, terminated, truncated, info | {"bonus": bonus}


def main(
    run: tyro.conf.Positional[Path],
    frames: int = 40_000,
    strength: float = 1.0,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Learn each action's bonus from the clone's games, and score a policy that seeks it.

    Args:
        run: The folder of a clone that was trained with --auxiliary.
        frames: To play.
        strength: The logits move by so much for a typical difference in the expected bonus.
        episodes: Games to score each policy by.
        max_frames: Cut those games short.
        seed: Of the games that are learnt from.
    """
    clone = lfd.load(run)
    env = InformationBonus(game := clone.make_env(), clone)
    steps: list[tuple[Tensor, Tensor, Tensor]] = []
    while game.online_frames < frames:
        for observation, action, _, info in clone.play(env, None if steps else seed):
            features = clone.features(observation)[0]
            steps.append((features, torch.tensor(action), torch.tensor(info["bonus"])))
            if game.online_frames >= frames:
                break
    features, actions, bonuses = map(torch.stack, zip(*steps, strict=True))
    print(f"{game.online_frames:,} frames were played. A step's bonus has a mean size of", end=" ")
    print(f"{bonuses.abs().mean():.4f} nats, but a mean of {bonuses.mean():.6f}.\n")

    def ridge(x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.solve(x.T @ x + RIDGE * torch.eye(x.shape[1]), x.T @ y)

    x = normalize(features)
    advantages = bonuses - x @ ridge(x, bonuses)
    taken = [actions == action for action in range(len(clone.actions))]
    weights = torch.stack([ridge(x[rows], advantages[rows]) for rows in taken], 1)
    weights *= strength / (x @ weights).std().clamp(min=1e-12)

    def curious(features: Tensor, probs: Tensor) -> Tensor:
        return (probs.log() + normalize(features) @ weights).softmax(-1)

    policies = {"clone": clone, "curious": clone.adjusted(curious, game.online_frames)}
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    return {
        "online_frames": game.online_frames,
        "bonus": {"size": bonuses.abs().mean().item(), "mean": bonuses.mean().item()},
        "gains": comparison["differences"],
    }


if __name__ == "__main__":
    tyro.cli(main)
