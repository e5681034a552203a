"""The defaults that the built-in agents share, so that they differ only in their method."""

from collections.abc import Mapping, Sequence
from typing import Any

SHARED: dict[str, Any] = {
    "features": 128,
    "optimizer": "muon",
    "schedule": "cosine",
    "weight_decay": 0.1,
    "aligned_steps": True,
    # A clone that moves.
    "label_window": 0,  # as long as a key press
    "success_weight": 5.0,
    "stall_steps": 64,
}
SPRITES = SHARED | {
    "members": 5,
    "batch_size": 256,
    "learning_rate": 5e-3,
    "mirror": True,
    "cache_mb": 256,  # two hours of play
    "temperature": 0.25,
    "prior_correction": 0.4,
    "reward": "relative",
    "discount": 0.98,
    "life_cost": 3.0,
}
PIXELS = SHARED | {
    "encoder": "strips",
    "norm": "batch",
    "frame_differences": True,
    "random_shift": 4,
    "batch_size": 64,
    "learning_rate": 4e-3,
    "temperature": 0.35,
    "prior_correction": 0.25,
    # Pictures teach less, so an action's effect stands out only in short returns.
    "discount": 0.9,
    "life_cost": 1.0,
}
WITH_MEMORY = {"members": 1, "batch_size": 16, "learning_rate": 1e-3}
"""A sample is then a whole window of steps."""

MAX_FRAMES_PER_REWARD = 1000
FULL_STEERING_FRAMES, MIN_STEERING = 75_000, 0.35


def recipe(observation: str, memory: bool, axes: Sequence[tuple[int, int, int]]) -> dict[str, Any]:
    """For a game whose actions have these (fire, vertical, horizontal)."""
    settings = (SPRITES if observation == "sprites" else PIXELS) | (WITH_MEMORY if memory else {})
    # Where FIRE joins no direction, holding it changes no move, and serves the ball.
    firing = [action for action in axes if action[0]]
    return settings | {"hold_fire": firing == [(1, 0, 0)]}


def steering_strength(frames: int, rewards: int) -> float:
    """For training episodes of so many frames, and steps with a reward.

    On little data, a critic's advantages are mostly noise. Where rewards lie further apart than it
    looks ahead, it sees only the dangers, and learns to stand still.
    """
    if frames > MAX_FRAMES_PER_REWARD * rewards:
        return 0.0
    return round(min(1.0, max(MIN_STEERING, frames / FULL_STEERING_FRAMES)), 2)


def means_pictures(settings: Mapping[str, Any]) -> bool:
    """Whether one of them makes sense only for pictures."""
    named = any(settings.get(name) for name in ("encoder", "frame_differences", "random_shift"))
    return named or settings.get("pooling") == "max-raw"
