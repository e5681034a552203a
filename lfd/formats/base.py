"""What every reader is given and gives back, and the limits on its input."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import minimal_actions
from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode, Pooling

ActionSet = Literal["full", "minimal"]
Pending = tuple[str, Callable[..., Episode], *tuple[Any, ...]]
"""An episode's name, a function that makes it, and its arguments after the name. Deferring the call
lets an import skip an episode that is damaged, or that it finished before an interruption."""

LIMITS = {
    "characters in a line": 2**24,  # Atari-HEAD adds 14,000 for each second of a pause
    "pixels a side": 4096,
    "bytes in an image": 2**26,
    "steps": 2_000_000,  # nine hours at 60 frames a second
    "rows": 20_000_000,
    "bytes": 2**30,  # of what is read at once: a pickle, JSON, a column
    "unpacked bytes": 500 * 10**9,  # all of AGC unpacks to 98 GB
}


def check_limit(place: object, what: str, amount: int, limit: int | None = None) -> None:
    if amount > (limit := min(limit or LIMITS[what], LIMITS[what])):
        raise LfdError(
            f"{place}: is over the limit of {limit:,} {what}; "
            "check that it is a recording, and split it if so"
        )


@dataclass(frozen=True)
class SourceOptions:
    """The flags of `preprocess` that describe a dump."""

    game: str | None = None
    action_set: ActionSet | None = None
    frame_skip: int | None = None
    pooling: Pooling | None = None
    mode: int | None = None
    difficulty: int | None = None
    clipped_rewards: bool = False
    episodic_life: bool = False
    column: dict[str, str] | None = None

    def given(self) -> tuple[str, ...]:
        """The names of those that are set, except the game."""
        return tuple(f.name for f in fields(self)[1:] if getattr(self, f.name) is not f.default)

    def or_else(self, **defaults: Any) -> "SourceOptions":
        return replace(self, **{k: v for k, v in defaults.items() if k not in self.given()})


@dataclass(frozen=True)
class Part:
    """A piece of a dump that one worker reads by itself, most often one episode."""

    name: str
    game: str | None
    files: tuple[Path, ...]
    """An interrupted import keeps its work only while these are unchanged."""
    read: Callable[[str], Iterable[Episode | Pending]] | LfdError
    """Takes the game, and must pickle. For a part that is known to be unreadable, the cause."""
    credit: str | None = None
    options_used: tuple[str, ...] = ()

    @property
    def fault(self) -> LfdError | None:
        return self.read if isinstance(self.read, LfdError) else None


def action_ids(game: str, action_set: ActionSet | None) -> np.ndarray:
    ids = minimal_actions(game) if action_set == "minimal" else range(len(ACTION_NAMES))
    return np.array(ids, np.int8)


def full_actions(name: str, game: str, numbers: np.ndarray, among: ActionSet | None) -> np.ndarray:
    """Indices into an action set -> full-set ids."""
    ids = action_ids(game, among)
    if numbers.ndim != 1:
        raise LfdError(f"{name}: its actions have shape {numbers.shape}; give one for each step")
    if len(bad := np.flatnonzero(~np.isin(numbers, np.arange(len(ids))))):
        raise LfdError(
            f"{name}: action {numbers[bad[0]]} of step {bad[0]} is not in the {among} set of "
            f"{game} (0-{len(ids) - 1}); check --game and --action-set, or remove the episode"
        )
    return ids[numbers.astype(np.intp)]


def warn_unused(name: str, headings: list[str]) -> None:
    if headings:
        log.warning("%s: not used: %.1000s", name, ", ".join(headings))


def probed(name: str, parts: Iterable[Part]) -> list[Part]:
    """The parts that a generator finds in a file, or one with the file's fault."""
    try:
        with reading(name):
            return list(parts)
    except LfdError as error:
        return [Part(name, None, (), error)]
