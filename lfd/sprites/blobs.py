"""Find a screen's sprites, and how they move. All are uint8 [N, COLUMNS]."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from lfd.sprites.model import COLUMNS, NEW, PIECE, SPRITE, STILL, TRACKED

MAX_RECTANGLES, MAX_SPRITES = 8192, 1024
"""Limits for one screen. Only noise has more; what lies lowest is then left out."""
FLICKER_X, FLICKER_Y = 4, 6
"""A sprite has flickered out if none of its colour is within so many pixels on the next frame."""
MAX_MISMATCH = 60
"""The `_mismatch` from which two sprites, a step apart, no longer count as the same."""

njit: Any = numba.njit  # its types are not Python's
Sprite = Any
"""A record of the dtype SPRITE."""


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop once, and keep it on disk where that is possible."""
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return njit(function)


@compiled
def find(screen: np.ndarray, backdrop: int, max_size: tuple[int, int]) -> np.ndarray:
    """The shapes of one colour in ALE's palette values [H, W], from the top down."""
    rectangles, parents = _rectangles(screen)
    boxes, areas = records(table(rectangles).copy()), np.zeros(len(rectangles), np.int32)
    for index, rectangle in enumerate(rectangles):
        root = parents[index] = parents[parents[index]]  # a parent comes before its children
        box = boxes[root]
        box.left, box.right = min(box.left, rectangle.left), max(box.right, rectangle.right)
        box.bottom = max(box.bottom, rectangle.bottom)
        areas[root] += width(rectangle) * height(rectangle)
    count = 0
    for index, root in enumerate(parents):
        box = boxes[root]
        if width(box) > max_size[0] or height(box) > max_size[1]:
            rectangles[count] = rectangles[index]
            count += box.color != backdrop
        elif root == index:
            box.kind, box.fill = NEW, 255 * areas[root] // (width(box) * height(box))
            rectangles[count] = box
            count += 1
    return table(rectangles[: min(count, MAX_SPRITES)]).copy()


