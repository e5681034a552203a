"""ALE's NTSC palette: between the values of `ale.getScreen()` and colours."""

from functools import cache

import cv2
import numpy as np

# The console's 128 colours as ALE draws them: a row for each hue, a column for each luminance.
_COLOURS = """
    000000 4a4a4a 6f6f6f 8e8e8e aaaaaa c0c0c0 d6d6d6 ececec
    484800 69690f 86861d a2a22a bbbb35 d2d240 e8e84a fcfc54
    7c2c00 904811 a26221 b47a30 c3903d d2a44a dfb755 ecc860
    901c00 a33915 b55328 c66c3a d5824a e39759 f0aa67 fcbc74
    940000 a71a1a b83232 c84848 d65c5c e46f6f f08080 fc9090
    840064 97197a a8308f b846a2 c659b3 d46cc3 e07cd2 ec8ce0
    500084 68199a 7d30ad 9246c0 a459d0 b56ce0 c57cee d48cfc
    140090 331aa3 4e32b5 6848c6 7f5cd5 956fe3 a980f0 bc90fc
    000094 181aa7 2d32b8 4248c8 545cd6 656fe4 7580f0 8490fc
    001c88 183b9d 2d57b0 4272c2 548ad2 65a0e1 75b5ef 84c8fc
    003064 185080 2d6d98 4288b0 54a0c5 65b7d9 75cceb 84e0fc
    004030 18624e 2d8169 429e82 54b899 65d1ae 75e7c2 84fcd4
    004400 1a661a 328432 48a048 5cba5c 6fd26f 80e880 90fc90
    143c00 355f18 527e2d 6e9c42 87b754 9ed065 b4e775 c8fc84
    303800 505916 6d762b 88923e a0ab4f b7c25f ccd86e e0ec7c
    482c00 694d14 866a26 a28638 bb9f47 d2b656 e8cc63 fce070
"""
_EVEN = np.frombuffer(bytes.fromhex(_COLOURS), np.uint8).reshape(128, 3)
GREY = cv2.cvtColor(_EVEN[None], cv2.COLOR_RGB2GRAY)[0].repeat(2)
"""uint8 [256]: the grey of each palette value."""
RGB = np.stack([_EVEN, GREY[::2, None].repeat(3, axis=1)], axis=1).reshape(256, 3)
"""uint8 [256, 3]. Colour n has the value 2n; ALE keeps its grey at the odd value above."""

WIDTH, HEIGHTS = 160, range(210, 251)
"""Of the screens of ALE's games."""


def to_rgb(screen: np.ndarray) -> np.ndarray:
    """uint8 [H, 160] palette values -> uint8 [H, 160, 3], as `ale.getScreenRGB()` in NTSC games."""
    return RGB.take(screen, axis=0)


def to_grey(screen: np.ndarray) -> np.ndarray:
    """uint8 [H, 160] palette values -> uint8 [H, 160], as `ale.getScreenGrayscale()`."""
    return cv2.LUT(screen, GREY)


def from_rgb(frame: np.ndarray) -> np.ndarray | None:
    """The inverse of `to_rgb`. None unless `frame` is a whole screen, exactly in the palette."""
    if frame.shape[1:] != (WIDTH, 3) or len(frame) not in HEIGHTS:
        return None
    found = _values().take(colour_codes(frame))
    return found - 1 if found.all() else None


def colour_codes(frame: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3] RGB -> uint32 [H, W]: each colour as 0xRRGGBB, to index a table with."""
    return cv2.cvtColor(frame, cv2.COLOR_RGB2BGRA).view("<u4")[..., 0] & 0xFFFFFF


@cache
def _values() -> np.ndarray:
    """For each 24-bit colour, 1 + its palette value, or 0."""
    values = np.zeros(2**24, np.uint8)
    values[colour_codes(_EVEN[None])[0]] = np.arange(1, 256, 2)
    return values
