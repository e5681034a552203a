"""What a player can be shown of the console, alike in training and in play."""

from typing import Any

import numpy as np
from ale_py.env import AtariEnv

from lfd.atari.emulator import Emulator
from lfd.atari.screen import pool, shrink_color
from lfd.episode import Observation, Pooling


def read(emulator: Emulator | AtariEnv, kind: Observation) -> np.ndarray:
    """The present frame, raw. For sprites, it is in ALE's palette values."""
    ale: Any = emulator.ale
    if kind == "sprites":
        return ale.getScreen()
    if kind == "grey":
        return ale.getScreenGrayscale()
    return ale.getScreenRGB() if kind == "color" else ale.getRAM()


def prepare(
    before: np.ndarray | None, after: np.ndarray, kind: Observation, pooling: Pooling
) -> np.ndarray:
    """uint8 SHAPES[kind], from a step's last raw frame and, if there is one, the frame before."""
    if kind == "ram":
        return after
    if before is None:
        before, pooling = after, "none"
    if kind == "color":
        return pool(before, after, pooling, shrink_color)
    return pool(before, after, pooling)
