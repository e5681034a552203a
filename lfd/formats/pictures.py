"""From image files and arrays of any usual layout to stored pictures."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import zstandard

from lfd.atari import palette
from lfd.atari.screen import shrink
from lfd.common.errors import LfdError, reading
from lfd.episode import FullScreens, Screens
from lfd.formats import limits
from lfd.formats.paths import PICTURES, is_hidden, natural

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
RGBA = b"\x08\x06"
"""A PNG's bit depth and colour type."""
SMALLEST_SIDE = 16
FULL_CHUNK_SCREENS, FULL_ZSTD_LEVEL = 64, 7
"""Measured on Atari-HEAD: larger chunks save under 5%, and level 12 saves 9% in twice the time."""


@dataclass(frozen=True)
class Indexed:
    """A whole screen of ALE's palette values, which as a bare array would pass for grey."""

    values: np.ndarray


def pictures_in(folder: Path) -> list[Path]:
    """A folder's image files, in the order of the numbers in their names."""
    names = [entry.name for entry in os.scandir(folder)] if folder.is_dir() else []
    names = [name for name in names if name.lower().endswith(PICTURES) and not is_hidden(name)]
    return [folder / name for name in sorted(names, key=natural)]


def read_picture(file: Path, name: str) -> np.ndarray:
    place = f"{name} picture {file.name if file.exists() else file}"
    with reading(place), file.open("rb") as content:
        return decode(content.read(min(file.stat().st_size, limits.PICTURE_BYTES + 1)), place)


def decode(content: bytes, place: str, alpha: bool = False) -> np.ndarray:
    """PNG or JPEG -> uint8 [H, W, 3] RGB. The size is checked before any pixel is unpacked.

    With `alpha` a fourth channel is kept, since stacks of four frames are saved as RGBA.
    """
    limits.check_limit(place, "the picture's size in bytes", len(content), limits.PICTURE_BYTES)
    with reading(place):
        if not content.startswith((PNG, JPEG)):
            raise ValueError("neither PNG nor JPEG")
        check_shape(place, _png_size(content) if content.startswith(PNG) else _jpeg_size(content))
        alpha = alpha and content.startswith(PNG) and content[24:26] == RGBA
        depth = cv2.IMREAD_UNCHANGED if alpha else cv2.IMREAD_COLOR
        picture = cv2.imdecode(np.frombuffer(content, np.uint8), depth)
        if picture is None:
            raise ValueError("a damaged picture")
        return cv2.cvtColor(picture, cv2.COLOR_BGRA2RGBA if alpha else cv2.COLOR_BGR2RGB)


def _png_size(content: bytes) -> tuple[int, ...]:
    """Checks every chunk too, since libpng would print its complaints."""
    at, kind = len(PNG), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", content.ljust(at + 8), at)
        end = at + 8 + length
        if zlib.crc32(content[at + 4 : end]).to_bytes(4) != content[end : end + 4]:
            raise ValueError("a damaged PNG")
        at = end + 4
    return struct.unpack_from(">II", content, 16)[::-1]


def _jpeg_size(content: bytes) -> tuple[int, ...]:
    at = len(JPEG)
    while content[at + 1] not in (0xC0, 0xC1, 0xC2):  # the markers that start a frame
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    return struct.unpack_from(">HH", content, at + 5)


def is_picture(shape: tuple[int, ...]) -> bool:
    return sum(side >= SMALLEST_SIDE for side in shape) == 2 and len(shape) <= 4 and 0 not in shape


def check_shape(place: str, shape: tuple[int, ...]) -> None:
    """Refuse one observation's shape, before it is read, if it is no picture or too large."""
    if not is_picture(shape):
        raise LfdError(f"{place}: observations of shape {shape} are not pictures; give screens")
    limits.check_limit(place, "a picture's side in pixels", max(shape), limits.PICTURE_SIDE)
    limits.check_limit(place, "a picture's size", int(np.prod(shape)), limits.PICTURE_BYTES)


