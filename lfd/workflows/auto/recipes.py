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
    "random_shift": 4,
    "batch_size": 64,
    "optimizer": "muon",
    "learning_rate": 4e-3,
    "weight_decay": 0.1,
    "schedule": "cosine",
    "label": "next:16",
}
NETWORKS: tuple[dict[str, Any], ...] = (
    # Knows where things are, and copies the play that led to points: for games of routes.
    SHARED | {"encoder": "pyramid", "sampler": "weighted", "weigh_by": ["success"]},
    # Sees only what lies near what, and so generalises more: for games of reflexes.
    SHARED | {"encoder": "local"},
)


def candidates(stats: DataStats, networks: int) -> list[Candidate]:
    can_fire = any(fire for fire, _, _ in stats.action_axes)
    choices = {
        "network": range(networks),
        "head": HEADS,
        "temperature": (0.1, 0.4, 0.8),
        "prior_correction": (0.0, 0.5),
        "hold_fire": (False, True) if can_fire else (False,),
    }
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def without_rollouts(stats: DataStats) -> Candidate:
    """A middle course. FIRE is held only where it joins no direction, and so changes no move."""
    firing = [axes for axes in stats.action_axes if axes[0]]
    return {
        "network": 0,
        "head": "next:16",
        "temperature": 0.4,
        "prior_correction": 0.5,
        "hold_fire": firing == [(1, 0, 0)],
    }
