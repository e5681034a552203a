"""From image files and arrays of any usual layout to stored frames."""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lfd.atari import palette
from lfd.atari.screen import shrink
from lfd.common.errors import LfdError, reading
from lfd.episode import SCREEN_SHAPE, Chunks, Screens
from lfd.formats.base import LIMITS, check_limit
from lfd.formats.files import HIDDEN, IMAGES, natural

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
MIN_SIDE = 16


def images_in(folder: Path) -> list[Path]:
    """A folder's image files, in the order of the numbers in their names."""
    files = sorted(folder.iterdir(), key=lambda file: natural(file.name)) if folder.is_dir() else []
    return [f for f in files if f.suffix.lower() in IMAGES and not f.name.startswith(HIDDEN)]


def read_image(file: Path, name: str) -> np.ndarray:
    name = f"{name} picture {file.name if file.exists() else file}"
    with reading(name), file.open("rb") as content:
        return decode(content.read(min(file.stat().st_size, LIMITS["bytes in an image"] + 1)), name)


def decode(content: bytes, name: str) -> np.ndarray:
    """PNG or JPEG -> uint8 RGB, or four channels if the fourth is not opaque, as in a stack."""
    check_limit(name, "bytes in an image", len(content))
    with reading(name):
        check_shape(name, _image_size(content))  # before any pixel is unpacked
        is_rgba = content.startswith(PNG) and content[24:26] == b"\x08\x06"
        mode = cv2.IMREAD_UNCHANGED if is_rgba else cv2.IMREAD_COLOR
        if (image := cv2.imdecode(np.frombuffer(content, np.uint8), mode)) is None:
            raise ValueError("a damaged picture")
        keeps_alpha = is_rgba and (image[..., 3] != 255).any()
        return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA if keeps_alpha else cv2.COLOR_BGR2RGB)


def _image_size(content: bytes) -> tuple[int, ...]:
    if content.startswith(JPEG):
        at = len(JPEG)
        while content[at + 1] not in (0xC0, 0xC1, 0xC2):  # the markers that start a frame
            at += 2 + int.from_bytes(content[at + 2 : at + 4])
        return struct.unpack_from(">HH", content, at + 5)
    at, kind = len(PNG), b""
    while kind != b"IEND":  # check each chunk, since libpng would print its complaints
        length, kind = struct.unpack_from(">I4s", content.ljust(at + 8), at)
        end = at + 8 + length
        if zlib.crc32(content[at + 4 : end]).to_bytes(4) != content[end : end + 4]:
            raise ValueError("a damaged PNG" if content.startswith(PNG) else "neither PNG nor JPEG")
        at = end + 4
    return struct.unpack_from(">II", content, 16)[::-1]


def is_frame(shape: tuple[int, ...]) -> bool:
    return sum(side >= MIN_SIDE for side in shape) == 2 and len(shape) <= 4 and 0 not in shape


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if not is_frame(shape):
        raise LfdError(f"{name}: observations of shape {shape} are not pictures; give screens")
    check_limit(name, "pixels a side", max(shape))
    check_limit(name, "bytes in an image", math.prod(shape))


def _channels_last(frames: Iterable[np.ndarray], name: str) -> Iterator[np.ndarray]:
    """uint8 [H, W, C]. Pixels run from 0 to 1 from the first frame that shows fractions."""
    scaled = False
    for frame in frames:
        check_shape(name, frame.shape)
        if frame.dtype != np.uint8:
            scaled = scaled or bool(0 <= frame.min() <= frame.max() <= 1 and (frame % 1).any())
            frame = np.rint(frame * np.float32(255)) if scaled else frame
            if not np.isin(frame, np.arange(256)).all():
                raise LfdError(f"{name}: its pixels are not 0 to 255, nor 0 to 1; save uint8")
        sides = [axis for axis, side in enumerate(frame.shape) if side >= MIN_SIDE]
        frame = np.moveaxis(frame.astype(np.uint8, copy=False), sides, (0, 1))
        if frame.ndim == 4:  # a stack of colour or grey frames, on either of the two other axes
            is_last = frame.shape[3] not in (1, 3) and frame.shape[2] in (1, 3)
            frame = frame[..., -1] if is_last else frame[:, :, -1]
        yield np.atleast_3d(frame)


def _newest(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Grey or RGB. Channels that move on by one from frame to frame are a stack, and no colours."""

    def moves(old: np.ndarray, new: np.ndarray) -> bool:
        return np.array_equal(old[::4, :, 1:], new[::4, :, :-1]) and (
            np.array_equal(old[..., 1:], new[..., :-1])
        )

    before: Any = None
    frame: Any = next(frames, None)
    for after in chain(frames, [None]) if frame is not None else ():
        pairs: Any = [p for p in ((before, frame), (frame, after)) if all(x is not None for x in p)]
        height, width, channels = frame.shape
        last = frame[..., -1]
        if channels == 4 and (last.min() == 255 or (height != width and not last.any())):
            yield frame[..., :3]
        elif channels == 1 or (pairs and all(moves(old, new) for old, new in pairs)):
            yield frame if channels == 3 and (frame == frame[..., :1]).all() else last
        elif pairs and all(moves(new, old) for old, new in pairs):  # the newest comes first
            yield frame[..., 0]
        else:
            yield last if channels % 3 else frame[..., -3:]
        before, frame = frame, after


def pack(
    frames: Iterable[np.ndarray], name: str, *, final: bool = True, indexed: bool = False
) -> Screens:
    """Grey frames, and full screens too if all are exactly in ALE's palette.

    Without a `final` frame, the one before stands in. `indexed` frames hold palette values.
    """
    # On Atari-HEAD, larger chunks save under 5%, and level 12 saves 9% in twice the time.
    full, is_full, came_resized = Chunks(size=64, level=7), True, False

    def grey() -> Iterator[np.ndarray]:
        nonlocal is_full, came_resized
        frame = None
        for frame in frames if indexed else _newest(_channels_last(frames, name)):
            frame, came_resized = np.ascontiguousarray(frame), frame.shape[:2] == SCREEN_SHAPE
            values = frame if indexed else palette.from_rgb(frame) if is_full else None
            is_full = is_full and values is not None and full.add(values)
            yield (frame := shrink(palette.to_grey(frame) if indexed else frame))
        if not final and frame is not None:
            is_full = is_full and values is not None and full.add(values)
            yield frame

    screens = Screens.pack(grey())
    return replace(screens, full=full.finish() if is_full else None, came_resized=came_resized)
