"""The columns of a sprite, and what is fitted to a game's recordings. It imports no numba."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from lfd.episode import SHAPES

KIND, COLOR, LEFT, RIGHT, TOP, BOTTOM, FILL, MOVE_X, MOVE_Y, MIRRORED = range(10)
"""A sprite is a row of uint8. COLOR is half of ALE's palette value. RIGHT and BOTTOM lie just past
its box, of which it fills FILL / 255. A move is that of the last step, in half pixels, plus STILL.
MIRRORED is 0. In training, the avatar's bit 0 mirrors all left to right, and bit 1 upside down."""
_FIELDS = "kind", "color", "left", "right", "top", "bottom", "fill", "move_x", "move_y", "mirrored"
SPRITE = np.dtype([(name, np.uint8) for name in _FIELDS])
"""The same row, as a record."""
EMPTY, TRACKED, NEW, PIECE = range(4)
"""The kinds: no sprite; one that was there a step before, or not; a rectangle of a large shape."""
STILL = 128

TOKENS, COLUMNS = SHAPES["sprites"]
"""The shape of one step of an observation. The first row is the avatar."""
PALETTE_SIZE = 32
"""The last stands for every colour that is not among the commonest."""
USUAL_SIZE, LARGE_SIZE = (24, 32), (32, 50)
SCREEN_WIDTH, USUAL_HEIGHT = 160, 210


@dataclass(frozen=True)
class SpriteModel:
    """What is fitted to a game's training episodes. A run stores it."""

    backdrop: int
    """The commonest colour. Large shapes of it are left out."""
    max_size: tuple[int, int] = USUAL_SIZE
    """A sprite's largest width and height. A larger shape, such as a wall, stays rectangles."""
    avatar: tuple[float, ...] = ()
    """A score for each of `tokens.traits`; the sprite with the highest sum is the avatar. It is
    empty where no sprite follows the joystick, and the middle of the screen stands in."""
    palette: tuple[int, ...] = ()
    """The colours that a network tells apart."""
    tokens: int = TOKENS
    """How many of an observation's sprites a network reads: fewer, in a game that shows few."""
    mirrors: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """What each action becomes when the screen is turned left to right, and upside down. Empty
    where the joystick does not clearly move the avatar that way."""
    life_lag: int = 0
    """Frames from the fatal move until the game takes the life."""

    @classmethod
    def read(cls, record: dict[str, Any]) -> Self:
        """From its fields as JSON holds them."""
        lists: dict[str, Any] = {
            name: tuple(record[name]) for name in ("max_size", "avatar", "palette")
        }
        lists["mirrors"] = tuple(map(tuple, record["mirrors"]))
        return cls(**record | lists)

    @cached_property
    def avatar_scores(self) -> np.ndarray:
        return np.array(self.avatar, np.float32)
