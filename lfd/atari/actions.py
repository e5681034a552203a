"""The 18 joystick actions of the full set, and how they fold into a game's own."""

from collections.abc import Sequence

import numpy as np

from lfd.episode import LOST

ACTION_NAMES = (
    *("NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN"),
    *("UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT", "UPFIRE", "RIGHTFIRE", "LEFTFIRE", "DOWNFIRE"),
    *("UPRIGHTFIRE", "UPLEFTFIRE", "DOWNRIGHTFIRE", "DOWNLEFTFIRE"),
)
NOOP, FIRE = 0, 1

AXES = tuple(
    (int("FIRE" in name), ("UP" in name) - ("DOWN" in name), ("RIGHT" in name) - ("LEFT" in name))
    for name in ACTION_NAMES
)
"""For each action (fire, vertical, horizontal); up and right are +1."""


def held(actions: np.ndarray) -> np.ndarray:
    """Replace each lost action with the one before."""
    known = actions != LOST
    return np.insert(actions[known], 0, NOOP)[known.cumsum()]


def fold_table(allowed: Sequence[int]) -> np.ndarray:
    """For each of the 18 actions, the index in `allowed` of the most similar one.

    Folding only releases buttons: as few as possible, and FIRE rather than a direction.
    `allowed` must hold NOOP.
    """

    def kept(action: int, candidate: int) -> int:
        pairs = list(zip(AXES[action], AXES[candidate], strict=True))
        if any(key not in (0, pressed) for pressed, key in pairs):
            return -1
        return sum(worth * abs(key) for worth, (_, key) in zip((2, 3, 3), pairs, strict=True))

    return np.array([[kept(a, b) for b in allowed] for a in range(len(AXES))]).argmax(axis=1)
