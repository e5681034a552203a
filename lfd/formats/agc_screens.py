"""Redraw the screens of AGC's emulator, Javatari, as ALE would have shown them."""

from functools import cache

import numpy as np

from lfd.atari.palette import colour_codes
from lfd.common.errors import LfdError

# The console's 128 colours as Javatari draws them, in the order of ALE's palette.
_COLOURS = """
    000000 404040 6c6c6c 909090 b0b0b0 c8c8c8 dcdcdc f4f4f4
    444400 646410 848424 a0a034 b8b840 d0d050 e8e85c fcfc68
    702800 844414 985c28 ac783c bc8c4c cca05c dcb468 ecc878
    841800 983418 ac5030 c06848 d0805c e09470 eca880 fcbc94
    880000 9c2020 b03c3c c05858 d07070 e08888 eca0a0 fcb4b4
    78005c 8c2074 a03c88 b0589c c070b0 d084c0 dc9cd0 ecb0e0
    480078 602090 783ca4 8c58b8 a070cc b484dc c49cec d4b0fc
    140084 302098 4c3cac 6858c0 7c70d0 9488e0 a8a0ec bcb4fc
    000088 1c209c 3840b0 505cc0 6874d0 7c8ce0 90a4ec a4b8fc
    00187c 1c3890 3854a8 5070bc 6888cc 7c9cdc 90b4ec a4c8fc
    002c5c 1c4c78 386890 5084ac 689cc0 7cb4d4 90cce8 a4e0fc
    003c2c 1c5c48 387c64 509c80 68b494 7cd0ac 90e4c0 a4fcd4
    003c00 205c20 407c40 5c9c5c 74b474 8cd08c a4e4a4 b8fcb8
    143800 345c1c 507c38 6c9850 84b468 9ccc7c b4e490 c8fca4
    2c3000 4c501c 687034 848c4c 9ca864 b4c078 ccd488 e0ec9c
    442800 644818 846830 a08444 b89c58 d0b46c e8cc7c fce08c
"""
JAVATARI_RGB = np.frombuffer(bytes.fromhex(_COLOURS), np.uint8).reshape(128, 3)

HEIGHT, WIDTH = 210, 160
CAPTURED_HEIGHT = 213
ROWS_LOWER = {"video_pinball": 5}
"""How far the picture sits below ALE's."""


@cache
def _values() -> np.ndarray:
    """For each 24-bit colour, 1 + its palette value; 0 until it is first seen."""
    return np.zeros(2**24, np.uint8)


def as_in_ale(picture: np.ndarray, game: str, name: str) -> np.ndarray:
    """uint8 [210, 160, 3] -> ALE's palette values [210, 160]. A stray colour takes the nearest."""
    if picture.shape[:2] not in ((HEIGHT, WIDTH), (CAPTURED_HEIGHT, WIDTH)):
        raise LfdError(
            f"{name}: a screen is {picture.shape[1]} x {picture.shape[0]}, not {WIDTH} x {HEIGHT}; "
            "restore the published one"
        )
    colours, values = colour_codes(picture), _values()
    if not (screen := values.take(colours)).all():
        new = np.unique(colours[screen == 0]).astype(np.int32)
        rgb = np.stack([new >> 16, new >> 8 & 255, new & 255], axis=1)
        values[new] = 1 + 2 * ((rgb[:, None] - JAVATARI_RGB) ** 2).sum(axis=2).argmin(axis=1)
        screen = values.take(colours)
    shown = screen[ROWS_LOWER.get(game, 0) :][:HEIGHT] - 1
    return np.pad(shown, ((0, HEIGHT - len(shown)), (0, 0)))
