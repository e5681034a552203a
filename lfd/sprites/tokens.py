"""From screens to the sprites that a network sees, alike in training and in play.

Sprites are uint8 [N, COLUMNS]. `find` and `follow` give all of a step's, and `tokens` picks some.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numba
import numpy as np

from lfd.sprites.model import (
    COLUMNS,
    LARGE_SIZE,
    NEW,
    PIECE,
    SCREEN_WIDTH,
    SPRITE,
    STILL,
    TOKENS,
    TRACKED,
    USUAL_HEIGHT,
    SpriteModel,
)

MAX_RECTANGLES, MAX_SPRITES = 8192, 1024
"""Limits for one screen. Only noise has more; what lies lowest is then left out."""
FLICKER_X, FLICKER_Y = 4, 6
"""A sprite has flickered out if none of its colour is within so many pixels on the next frame."""
MAX_MISMATCH = 60
"""The `_mismatch` from which two sprites, a step apart, no longer count as the same."""
TRAIT_SIZES = (128, LARGE_SIZE[0] + 1, LARGE_SIZE[1] + 1, 16, 64, 21)
"""How many values each of `traits` takes."""
TRAIT_STARTS = np.cumsum([0, *TRAIT_SIZES])
TURN_COST = 48
"""Pixels added to a sprite's distance for each nearer one of its kind, so kinds take turns."""
SLOTS = 4096
"""More than there are sprites, so that one integer can hold a rank and an index."""

njit: Any = numba.njit  # its types are not Python's
Sprite = Any
"""A record of the dtype SPRITE."""


def step(
    before: np.ndarray | None, after: np.ndarray, earlier: np.ndarray | None, model: SpriteModel
) -> np.ndarray:
    """All of a step's sprites, from its last screen, the one before, and the last step's result."""
    now = find(after, model.backdrop, model.max_size)
    flickered = now[:0] if before is None else find(before, model.backdrop, model.max_size)
    return follow(now, flickered, now if earlier is None else earlier)


def steps(
    screens: Iterable[np.ndarray], stride: int, flicker: bool, model: SpriteModel
) -> Iterator[np.ndarray]:
    """What `step` gives at each of a recording's screens, of which a step spans `stride`."""
    past: deque[np.ndarray] = deque(maxlen=stride)
    before = None
    for screen in screens:
        now = find(screen, model.backdrop, model.max_size)
        flickered = before if flicker and before is not None else now[:0]
        past.append(follow(now, flickered, past[0] if past else now))
        yield past[-1]
        before = now


def tokens(sprites: np.ndarray, model: SpriteModel) -> np.ndarray:
    """uint8 [TOKENS, COLUMNS]: the avatar, then by turns the nearest sprite of each kind."""
    return _nearest(sprites, model.avatar_scores)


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


@njit
def traits(sprite: Sprite) -> tuple[np.int64, ...]:
    """Indices into `SpriteModel.avatar`, for its colour, width, height, area, row and column."""
    area = width(sprite) * height(sprite) * sprite.fill / 255
    return (
        np.int64(sprite.color),
        TRAIT_STARTS[1] + width(sprite),
        TRAIT_STARTS[2] + height(sprite),
        TRAIT_STARTS[3] + min(15, np.int64(np.sqrt(area + 0.5))),
        TRAIT_STARTS[4] + middle_y(sprite) // 8,
        TRAIT_STARTS[5] + middle_x(sprite) // 16,
    )


@njit
def _avatar(sprites: np.ndarray, scores: np.ndarray) -> int:
    """Its index, or -1."""
    best, highest = -1, -np.inf
    for index in range(len(sprites) if len(scores) else 0):
        if sprites[index].kind != PIECE:
            score = 0.0
            for trait in traits(sprites[index]):
                score += scores[trait]
            if score > highest:
                best, highest = index, score
    return best


@compiled
def _nearest(found: np.ndarray, scores: np.ndarray) -> np.ndarray:
    result = np.zeros((TOKENS, COLUMNS), np.uint8)
    sprites, chosen = records(found), records(result)
    avatar, first = _avatar(sprites, scores), chosen[0]
    if avatar < 0:
        first.kind, first.move_x, first.move_y = TRACKED, STILL, STILL
        first.left = first.right = SCREEN_WIDTH // 2
        first.top = first.bottom = USUAL_HEIGHT // 2
    else:
        chosen[0] = sprites[avatar]
    ranks, count = np.empty(len(sprites), np.uint32), 0
    for index, sprite in enumerate(sprites):
        gap_x = abs(middle_x(sprite) - middle_x(first)) - width(sprite)
        gap_y = abs(middle_y(sprite) - middle_y(first)) - height(sprite)
        ranks[count] = (max(gap_x, 0) + max(gap_y, 0)) * SLOTS + index
        count += index != avatar
    ranks, turns = _sorted(ranks[:count]), np.zeros(128 * 32, np.int16)
    for position, rank in enumerate(ranks):
        sprite = sprites[rank % SLOTS]
        # A sprite that moves counts as half as far away.
        distance, kind = rank // SLOTS >> (1 + _moves(sprite)), _kind(sprite)
        cost = min(SLOTS - 1, turns[kind] * TURN_COST + distance)
        ranks[position] = cost * SLOTS + rank % SLOTS
        turns[kind] += 1
    for position, rank in enumerate(_sorted(ranks)[: TOKENS - 1]):
        chosen[1 + position] = sprites[rank % SLOTS]
    return result


@njit
def _sorted(ranks: np.ndarray) -> np.ndarray:
    """A radix sort on the part above the index: several times faster than numba's own sort."""
    for shift in (12, 18):
        starts, result = np.zeros(65, np.uint32), np.empty_like(ranks)
        for rank in ranks:
            starts[(rank >> shift & 63) + 1] += 1
        for digit in range(64):
            starts[digit + 1] += starts[digit]
        for rank in ranks:
            result[starts[rank >> shift & 63]] = rank
            starts[rank >> shift & 63] += 1
        ranks = result
    return ranks


@njit
def _moves(sprite: Sprite) -> bool:
    return sprite.move_x != STILL or sprite.move_y != STILL


@njit
def _kind(sprite: Sprite) -> np.int64:
    """Colour, size and motion. Without the size, doors would crowd out a key of their colour."""
    if sprite.kind == PIECE:
        return np.int64(sprite.color) * 32 + 16
    tallness = np.int64(height(sprite) > 2) + (height(sprite) > 6) + (height(sprite) > 11)
    return np.int64(sprite.color) * 32 + 4 * tallness + 2 * (width(sprite) > 4) + _moves(sprite)
