"""Find a screen's sprites, and how they move. All are uint8 [N, COLUMNS]."""

import numpy as np
from numba import njit

from lfd.sprites.compiling import compiled
from lfd.sprites.model import (
    BOTTOM,
    COLOR,
    COLUMNS,
    FILL,
    KIND,
    LEFT,
    MOVE_X,
    MOVE_Y,
    NEW,
    PIECE,
    RIGHT,
    STILL,
    TOP,
    TRACKED,
)

MAX_RECTANGLES, MAX_SPRITES = 8192, 1024
"""On one screen. Only noise has more, and then the lowest are left out."""
FLICKER_X, FLICKER_Y = 4, 6
"""A sprite has flickered out if none of its colour is within so many pixels on the next frame."""
MAX_MISMATCH = 60
"""Between a sprite and what it was a step before; see `_mismatch`."""


@compiled
def find(screen: np.ndarray, backdrop: int, max_size: tuple[int, int]) -> np.ndarray:
    """The shapes of one colour in ALE's palette values [H, W], from the top down."""
    rectangles, parents = _rectangles(screen)
    boxes, areas = rectangles.copy(), np.zeros(len(rectangles), np.int32)
    for index, rectangle in enumerate(rectangles):
        root = parents[index] = parents[parents[index]]  # a parent comes before its children
        boxes[root, LEFT] = min(boxes[root, LEFT], rectangle[LEFT])
        boxes[root, RIGHT] = max(boxes[root, RIGHT], rectangle[RIGHT])
        boxes[root, BOTTOM] = max(boxes[root, BOTTOM], rectangle[BOTTOM])
        areas[root] += width(rectangle) * height(rectangle)
    count = 0
    for index, root in enumerate(parents):
        box = boxes[root]
        if width(box) > max_size[0] or height(box) > max_size[1]:
            if box[COLOR] != backdrop:
                _copy(rectangles[index], rectangles[count])
                count += 1
        elif root == index:
            box[KIND], box[FILL] = NEW, 255 * areas[root] // (width(box) * height(box))
            _copy(box, rectangles[count])
            count += 1
    return rectangles[: min(count, MAX_SPRITES)].copy()


