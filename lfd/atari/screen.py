"""The one pipeline from the console to a player's frames, in training and in play."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from lfd.episode import SCREEN_SHAPE, Observation, Pooling

cv2.setNumThreads(0)  # the frames are tiny, so threads would only cost

USUAL_SCREEN, BANDS = (210, 160), 42
"""Each band of five rows of such a screen makes two rows of a frame, and no others."""
_last = np.zeros((BANDS, 100), np.uint64), np.zeros((BANDS, 2, SCREEN_SHAPE[1]), np.uint8)
"""The bands of the last usual screen, and what they shrank to."""


def shrink(frame: np.ndarray) -> np.ndarray:
    """uint8 [H, W] grey or [H, W, 3] RGB -> uint8 [84, 84] grey, by area averaging, uncropped."""
    if frame.ndim == 3:
        frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    if frame.shape == USUAL_SCREEN and frame.dtype == np.uint8:
        return _shrink_changes(frame)
    return cv2.resize(frame, SCREEN_SHAPE, interpolation=cv2.INTER_AREA)


def _shrink_changes(screen: np.ndarray) -> np.ndarray:
    """The same bytes, from only the bands that differ from the last screen's."""
    global _last
    bands, (before, small) = screen.copy().view(np.uint64).reshape(BANDS, -1), _last
    (changed,) = (bands != before).any(axis=1).nonzero()
    if len(changed):
        rows = bands.take(changed, axis=0).view(np.uint8).reshape(-1, USUAL_SCREEN[1])
        rows = cv2.resize(rows, (SCREEN_SHAPE[1], 2 * len(changed)), interpolation=cv2.INTER_AREA)
        small = small.copy()
        small[changed] = rows.reshape(len(changed), 2, -1)
        _last = bands, small
    return small.reshape(SCREEN_SHAPE).copy()


def shrink_color(frame: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3] RGB -> uint8 [3, 84, 84]."""
    return cv2.resize(frame, SCREEN_SHAPE, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)


def pool(
    before: np.ndarray,
    after: np.ndarray,
    pooling: Pooling,
    shrink: Callable[[np.ndarray], np.ndarray] = shrink,
) -> np.ndarray:
    """One frame from two adjacent raw screens, so that flickering sprites show."""
    if pooling == "max":
        return np.maximum(shrink(before), shrink(after))
    return shrink(np.maximum(before, after) if pooling == "max-raw" else after)


def read(emulator: Any, kind: Observation) -> np.ndarray:
    """The raw frame of an Emulator or an AtariEnv. For sprites, it is in palette values."""
    ale = emulator.ale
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
    return pool(before, after, pooling, shrink_color if kind == "color" else shrink)
