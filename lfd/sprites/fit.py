"""Fit a game's `SpriteModel` to short clips of its training episodes.

The avatar is found from recordings alone: it is the sprite whose moves best predict the joystick.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lfd.atari.actions import AXES
from lfd.sprites.model import (
    COLOR,
    COLUMNS,
    EMPTY,
    KIND,
    LARGE_SIZE,
    LEFT,
    MOVE_X,
    MOVE_Y,
    NEW,
    PALETTE_SIZE,
    PIECE,
    STILL,
    TOKENS,
    TOP,
    SpriteModel,
)
from lfd.sprites.tokens import TRAIT_SIZES, TRAIT_STARTS, compiled, records, steps, tokens, traits

REACTION_FRAMES = range(2, 7)
"""A key that was down so many frames ago shows in the avatar's last move."""
MIN_GAIN, CLEAR_GAIN = 0.03, 0.2
"""The information, in nats, that an avatar's moves give about the joystick. Below the first there
is no avatar, and below the second larger sprites are tried too."""
MIN_CORRELATION = 0.25
"""Above this, an axis of the joystick counts as moving the avatar along one of the screen."""
MAX_LAG_FRAMES, MIN_LAG_FRAMES = 240, 20
"""The range of `life_lag`. A shorter lag could be a mere pause in the player's moves."""
JOYSTICK = np.array(AXES)[:, 1:]
"""For each full-set action, up and right."""


@dataclass(frozen=True)
class Clip:
    """Consecutive rows of an episode."""

    screens: Callable[[], Iterable[np.ndarray]]
    keys: np.ndarray
    """A full-set id for each row."""
    row_frames: int
    stride: int
    """Rows in an agent's step."""

    def sprites(self, flicker: bool, model: SpriteModel) -> list[np.ndarray]:
        return list(steps(self.screens(), self.stride, flicker, model))

    def earlier_keys(self, frames: int) -> np.ndarray:
        rows = max(1, round(frames / self.row_frames))
        return self.keys[np.maximum(np.arange(len(self.keys)) - rows, 0)]


