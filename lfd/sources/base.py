"""What every source is given, and gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import minimal_actions
from lfd.episode import Episode, Pooling
from lfd.errors import LfdError, reading

ActionSet = Literal["full", "minimal"]


@dataclass(frozen=True)
class SourceOptions:
    """What the user says of a dump that does not say it itself."""

    game: str | None = None
    """A ROM id."""
    action_set: ActionSet | None = None
    frame_skip: int | None = None
    pooling: Pooling | None = None


@dataclass(frozen=True)
class Part:
    """A piece of a dump that one worker reads by itself, most often one episode."""

    name: str
    game: str | None
    """None if neither the dump nor the user names it."""
    files: tuple[Path, ...]
    """What it reads: an interrupted import keeps its work only while these are unchanged."""
    read: Callable[[str], Iterable[Episode | LfdError]]
    """Takes the game. Must pickle. Yields an error for a damaged episode, if it can go on."""
    credit: str | None = None
    """Its authors, where the dump names them."""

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


def attempt(name: str, make: Callable[..., Episode], *arguments: object) -> Episode | LfdError:
    """An episode or its fault, for a part that goes on to the next one."""
    try:
        with reading(name):
            return make(*arguments)
    except LfdError as error:
        return error


def full_actions(name: str, game: str, numbers: np.ndarray, action_set: ActionSet) -> np.ndarray:
    """Positions in an action set -> full-set ids."""
    ids = minimal_actions(game) if action_set == "minimal" else range(len(ACTION_NAMES))
    if numbers.ndim != 1:
        raise LfdError(f"{name}: its actions have shape {numbers.shape}; give one for each step")
    if len(bad := np.flatnonzero(~np.isin(numbers, np.arange(len(ids))))):
        raise LfdError(
            f"{name}: action {numbers[bad[0]]} of step {bad[0]} is not in the {action_set} set of "
            f"{game} (0-{len(ids) - 1}); check the game and the action set, or remove the episode"
        )
    return np.array(ids, np.int8)[numbers.astype(np.intp)]
