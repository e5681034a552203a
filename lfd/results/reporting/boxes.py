"""Draw the sprites that a network reads on the screen that they came from."""

from dataclasses import dataclass

import cv2
import numpy as np

from lfd.sprites.model import BOTTOM, LEFT, MOVE_X, MOVE_Y, RIGHT, STILL, TOP

ZOOM = np.array([3, 2])
"""Across and down: the console's pixels are wider than tall."""
DIMMING = 0.65
"""Of the game's own colours, so that the marks stand out from any of them."""
OUTLINE, AVATAR = (175, 180, 190), (40, 255, 255)
SWAY_COLOURS = np.array([(255, 240, 90), (255, 150, 20), (255, 40, 70)])
MIN_SWAY, FULL_SWAY = 0.05, 0.5
"""The ends of those colours. They are fixed, so that frames compare."""
MAX_LABELS, MIN_LABELLED = 3, 0.1


@dataclass(frozen=True)
class Sprites:
    rows: np.ndarray
    """uint8 [N, COLUMNS]: the avatar, and the other sprites that the network reads."""
    sway: np.ndarray
    """[N]: the share of probability that moves without each. 0 for the avatar, or if unmeasured."""


def boxed(screen: np.ndarray, sprites: Sprites, age: float = 0.0) -> np.ndarray:
    """RGB [2H, 480, 3] from a raw screen [H, 160, 3] that is `age` steps newer than the sprites."""
    dimmed, size = cv2.convertScaleAbs(screen, alpha=DIMMING), ZOOM * screen.shape[1::-1]
    picture = cv2.resize(dimmed, size.tolist(), interpolation=cv2.INTER_NEAREST)
    if age > 1:  # the player is within an option, and has not looked since
        return picture
    rows, sway = sprites.rows.astype(float), sprites.sway
    moved = age * (rows[:, [MOVE_X, MOVE_Y]] - STILL) / 2
    lows = (ZOOM * (rows[:, [LEFT, TOP]] + moved)).round().astype(int)
    highs = (ZOOM * (rows[:, [RIGHT, BOTTOM]] + moved)).round().astype(int) - 1
    order = 1 + np.argsort(sway[1:])  # the strongest last, so on top
    for index in order:
        swings = sway[index] >= MIN_SWAY
        colour, line = (_colour(sway[index]), 2) if swings else (OUTLINE, 1)
        corners = (lows[index] - line).tolist(), (highs[index] + line).tolist()
        cv2.rectangle(picture, *corners, colour, line)
    middles = (lows + highs) // 2
    if (extent := highs[0] - lows[0]).min() >= 0:  # without an avatar, its row has no size
        radius = int(np.hypot(*extent) / 2) + 4
        cv2.circle(picture, middles[0].tolist(), radius, AVATAR, 2, cv2.LINE_AA)
    for index in order[-MAX_LABELS:]:
        if sway[index] >= MIN_LABELLED:
            # On the side away from the avatar, so as not to hide it.
            below = middles[index, 1] > middles[0, 1]
            baseline = highs[index, 1] + 19 if below else lows[index, 1] - 8
            _label(picture, sway[index], middles[index, 0], baseline)
    return picture


def _colour(sway: float) -> list[float]:
    stops = np.linspace(MIN_SWAY, FULL_SWAY, len(SWAY_COLOURS))
    return [float(np.interp(sway, stops, channel)) for channel in SWAY_COLOURS.T]


def _label(picture: np.ndarray, sway: float, middle: int, baseline: int) -> None:
    """A tag, kept inside the picture."""
    text, font, scale = f"{sway:.0%}", cv2.FONT_HERSHEY_SIMPLEX, 0.48
    width = cv2.getTextSize(text, font, scale, 1)[0][0]
    x = int(np.clip(middle - width // 2, 2, picture.shape[1] - width - 2))
    y = int(np.clip(baseline, 13, len(picture) - 4))
    cv2.rectangle(picture, (x - 2, y - 13), (x + width + 1, y + 3), (0, 0, 0), cv2.FILLED)
    cv2.putText(picture, text, (x, y), font, scale, _colour(sway), 1, cv2.LINE_AA)
