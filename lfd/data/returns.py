"""Rewards and returns for every row, where an agent's step spans `stride` rows."""

import numpy as np


def step_rewards(rewards: np.ndarray, stride: int) -> np.ndarray:
    """For each row, the raw reward of the step that starts there."""
    total = np.append(0, rewards.cumsum(dtype=np.float64))
    return total[np.minimum(np.arange(len(rewards)) + stride, len(rewards))] - total[:-1]


def transformed(rewards: np.ndarray, kind: str, score_scale: float) -> np.ndarray:
    if kind == "clip":
        return rewards.clip(-1, 1)
    if kind == "log":
        return np.sign(rewards) * np.log1p(np.abs(rewards))
    return rewards / (score_scale if kind == "scale" else 1)


def discounted(rewards: np.ndarray, stride: int, discount: float) -> np.ndarray:
    """G[t] = rewards[t] + discount * G[t + stride], in log(rows) passes that double the reach."""
    returns = rewards.astype(np.float64)
    while stride < len(returns) and discount > 0:
        returns[:-stride] += discount * returns[stride:]
        stride, discount = 2 * stride, discount**2
    return returns