def _has_fractions(picture: np.ndarray) -> bool:
    is_unit = picture.dtype.kind == "f" and 0 <= picture.min() <= picture.max() <= 1
    return is_unit and bool((picture % 1).any())


def as_screen(picture: np.ndarray, place: str) -> np.ndarray:
    """A picture of any usual layout -> uint8 [84, 84]."""
    return shrink(_grey_or_rgb(picture, place, scaled=False))


def _grey_or_rgb(picture: np.ndarray, place: str, scaled: bool) -> np.ndarray:
    """Grey, RGB or RGBA, channels first or last, or a stack whose newest picture is the last.

    Pixels run from 0 to 1 if they are known to be `scaled`, or show it.
    """
    if picture.dtype != np.uint8:
        if scaled or _has_fractions(picture):
            picture = np.rint(picture * np.float32(255))
        if not np.isin(picture, np.arange(256)).all():
            raise LfdError(
                f"{place}: its pixels are neither whole numbers 0 to 255 nor fractions 0 to 1; "
                "save uint8"
            )
        picture = picture.astype(np.uint8)
    if picture.ndim == 4:
        picture = picture[-1]
    if picture.ndim == 3:
        if channels_first := len(picture) < SMALLEST_SIDE:
            picture = np.moveaxis(picture, 0, -1)
        height, width, channels = picture.shape
        # Stacks are square, or have their channels first.
        raw_screen = height != width and not channels_first
        opaque = (picture[..., -1] == 255).all()
        is_colour = channels == 3 or (channels == 4 and (raw_screen or opaque))
        picture = picture[..., :3] if is_colour else picture[..., -1]
    return np.ascontiguousarray(picture)


def pack(pictures: Iterable[np.ndarray | Indexed], place: str, *, final: bool = True) -> Screens:
    """Grey pictures, and the full screens too if all are exactly in ALE's palette.

    Without a `final` picture, the one before stands in.
    """
    full = _FullScreenPacker()

    def screens() -> Iterator[np.ndarray]:
        screen, values, scaled = None, None, False
        for picture in pictures:
            if isinstance(picture, Indexed):
                values, plain = picture.values, palette.to_grey(picture.values)
            else:
                scaled = scaled or _has_fractions(picture)
                plain = _grey_or_rgb(picture, place, scaled)
                values = palette.from_rgb(plain) if full.is_complete else None
            full.add(values)
            yield (screen := shrink(plain))
        if not final and screen is not None:
            full.add(values)
            yield screen

    grey = Screens.pack(screens())
    return replace(grey, full=full.finish())


class _FullScreenPacker:
    """Compresses screens as they arrive, and gives up at one that is missing or of another size."""

    def __init__(self) -> None:
        self.is_complete = True
        self._chunks: list[bytes] = []
        self._buffer: np.ndarray | None = None
        self._filled = 0
        self._compressor = zstandard.ZstdCompressor(level=FULL_ZSTD_LEVEL)

    def add(self, screen: np.ndarray | None) -> None:
        if screen is None or not self.is_complete:
            self.is_complete = False
            return
        if self._buffer is None:
            self._buffer = np.empty((FULL_CHUNK_SCREENS, *screen.shape), np.uint8)
        if screen.shape != self._buffer.shape[1:]:
            self.is_complete = False
            return
        if self._filled == FULL_CHUNK_SCREENS:
            self._flush(self._buffer)
        self._buffer[self._filled] = screen
        self._filled += 1

    def finish(self) -> FullScreens | None:
        if self._buffer is None or not self.is_complete:
            return None
        self._flush(self._buffer)
        return FullScreens(self._chunks, self._buffer.shape)

    def _flush(self, buffer: np.ndarray) -> None:
        buffer[self._filled :] = 0
        # A copy: the compressor's result keeps the memory of its worst case.
        self._chunks.append(bytes(memoryview(self._compressor.compress(buffer.data))))
        self._filled = 0