@compiled
def follow(now: np.ndarray, before: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The sprites of `now`, and those of the frame `before` that have flickered out, each with its
    move since `earlier`, which is what this gave a step ago."""
    sprites, count, near = np.concatenate((now, before)), len(now), 0
    for sprite in before:
        if sprite[KIND] != PIECE:
            found = _neighbour(sprite, now, near)
            if found < 0:
                _copy(sprite, sprites[count])
                count += 1
            near = max(found, 0)
    near = 0
    for sprite in sprites[:count]:
        found = -1 if sprite[KIND] == PIECE else _most_similar(sprite, earlier, near)
        if found >= 0:
            sprite[KIND], near = TRACKED, found
            sprite[MOVE_X] = STILL + middle_x(sprite) - middle_x(earlier[found])
            sprite[MOVE_Y] = STILL + middle_y(sprite) - middle_y(earlier[found])
    return sprites[:count]


@njit(inline="always")
def width(sprite: np.ndarray) -> np.int64:
    return np.int64(sprite[RIGHT]) - np.int64(sprite[LEFT])


@njit(inline="always")
def height(sprite: np.ndarray) -> np.int64:
    return np.int64(sprite[BOTTOM]) - np.int64(sprite[TOP])


@njit(inline="always")
def middle_x(sprite: np.ndarray) -> np.int64:
    """In half pixels."""
    return np.int64(sprite[LEFT]) + np.int64(sprite[RIGHT])


@njit(inline="always")
def middle_y(sprite: np.ndarray) -> np.int64:
    return np.int64(sprite[TOP]) + np.int64(sprite[BOTTOM])


@compiled
def _rectangles(screen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of one colour, stacked where they are equal, and a union-find forest of those that
    touch, also at a corner."""
    rows, columns = screen.shape
    found, parents = (
        np.empty((MAX_RECTANGLES, COLUMNS), np.uint8),
        np.empty(MAX_RECTANGLES, np.int32),
    )
    above, here = np.empty(columns, np.int32), np.empty(columns, np.int32)
    words, count, runs_above = screen.view(np.uint64), 0, 0
    for y in range(rows):
        if y and _equal(words[y], words[y - 1]):
            for run in above[:runs_above]:
                found[run, BOTTOM] = y + 1
            continue
        if count + columns > MAX_RECTANGLES:
            break
        right = runs = first = 0
        while right < columns:
            left, value = right, screen[y, right]
            while right < columns and screen[y, right] == value:
                right += 1
            while first < runs_above and found[above[first], RIGHT] < left:
                first += 1
            own, last = count, first
            while last < runs_above and found[above[last], LEFT] <= right:
                run, last = above[last], last + 1
                same_span = found[run, LEFT] == left and found[run, RIGHT] == right
                if same_span and found[run, COLOR] == value >> 1:
                    own = run
            if own == count:
                _begin(found[own], value >> 1, left, right, y)
                parents[own], count = own, count + 1
            found[own, BOTTOM] = y + 1
            for touching in range(first, last):
                if found[above[touching], COLOR] == value >> 1:
                    _join(parents, above[touching], own)
            here[runs], runs = own, runs + 1
        above, here, runs_above = here, above, runs
    return found[:count], parents[:count]


@njit(inline="always")
def _begin(rectangle: np.ndarray, color: int, left: int, right: int, top: int) -> None:
    for column in range(COLUMNS):
        rectangle[column] = 0
    rectangle[KIND], rectangle[COLOR], rectangle[FILL] = PIECE, color, 255
    rectangle[LEFT], rectangle[RIGHT], rectangle[TOP] = left, right, top
    rectangle[MOVE_X] = rectangle[MOVE_Y] = STILL


@njit(inline="always")
def _join(parents: np.ndarray, one: int, other: int) -> None:
    while parents[one] != one:
        parents[one] = parents[parents[one]]
        one = parents[one]
    while parents[other] != other:
        other = parents[other]
    parents[max(one, other)] = min(one, other)


@njit(inline="always")
def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    differences = np.uint64(0)
    for index in range(len(one)):
        differences |= one[index] ^ other[index]
    return not differences


@njit(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for column in range(COLUMNS):
        target[column] = source[column]


@njit(inline="always")
def _neighbour(sprite: np.ndarray, others: np.ndarray, start: int) -> int:
    """The index of one of its colour nearby, or -1. Screens change little, so the search starts
    where the last one ended."""
    for turn in range(len(others)):
        index = start + turn if start + turn < len(others) else start + turn - len(others)
        other = others[index]
        if (
            other[COLOR] == sprite[COLOR]
            and other[LEFT] < sprite[RIGHT] + FLICKER_X
            and sprite[LEFT] < other[RIGHT] + FLICKER_X
            and other[TOP] < sprite[BOTTOM] + FLICKER_Y
            and sprite[TOP] < other[BOTTOM] + FLICKER_Y
        ):
            return index
    return -1


@njit(inline="always")
def _most_similar(sprite: np.ndarray, others: np.ndarray, start: int) -> int:
    """The index of the sprite of its colour that differs least, or -1."""
    best, least = -1, np.int64(MAX_MISMATCH)
    for turn in range(len(others)):
        index = start + turn if start + turn < len(others) else start + turn - len(others)
        other = others[index]
        if other[COLOR] == sprite[COLOR] and other[KIND] != PIECE:
            mismatch = _mismatch(sprite, other)
            if mismatch < least:
                best, least = index, mismatch
            if not mismatch:
                break
    return best


@njit(inline="always")
def _mismatch(one: np.ndarray, other: np.ndarray) -> np.int64:
    """How far the four edges have moved, plus twice the change in width and height."""
    total = 2 * abs(width(one) - width(other)) + 2 * abs(height(one) - height(other))
    for edge in range(LEFT, BOTTOM + 1):
        total += abs(np.int64(one[edge]) - np.int64(other[edge]))
    return total
