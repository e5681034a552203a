"""Fit a game's `SpriteModel` to short clips of its training episodes."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from lfd.atari.actions import AXES
from lfd.sprites.avatar import DIRECTIONS, fit_avatar, moves
from lfd.sprites.model import COLOR, EMPTY, KIND, LARGE_SIZE, PALETTE_SIZE, TOKENS, SpriteModel
from lfd.sprites.tokens import steps, tokens

REACTION_FRAMES = range(2, 7)
"""A key that was down so many frames ago shows in the avatar's last move."""
MIN_GAIN, CLEAR_GAIN = 0.03, 0.2
"""In nats: how much better than their frequencies an avatar's moves must tell the joystick's
directions; and how much, for larger sprites not to be tried."""
MIN_CORRELATION = 0.25
"""Between an axis of the joystick and one of the screen, for the first to count as moving it."""
MAX_LAG_FRAMES, MIN_LAG_FRAMES = 240, 20
"""A shorter lag may be no more than a pause of the player's."""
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
        # Three rows on end, since a dying avatar twitches.
        (rows,) = (steered[2:] & steered[1:-1] & steered[:-2]).nonzero()
        rows_since = len(steered) - rows[-1] - 1 if len(rows) else len(steered)
        lags.append(rows_since * clip.row_frames)
    # A low quantile, since people also let go of the joystick before the fatal moment.
    lag = int(np.percentile(lags, 25)) if lags else 0
    return lag if lag > MIN_LAG_FRAMES else 0
