"""The image that videos and the recorder show: the game, and beside it who plays and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.sprites.model import BOTTOM, LEFT, MOVE_X, MOVE_Y, RIGHT, STILL, TOP

Colour = tuple[int, int, int]
GAME_WIDTH, PANEL_WIDTH, MARGIN = 480, 240, 14
TEXT_LEFT, TEXT_RIGHT = GAME_WIDTH + MARGIN, GAME_WIDTH + PANEL_WIDTH - MARGIN
DARK, TRACK, GREY, WHITE = (22, 25, 31), (48, 53, 62), (160, 168, 180), (245, 245, 245)
AGENT, DEMONSTRATOR, NOBODY = (0, 114, 178), (196, 86, 0), (84, 90, 102)
HEAT, GAZE = (255, 230, 40), (40, 255, 255)
ZOOM = np.array([3, 2])
"""Horizontal and vertical: the console's pixels are wider than tall."""
DIMMING = 0.65
"""Scales the game's colours, so that the boxes stand out from any of them."""
OUTLINE, AVATAR = (175, 180, 190), (40, 255, 255)
SWAY_COLOURS = np.array([(255, 240, 90), (255, 150, 20), (255, 40, 70)])
MIN_SWAY, FULL_SWAY = 0.05, 0.5
"""The range of the colour scale. It is fixed, so that frames compare."""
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
    image = cv2.resize(dimmed, size.tolist(), interpolation=cv2.INTER_NEAREST)
    if age > 1:  # the player is within an option, and has not looked since
        return image
    rows, sway = sprites.rows.astype(float), sprites.sway
    moved = age * (rows[:, [MOVE_X, MOVE_Y]] - STILL) / 2
    lows = (ZOOM * (rows[:, [LEFT, TOP]] + moved)).round().astype(int)
    highs = (ZOOM * (rows[:, [RIGHT, BOTTOM]] + moved)).round().astype(int) - 1
    order = 1 + np.argsort(sway[1:])  # the strongest last, so on top
    for index in order:
        matters = sway[index] >= MIN_SWAY
        colour, line = (_sway_colour(sway[index]), 2) if matters else (OUTLINE, 1)
        corners = (lows[index] - line).tolist(), (highs[index] + line).tolist()
        cv2.rectangle(image, *corners, colour, line)
    middles = (lows + highs) // 2
    if (extent := highs[0] - lows[0]).min() >= 0:  # without an avatar, its row has no size
        radius = int(np.hypot(*extent) / 2) + 4
        cv2.circle(image, middles[0].tolist(), radius, AVATAR, 2, cv2.LINE_AA)
    for index in order[-MAX_LABELS:]:
        if sway[index] >= MIN_LABELLED:
            # On the side away from the avatar, so as not to hide it.
            below = middles[index, 1] > middles[0, 1]
            baseline = highs[index, 1] + 19 if below else lows[index, 1] - 8
            _label(image, sway[index], middles[index, 0], baseline)
    return image


def _sway_colour(sway: float) -> list[float]:
    stops = np.linspace(MIN_SWAY, FULL_SWAY, len(SWAY_COLOURS))
    return [float(np.interp(sway, stops, channel)) for channel in SWAY_COLOURS.T]


def _label(image: np.ndarray, sway: float, middle: int, baseline: int) -> None:
    text, font, scale = f"{sway:.0%}", cv2.FONT_HERSHEY_SIMPLEX, 0.48
    width = cv2.getTextSize(text, font, scale, 1)[0][0]
    x = int(np.clip(middle - width // 2, 2, image.shape[1] - width - 2))
    y = int(np.clip(baseline, 13, len(image) - 4))
    cv2.rectangle(image, (x - 2, y - 13), (x + width + 1, y + 3), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, (x, y), font, scale, _sway_colour(sway), 1, cv2.LINE_AA)


@dataclass(frozen=True)
class Insight:
    probabilities: Mapping[int, float]
    """By the action's id in ALE's full set."""
    value: float | None = None
    saliency: np.ndarray | None = None
    """0 to 1, on a coarse grid over the screen."""
    gaze: np.ndarray | None = None
    """On such a grid: where the agent expects that the demonstrator would look."""
    sprites: Sprites | None = None


def draw(
    screen: np.ndarray,
    banner: tuple[str, Colour],
    facts: Mapping[str, str],
    action: int,
    insight: Insight | None = None,
    footer: Sequence[str] = (),
    age: float = 0.0,
) -> np.ndarray:
    """RGB [2H, 720, 3] from a raw screen [H, 160, 3], and taller by the footer's lines.

    `age` is how many of the agent's steps the screen is newer than the insight.
    """
    height = 2 * len(screen)
    image = np.empty((height + 22 * len(footer), GAME_WIDTH + PANEL_WIDTH, 3), np.uint8)
    cv2.rectangle(image, (0, 0), image.shape[1::-1], DARK, cv2.FILLED)
    if insight:
        screen = _tinted(_tinted(screen, insight.gaze, GAZE), insight.saliency, HEAT)
    game = cv2.resize(screen, (GAME_WIDTH, height), interpolation=cv2.INTER_NEAREST)
    if insight and insight.sprites:
        game = boxed(screen, insight.sprites, age)
    image[:height, :GAME_WIDTH] = game

    cv2.rectangle(image, (GAME_WIDTH, 0), (image.shape[1], 36), banner[1], cv2.FILLED)
    _text(image, banner[0], TEXT_LEFT, 24, WHITE, 0.55)
    facts = {**facts, "keys": ACTION_NAMES[action]}
    if insight and insight.value is not None:
        facts["value"] = f"{insight.value:.3g}"
    if insight and insight.gaze is not None:
        facts["predicted gaze"] = "cyan"
        facts |= {} if insight.saliency is None else {"saliency": "yellow"}
    y = 36
    for name, fact in facts.items():
        y += 19
        _text(image, name, TEXT_LEFT, y, GREY, 0.45)
        _text(image, fact, TEXT_RIGHT, y, WHITE, 0.45, right=True)
    if insight:
        _bars(image, insight.probabilities, y + 8, height)
    for line, text in enumerate(footer):
        _text(image, text, MARGIN, height + 15 + 22 * line, GREY, 0.42)
    return image


def _tinted(screen: np.ndarray, shares: np.ndarray | None, colour: Colour) -> np.ndarray:
    if shares is None:
        return screen
    heat = cv2.resize(shares, screen.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return (screen + 0.6 * heat.clip(0, 1)[..., None] ** 2 * (colour - screen)).astype(np.uint8)


def _bars(image: np.ndarray, probabilities: Mapping[int, float], top: int, bottom: int) -> None:
    row = min(22, (bottom - top) // len(probabilities))
    start, width = TEXT_LEFT + 112, 64
    for index, (action, probability) in enumerate(probabilities.items(), start=1):
        y = top + row * index - 4
        _text(image, ACTION_NAMES[action], TEXT_LEFT, y, GREY, 0.36)
        image[y - 9 : y, start : start + width] = TRACK
        image[y - 9 : y, start : start + round(width * probability)] = (86, 180, 233)
        _text(image, f"{probability:.0%}", TEXT_RIGHT, y, WHITE, 0.36, right=True)


def _text(
    image: np.ndarray, text: str, x: int, y: int, colour: Colour, size: float, right: bool = False
) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    x -= cv2.getTextSize(text, font, size, 1)[0][0] if right else 0
    cv2.putText(image, text, (x, y), font, size, colour, 1, cv2.LINE_AA)
