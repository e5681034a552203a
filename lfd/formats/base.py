"""What every source is given, and gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import minimal_actions
from lfd.common.errors import LfdError, reading
from lfd.episode import LOST, Episode, Pooling

ActionSet = Literal["full", "minimal"]
NAMED = 100
"""Added to the id of an action that was given by name, which no action set may reinterpret."""


@dataclass(frozen=True)
class SourceOptions:
    """What the user says of a dump that does not say it itself."""

    game: str | None = None
    """A ROM id."""
    action_set: ActionSet | None = None
    frame_skip: int | None = None
    pooling: Pooling | None = None
    mode: int | None = None
    difficulty: int | None = None
    clipped_rewards: bool = False
    episodic_life: bool = False

    def given(self) -> list[str]:
        """The names of those that are set, but for the game."""
        return [f.name for f in fields(self)[1:] if getattr(self, f.name) is not f.default]

    def or_else(self, action_set: ActionSet, frame_skip: int, pooling: Pooling) -> "SourceOptions":
        """With a format's defaults for those that the user has not given."""
        return replace(
            self,
            action_set=self.action_set or action_set,
            frame_skip=self.frame_skip or frame_skip,
            pooling=self.pooling or pooling,
        )


Pending = Callable[[], Episode | LfdError]
"""Makes an episode, or gives its fault. It is called at once, or never if that work is done."""


@dataclass(frozen=True)
class Part:
    """A piece of a dump that one worker reads by itself, most often one episode."""

    name: str
    game: str | None
    """None if neither the dump nor the user names it."""
    files: tuple[Path, ...]
    """What it reads: an interrupted import keeps its work only while these are unchanged."""
    read: Callable[[str], Iterable[Episode | LfdError | Pending]]
    """Takes the game. Must pickle. A part of several episodes yields an `attempt` at each."""
    credit: str | None = None
    """Its authors, where the dump names them."""
    heeds: tuple[str, ...] = ()
    """The options that bear on it. The user hears of any that bears on no part."""

    @property
    def fault(self) -> LfdError | None:
        return self.read.error if isinstance(self.read, _Failure) else None


def damaged(name: str, error: LfdError) -> Part:
    """A part that is already known to be unreadable, so that it is skipped like any other."""
    return Part(name, None, (), _Failure(error))


@dataclass(frozen=True)
class _Failure:
    error: LfdError

    def __call__(self, game: str) -> list[LfdError]:
        return [self.error]


def attempt(name: str, make: Callable[..., Episode], *arguments: object) -> Pending:
    """For a part that goes on to its next episode after a fault, or after an interruption."""
    return partial(_attempt, name, make, *arguments)


def _attempt(name: str, make: Callable[..., Episode], *arguments: object) -> Episode | LfdError:
    try:
        with reading(name):
            return make(*arguments)
    except LfdError as error:
        return error


def _ids(game: str, action_set: ActionSet) -> np.ndarray:
    ids = minimal_actions(game) if action_set == "minimal" else range(len(ACTION_NAMES))
    return np.array(ids, np.int8)


def full_ids(game: str, numbers: np.ndarray, action_set: ActionSet) -> np.ndarray | None:
    """Like `full_actions`, but it takes LOST and NAMED too. None if a number is not in the set."""
    ids = _ids(game, action_set)
    numbered = (numbers != LOST) & (numbers < NAMED)
    if (numbers[numbered] >= len(ids)).any():
        return None
    full = np.where(numbers >= NAMED, numbers - NAMED, numbers)
    full[numbered] = ids[numbers[numbered]]
    return full.astype(np.int8)


def full_actions(name: str, game: str, numbers: np.ndarray, action_set: ActionSet) -> np.ndarray:
    """Positions in an action set -> full-set ids."""
    ids = _ids(game, action_set)
    if numbers.ndim != 1:
        raise LfdError(f"{name}: its actions have shape {numbers.shape}; give one for each step")
    if len(bad := np.flatnonzero(~np.isin(numbers, np.arange(len(ids))))):
        raise LfdError(
            f"{name}: action {numbers[bad[0]]} of step {bad[0]} is not in the {action_set} set of "
            f"{game} (0-{len(ids) - 1}); check the game and the action set, or remove the episode"
        )
    return ids[numbers.astype(np.intp)]
