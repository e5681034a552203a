"""From screens to the sprites that a network sees, alike in training and in play."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from lfd.sprites.blobs import (
    Sprite,
    compiled,
    find,
    follow,
    height,
    middle_x,
    middle_y,
    njit,
    records,
    width,
)
from lfd.sprites.model import (
    COLUMNS,
    LARGE_SIZE,
    PIECE,
    SCREEN_WIDTH,
    STILL,
    TOKENS,
    TRACKED,
    USUAL_HEIGHT,
    SpriteModel,
)

TRAIT_SIZES = (128, LARGE_SIZE[0] + 1, LARGE_SIZE[1] + 1, 16, 64, 21)
"""How many values each of `traits` takes."""
TRAIT_STARTS = np.cumsum([0, *TRAIT_SIZES])
TURN_COST = 48
"""Pixels added to a sprite's distance for each nearer one of its kind, so kinds take turns."""
SLOTS = 4096
"""More than there are sprites, so that one integer can hold a rank and an index."""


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
