"""What every source is given, and gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfd.atari.emulator import minimal_actions
from lfd.episode import Episode
from lfd.errors import LfdError


@dataclass(frozen=True)
class SourceOptions:
    """What the user says of a dump that does not say it itself."""

    game: str | None = None
    """A ROM id."""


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


def below(path: Path, pattern: str) -> list[Path]:
    """`path` if it is a file that matches, else the matches under it that are not hidden."""
    if path.is_file():
        return [path] if path.match(pattern) else []
    return sorted(
        match
        for match in path.rglob(pattern)
        if not any(part.startswith((".", "__MACOSX")) for part in match.relative_to(path).parts)
    )


def name_in(dump: Path, path: Path) -> str:
    """A name for `path` that stays the same wherever the dump is moved."""
    return path.relative_to(dump).as_posix() if dump in path.parents else path.resolve().name


def from_minimal(name: str, game: str, indices: np.ndarray) -> np.ndarray:
    """Positions in the game's minimal set -> full-set ids."""
    minimal = np.array(minimal_actions(game), np.int8)
    if len(bad := np.flatnonzero(~np.isin(indices, np.arange(len(minimal))))):
        raise LfdError(
            f"{name}: action {indices[bad[0]]} of step {bad[0]} is not in the minimal set of "
            f"{game} (0-{len(minimal) - 1}); check the game, or remove the episode"
        )
    return minimal[indices.astype(np.intp)]
