"""Rewards and returns for every row, where an agent's step spans `stride` rows."""

from collections.abc import Iterable

import numpy as np


def step_rewards(rewards: np.ndarray, stride: int) -> np.ndarray:
    """For each row, the raw reward of the step that starts there."""
    total = np.append(0, rewards.cumsum(dtype=np.float64))
    return total[np.minimum(np.arange(len(rewards)) + stride, len(rewards))] - total[:-1]


def transformed(rewards: np.ndarray, kind: str, scale: float) -> np.ndarray:
    """`scale` is what `reward_scale` gave."""
    if kind == "clip":
        return rewards.clip(-1, 1)
    if kind in ("log", "relative"):
        rewards = np.sign(rewards) * np.log1p(np.abs(rewards))
    return rewards / (scale if kind in ("scale", "relative") else 1)


def reward_scale(kind: str, mean_score: float, episodes: Iterable[np.ndarray]) -> float:
    """What `transformed` divides by, given the rewards of the training episodes."""
    if kind != "relative":
        return max(1.0, abs(mean_score))
    paid = np.concatenate([rewards[rewards != 0] for rewards in episodes], dtype=np.float64)
    return float(np.log1p(np.abs(paid)).mean()) if len(paid) else 1.0


def discounted(rewards: np.ndarray, stride: int, discount: float) -> np.ndarray:
    """G[t] = rewards[t] + discount * G[t + stride], in log(rows) passes that double the reach."""
    returns = rewards.astype(np.float64)
    while stride < len(returns) and discount > 0:
        returns[:-stride] += discount * returns[stride:]
        stride, discount = 2 * stride, discount**2
    return returns