@compiled
def follow(now: np.ndarray, before: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The sprites of `now`, and those of the frame `before` that have flickered out, each with its
    move since `earlier`, which is what this gave a step ago."""
    result = np.empty((len(now) + len(before), COLUMNS), np.uint8)
    sprites, present, old = records(result), records(now), records(earlier)
    for index, sprite in enumerate(present):
        sprites[index] = sprite
    count, near = len(now), 0
    for sprite in records(before):
        if sprite.kind != PIECE:
            found = _neighbour(sprite, present, near)
            if found < 0:
                sprites[count] = sprite
                count += 1
            near = max(found, 0)
    near = 0
    for sprite in sprites[:count]:
        found = -1 if sprite.kind == PIECE else _most_similar(sprite, old, near)
        if found >= 0:
            sprite.kind, near = TRACKED, found
            sprite.move_x = STILL + middle_x(sprite) - middle_x(old[found])
            sprite.move_y = STILL + middle_y(sprite) - middle_y(old[found])
    return result[:count]


@njit
def records(sprites: np.ndarray) -> np.ndarray:
    """The same memory as [N] records. Numba counts the references to a row, which takes longer
    than the work on it, but not those to a record."""
    return np.ascontiguousarray(sprites).reshape(-1).view(SPRITE)


@njit
def table(sprites: np.ndarray) -> np.ndarray:
    return sprites.view(np.uint8).reshape(len(sprites), COLUMNS)


@njit
def width(sprite: Sprite) -> np.int64:
    return np.int64(sprite.right) - np.int64(sprite.left)


@njit
def height(sprite: Sprite) -> np.int64:
    return np.int64(sprite.bottom) - np.int64(sprite.top)


@njit
def middle_x(sprite: Sprite) -> np.int64:
    """In half pixels."""
    return np.int64(sprite.left) + np.int64(sprite.right)


@njit
def middle_y(sprite: Sprite) -> np.int64:
    return np.int64(sprite.top) + np.int64(sprite.bottom)


@compiled
def _rectangles(screen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of one colour, stacked where they are equal, and a union-find forest of those that
    touch, also at a corner."""
    rows, columns = screen.shape
    found, parents = np.empty(MAX_RECTANGLES, SPRITE), np.empty(MAX_RECTANGLES, np.uint32)
    # Indices are unsigned, which spares numba's test for negative ones.
    owners, ends = np.empty((2, columns), np.uint32), np.empty(columns, np.uint32)
    words, count, runs, side = screen.view(np.uint64), 0, 0, 0
    for y in range(rows):
        if y and _repeats(words, y):
            for run in range(runs):
                found[owners[side, run]].bottom = y + 1
            continue
        if count + columns > MAX_RECTANGLES:
            break
        above, side, runs_above, runs = side, 1 - side, runs, _run_ends(screen, y, ends)
        left, first = np.int64(0), 0
        for run in range(runs):
            right, color = np.int64(ends[run]), screen[y, np.uint32(left)] >> 1
            while first < runs_above and found[owners[above, first]].right < left:
                first += 1
            own, last = np.uint32(count), first
            while last < runs_above and found[owners[above, last]].left <= right:
                other = found[owners[above, last]]
                if other.color == color and other.left == left and other.right == right:
                    own = owners[above, last]
                last += 1
            if own == count:
                _begin(found[own], color, left, right, y)
                parents[own], count = own, count + 1
            found[own].bottom = y + 1
            for touching in range(first, last):
                if owners[above, touching] != own and found[owners[above, touching]].color == color:
                    _join(parents, owners[above, touching], own)
            owners[side, run], left = own, right
    return found[:count], parents[:count]


@njit
def _repeats(words: np.ndarray, y: int) -> bool:
    """Whether a row equals the one above."""
    differences = np.uint64(0)
    for x in range(words.shape[1]):
        differences |= words[np.uint32(y), x] ^ words[np.uint32(y - 1), x]
    return not differences


@njit
def _run_ends(screen: np.ndarray, y: int, ends: np.ndarray) -> int:
    """Fill `ends` for a row's runs of one colour, without a branch. Gives their number."""
    runs, row, before = 0, np.uint32(y), screen[y, 0]
    for x in range(screen.shape[1]):
        ends[np.uint32(runs)] = x
        runs += screen[row, x] != before
        before = screen[row, x]
    ends[runs] = screen.shape[1]
    return runs + 1


@njit
def _begin(piece: Sprite, color: int, left: int, right: int, top: int) -> None:
    piece.kind, piece.color, piece.fill, piece.mirrored = PIECE, color, 255, 0
    piece.left, piece.right, piece.top = left, right, top
    piece.move_x = piece.move_y = STILL


@njit
def _join(parents: np.ndarray, one: int, other: int) -> None:
    while parents[one] != one:
        parents[one] = parents[parents[one]]
        one = parents[one]
    while parents[other] != other:
        other = parents[other]
    parents[max(one, other)] = min(one, other)


@njit
def _neighbour(sprite: Sprite, others: np.ndarray, start: int) -> int:
    """The index of one of its colour nearby, or -1. Screens change little, so the search starts
    where the last one ended, and wraps round."""
    for index in range(start - len(others), start):
        other = others[index]
        if (
            other.color == sprite.color
            and other.left < sprite.right + FLICKER_X
            and sprite.left < other.right + FLICKER_X
            and other.top < sprite.bottom + FLICKER_Y
            and sprite.top < other.bottom + FLICKER_Y
        ):
            return index + len(others) * (index < 0)
    return -1


@njit
def _most_similar(sprite: Sprite, others: np.ndarray, start: int) -> int:
    """The index of the sprite of its colour that differs least, or -1."""
    best, least = -1, np.int64(MAX_MISMATCH)
    for index in range(start - len(others), start):
        other = others[index]
        if other.color == sprite.color and other.kind != PIECE:
            mismatch = _mismatch(sprite, other)
            if mismatch < least:
                best, least = index + len(others) * (index < 0), mismatch
            if not mismatch:
                break
    return best


@njit
def _mismatch(one: Sprite, other: Sprite) -> np.int64:
    """How far the four edges have moved, plus twice the change in width and height."""
    left, top = np.int64(one.left) - other.left, np.int64(one.top) - other.top
    wider, taller = width(one) - width(other), height(one) - height(other)
    edges = abs(left) + abs(left + wider) + abs(top) + abs(top + taller)
    return edges + 2 * abs(wider) + 2 * abs(taller)
