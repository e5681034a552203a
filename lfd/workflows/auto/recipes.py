"""What `auto` chooses among. Nothing here depends on the game."""

from itertools import product
from typing import Any

from lfd.agents.auto import HEADS
from lfd.batch import DataStats

Candidate = dict[str, Any]
"""`network`, a place in NETWORKS, and play settings."""

SHARED = {
    "norm": "batch",
    "frame_differences": True,
    "batch_size": 64,
    "optimizer": "muon",
    "learning_rate": 4e-3,
    "weight_decay": 0.25,
    "schedule": "cosine",
    "sampler": "weighted",
    "weigh_by": ["success"],
    "label": "next:16",
}
STALL_STEPS = 64
NETWORKS: tuple[dict[str, Any], ...] = (
    SHARED | {"encoder": "strips", "random_shift": 4},  # sees far
    SHARED | {"encoder": "fovea", "random_shift": 0},  # sees fine detail around the avatar
)


def candidates(stats: DataStats, networks: int) -> list[Candidate]:
    can_fire = any(fire for fire, _, _ in stats.action_axes)
    choices = {
        "network": range(networks),
        "head": HEADS,
        "temperature": (0.15, 0.35, 0.7),
        "prior_correction": (0.0, 0.5, 0.8),
        "stall_steps": (0, STALL_STEPS),
        "hold_fire": (False, True) if can_fire else (False,),
    }
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def without_rollouts(stats: DataStats) -> Candidate:
    """A middle course. FIRE is held only where it joins no direction, and so changes no move."""
    firing = [axes for axes in stats.action_axes if axes[0]]
    return {
        "network": 0,
        "head": "delayed:4",
        "temperature": 0.35,
        "prior_correction": 0.25,
        "stall_steps": STALL_STEPS,
        "hold_fire": firing == [(1, 0, 0)],
    }