def fit(
    clips: Sequence[Clip], deaths: Sequence[Clip], actions: Sequence[int], flicker: bool
) -> SpriteModel:
    """`clips` sample the play evenly, and each of `deaths` ends where a life is taken."""
    firsts = (screen for clip in clips for screen in islice(clip.screens(), 1))
    pixels = sum(np.bincount(screen.ravel() >> 1, minlength=128) for screen in firsts)
    keys = [np.concatenate([clip.earlier_keys(lag) for clip in clips]) for lag in REACTION_FRAMES]
    joystick = JOYSTICK[np.stack(keys, axis=1)]
    directions = np.eye(DIRECTIONS)[(joystick + 1) @ (3, 1)].mean(1)

    def with_avatar(model: SpriteModel) -> tuple[float, SpriteModel, list[np.ndarray]]:
        screens = [sprites for clip in clips for sprites in clip.sprites(flicker, model)]
        avatar, gain = fit_avatar(screens, directions)
        return gain, replace(model, avatar=avatar), screens

    gain, model, screens = with_avatar(SpriteModel(backdrop=int(np.argmax(pixels))))
    if gain < CLEAR_GAIN:
        large = with_avatar(replace(model, max_size=LARGE_SIZE))
        if large[0] > max(MIN_GAIN, 1.5 * gain):
            gain, model, screens = large
    seen = np.array([tokens(sprites, model) for sprites in screens])
    with warnings.catch_warnings(action="ignore"):  # an axis may never move
        both = np.corrcoef(moves(seen[:, 0]).clip(-8, 8).T, joystick.mean(1).T)
    correlations = np.nan_to_num(both[:2, 2:])  # of x and y, with up and right
    # What goes left when the joystick goes right is the scenery of a first-person view.
    if gain < MIN_GAIN or correlations[0, 1] < -MIN_CORRELATION:
        model, correlations = replace(model, avatar=()), np.zeros((2, 2))
        seen = np.array([tokens(sprites, model) for sprites in screens])

    present = seen[..., KIND] != EMPTY
    counts = np.bincount(seen[..., COLOR][present])
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return replace(
        model,
        palette=tuple(commonest[: PALETTE_SIZE - 1].tolist()),
        tokens=min(TOKENS, (int(present.sum(1).max()) + 11) // 8 * 8),
        mirrors=_mirrors(np.abs(correlations), actions),
        life_lag=_life_lag(deaths, model, flicker) if model.avatar else 0,
    )


def _mirrors(tied: np.ndarray, actions: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Which keys swap is read from the recordings, since in some games RIGHT moves up."""
    axes = [AXES[action] for action in actions]

    def mirror(side: int) -> tuple[int, ...]:
        moves_it = tied[side] > MIN_CORRELATION
        up, right = np.where(moves_it & (tied[side] >= tied[1 - side]), -1, 1)
        turned = [(fire, up * y, right * x) for fire, y, x in axes]
        # Where both axes move it, as on a diagonal grid, no swap of keys is the mirror image.
        is_clear = up != right and not moves_it.all() and set(turned) <= set(axes)
        return tuple(map(axes.index, turned)) if is_clear else ()

    return mirror(0), mirror(1)


def _life_lag(deaths: Sequence[Clip], model: SpriteModel, flicker: bool) -> int:
    """For how long the joystick has stopped moving the avatar, when the game takes a life."""
    lags = []
    for clip in deaths:
        avatars = np.array([tokens(s, model)[0] for s in clip.sprites(flicker, model)])
        steered = moves(avatars).any(1) & JOYSTICK[clip.keys].any(1)
        # Three consecutive rows, since a dying avatar twitches.
        (rows,) = (steered[2:] & steered[1:-1] & steered[:-2]).nonzero()
        rows_since = len(steered) - rows[-1] - 1 if len(rows) else len(steered)
        lags.append(rows_since * clip.row_frames)
    # A low quantile, since people also let go of the joystick before the fatal moment.
    lag = int(np.percentile(lags, 25)) if lags else 0
    return lag if lag > MIN_LAG_FRAMES else 0


DIRECTIONS = 9
MAX_CANDIDATES = 256
MIN_MOVING = 0.02
"""A colour can be the avatar's if a sprite of it moves on this share of the screens."""
RULED_OUT = -50.0
BATCH_SIZE, STEPS, LEARNING_RATE = 256, 250, 0.1
PATH_CANDIDATES, JUMP_PIXELS, JUMP_COST = 12, 8, 100.0
EVIDENCE_WEIGHT = 3.0
"""How much the path favours moves that fit the joystick. It keeps the path off still sprites."""
SIZES, POSITIONS = slice(TRAIT_STARTS[1], TRAIT_STARTS[4]), slice(TRAIT_STARTS[4], None)


def fit_avatar(
    screens: Sequence[np.ndarray], directions: np.ndarray
) -> tuple[tuple[float, ...], float]:
    """`SpriteModel.avatar`, from the sprites of consecutive screens and, for each, the shares
    [DIRECTIONS] of the joystick's directions just before.

    Also gives the gain, in nats, with which the avatar's moves tell those directions.
    """
    moving = sum(np.bincount(s[moves(s).any(1), COLOR], minlength=128) for s in screens)
    mobile = np.asarray(moving) > MIN_MOVING * len(screens)
    found = [s[(s[:, KIND] != PIECE) & mobile[s[:, COLOR]]][:MAX_CANDIDATES] for s in screens]
    if not (shown := [index for index, sprites in enumerate(found) if len(sprites)]):
        return (), 0.0
    candidates = _Candidates([found[index] for index in shown])
    scores, evidence = _by_joystick(
        candidates, torch.tensor(directions[shown], dtype=torch.float32)
    )
    # An avatar does not jump about, so learn again from the likeliest unbroken path.
    path = _steadiest_path(candidates, scores, evidence)
    scores = _by_labels(candidates, torch.tensor(path))
    gain = evidence.gather(1, candidates.all_logits(scores).argmax(1, keepdim=True)).sum()
    scores[: len(mobile)][torch.from_numpy(~mobile)] = RULED_OUT
    return tuple(round(score, 3) for score in scores.tolist()), float(gain) / len(screens)


def moves(sprites: np.ndarray) -> np.ndarray:
    """[N, 2] in half pixels. A move of one is only a change of shape, and counts as 0."""
    moved = sprites[..., [MOVE_X, MOVE_Y]].astype(np.int16) - STILL
    return moved * (np.abs(moved) > 1)


class _Candidates:
    """The sprites that might be the avatar, padded to [screens, K]."""

    def __init__(self, screens: Sequence[np.ndarray]) -> None:
        self.sprites = np.zeros((len(screens), max(map(len, screens)), COLUMNS), np.uint8)
        for row, sprites in zip(self.sprites, screens, strict=True):
            row[: len(sprites)] = sprites
        self.traits = torch.from_numpy(_all_traits(self.sprites))
        self.absent = torch.from_numpy(self.sprites[..., KIND] == EMPTY)
        directions = (np.sign(moves(self.sprites)) + 1) @ np.array([3, 1], np.int16)
        self.moves = torch.from_numpy(
            np.where(self.sprites[..., KIND] == NEW, DIRECTIONS, directions)
        )

    def __len__(self) -> int:
        return len(self.sprites)

    def logits(self, scores: Tensor, rows: Tensor) -> Tensor:
        """[rows, K]: of being the avatar."""
        own = self.traits[rows]
        sums = scores.index_select(0, own.flatten().int()).view(own.shape).sum(-1)
        return sums.masked_fill(self.absent[rows], -1e4)

    def all_logits(self, scores: Tensor) -> Tensor:
        return torch.cat(
            [self.logits(scores, rows) for rows in torch.arange(len(self)).split(1024)]
        )


def _by_joystick(candidates: _Candidates, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Maximise the likelihood of the directions, with the avatar as a hidden variable. Gives the
    scores, and each candidate's evidence [screens, K]: the log of a likelihood ratio."""
    scores = torch.zeros(TRAIT_STARTS[-1], requires_grad=True)
    given_move = torch.zeros(DIRECTIONS + 1, DIRECTIONS, requires_grad=True)
    prior = (directions.mean(0) + 1e-3).log().log_softmax(0)

    def evidence(rows: Tensor) -> Tensor:
        by_move = directions[rows] @ ((given_move + prior).log_softmax(1) - prior).T
        return by_move.gather(1, candidates.moves[rows].long())

    def loss(rows: Tensor, progress: float) -> Tensor:
        joint = candidates.logits(scores, rows).log_softmax(1) + evidence(rows)
        # Positions are regularised more at first, or they would fit any sprite that passes by.
        positions = scores[POSITIONS].square().sum() * (1.2e-3 if progress < 0.6 else 2e-4)
        return positions + 2e-4 * scores[SIZES].square().sum() - joint.logsumexp(1).mean()

    _minimise(loss, [scores, given_move], len(candidates))
    with torch.no_grad():
        return scores.detach(), evidence(torch.arange(len(candidates)))


def _steadiest_path(candidates: _Candidates, scores: Tensor, evidence: Tensor) -> np.ndarray:
    """A candidate for each screen, by Viterbi's algorithm. A jump or a new colour costs."""
    logits = candidates.all_logits(scores).numpy()
    best = np.argsort(-logits, axis=1, kind="stable")[:, :PATH_CANDIDATES]
    logits = np.take_along_axis(logits, best, 1)
    fitness = np.where(logits < -1e3, -np.inf, np.maximum(logits - logits[:, :1], -3))
    fitness += EVIDENCE_WEIGHT * np.take_along_axis(evidence.numpy(), best, 1)
    sprites = np.take_along_axis(candidates.sprites, best[..., None], 1).astype(np.int16)
    now, before = sprites[1:, :, None], sprites[:-1, None]
    jumps = abs(now[..., LEFT] - before[..., LEFT]) + abs(now[..., TOP] - before[..., TOP])
    costs = (4 * (jumps - JUMP_PIXELS)).clip(0, int(JUMP_COST))
    costs[now[..., COLOR] != before[..., COLOR]] = JUMP_COST
    totals, came_from = fitness[0], []
    for cost, own in zip(costs, fitness[1:], strict=True):
        came_from.append((totals - cost).argmax(1))
        totals = (totals - cost).max(1) + own
    path = [totals.argmax()]
    for choices in reversed(came_from):
        path.append(choices[path[-1]])
    return best[np.arange(len(best)), path[::-1]]


def _by_labels(candidates: _Candidates, labels: Tensor) -> Tensor:
    scores = torch.zeros(TRAIT_STARTS[-1], requires_grad=True)
    sizeless = torch.ones(len(scores))
    sizeless[SIZES] = 0

    def loss(rows: Tensor, progress: float) -> Tensor:
        # Half of the screens go without sizes, since an avatar may look otherwise in a later level.
        halves = zip((scores, scores * sizeless), rows.chunk(2), strict=True)
        logits = torch.cat([candidates.logits(*half) for half in halves])
        return cross_entropy(logits, labels[rows]) + 1e-4 * scores.square().sum()

    _minimise(loss, [scores], len(candidates))
    return scores.detach()


@torch.enable_grad()
def _minimise(loss: Callable[[Tensor, float], Tensor], weights: list[Tensor], size: int) -> None:
    """With a seed of its own, so that every run on the same episodes shares one fit."""
    optimizer, generator = torch.optim.Adam(weights, LEARNING_RATE), torch.Generator()
    for step in range(STEPS):
        optimizer.zero_grad()
        loss(torch.randint(size, (BATCH_SIZE,), generator=generator), step / STEPS).backward()
        optimizer.step()


@compiled
def _all_traits(sprites: np.ndarray) -> np.ndarray:
    found = np.empty((*sprites.shape[:2], len(TRAIT_SIZES)), np.int16)
    for screen in range(len(sprites)):
        for index, sprite in enumerate(records(sprites[screen])):
            for column, trait in enumerate(traits(sprite)):
                found[screen, index, column] = trait
    return found
