"""The picture that videos and the recorder show: the game, and beside it who plays and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.results.reporting.boxes import Sprites, boxed

Colour = tuple[int, int, int]
GAME_WIDTH, PANEL_WIDTH, MARGIN = 480, 240, 14
LEFT, RIGHT = GAME_WIDTH + MARGIN, GAME_WIDTH + PANEL_WIDTH - MARGIN
DARK, TRACK, GREY, WHITE = (22, 25, 31), (48, 53, 62), (160, 168, 180), (245, 245, 245)
AGENT, DEMONSTRATOR, NOBODY = (0, 114, 178), (196, 86, 0), (84, 90, 102)
HEAT, GAZE = (255, 230, 40), (40, 255, 255)


@dataclass(frozen=True)
class Insight:
    probabilities: Mapping[int, float]
    """By full-set id."""
    value: float | None = None
    saliency: np.ndarray | None = None
    """0 to 1, on a coarse grid over the screen."""
    gaze: np.ndarray | None = None
    """Likewise: where the agent expects that the demonstrator would look."""
    sprites: Sprites | None = None


def draw(
    screen: np.ndarray,
    banner: tuple[str, Colour],
    facts: Mapping[str, str],
    key: int,
    insight: Insight | None = None,
    footer: Sequence[str] = (),
    age: float = 0.0,
) -> np.ndarray:
    """RGB [2H, 720, 3] from a raw screen [H, 160, 3], and taller by the footer's lines.

    `age` is how many of the agent's steps the screen is newer than the insight.
    """
    height = 2 * len(screen)
    picture = np.empty((height + 22 * len(footer), GAME_WIDTH + PANEL_WIDTH, 3), np.uint8)
    cv2.rectangle(picture, (0, 0), picture.shape[1::-1], DARK, cv2.FILLED)
    if insight:
        screen = _tinted(_tinted(screen, insight.gaze, GAZE), insight.saliency, HEAT)
    # The console's pixels are wider than tall.
    game = cv2.resize(screen, (GAME_WIDTH, height), interpolation=cv2.INTER_NEAREST)
    if insight and insight.sprites:
        game = boxed(screen, insight.sprites, age)
    picture[:height, :GAME_WIDTH] = game

    cv2.rectangle(picture, (GAME_WIDTH, 0), (picture.shape[1], 36), banner[1], cv2.FILLED)
    _text(picture, banner[0], LEFT, 24, WHITE, 0.55)
    facts = {**facts, "keys": ACTION_NAMES[key]}
    if insight and insight.value is not None:
        facts["value"] = f"{insight.value:.3g}"
    if insight and insight.gaze is not None:
        facts["predicted gaze"] = "cyan"
        facts |= {} if insight.saliency is None else {"saliency": "yellow"}
    y = 36
    for name, fact in facts.items():
        y += 19
        _text(picture, name, LEFT, y, GREY, 0.45)
        _text(picture, fact, RIGHT, y, WHITE, 0.45, right=True)
    if insight:
        _bars(picture, insight.probabilities, y + 8, height)
    for line, text in enumerate(footer):
        _text(picture, text, MARGIN, height + 15 + 22 * line, GREY, 0.42)
    return picture


def _tinted(screen: np.ndarray, shares: np.ndarray | None, colour: Colour) -> np.ndarray:
    if shares is None:
        return screen
    heat = cv2.resize(shares, screen.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return (screen + 0.6 * heat.clip(0, 1)[..., None] ** 2 * (colour - screen)).astype(np.uint8)


def _bars(picture: np.ndarray, probabilities: Mapping[int, float], top: int, bottom: int) -> None:
    row = min(22, (bottom - top) // len(probabilities))
    start, width = LEFT + 112, 64
    for place, (action, chance) in enumerate(probabilities.items(), start=1):
        y = top + row * place - 4
        _text(picture, ACTION_NAMES[action], LEFT, y, GREY, 0.36)
        picture[y - 9 : y, start : start + width] = TRACK
        picture[y - 9 : y, start : start + round(width * chance)] = (86, 180, 233)
        _text(picture, f"{chance:.0%}", RIGHT, y, WHITE, 0.36, right=True)


def _text(
    picture: np.ndarray, text: str, x: int, y: int, colour: Colour, size: float, right: bool = False
) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    x -= cv2.getTextSize(text, font, size, 1)[0][0] if right else 0
    cv2.putText(picture, text, (x, y), font, size, colour, 1, cv2.LINE_AA)
