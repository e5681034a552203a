"""Look through a dump's folders."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from lfd.atari.games import find_game
from lfd.common.files import is_record

PICTURES = (".png", ".jpg", ".jpeg")


def natural(path: object) -> list[str | int]:
    """A sort key that puts 9 before 10."""
    pieces = re.split("([0-9]+)", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))  # the last is Excel's lock file


@lru_cache(maxsize=1)
def listing(path: Path) -> list[Path]:
    """The files at or below `path`, but for pictures, hidden files and lfd's own datasets.

    Every format asks, and a dump can hold millions of pictures, so detection walks it once.
    """
    if not path.is_dir():
        return [path] if path.is_file() else []
    files, seen = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or is_record(real / "manifest.json", "dataset"):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not is_hidden(name))
        kept = (n for n in names if not is_hidden(n) and not n.lower().endswith(PICTURES))
        files += [file for name in kept if (file := Path(folder, name)).is_file()]
    return sorted(files, key=natural)


def below(path: Path, *patterns: str) -> list[Path]:
    """The files at or below `path` whose names, in lower case, match a pattern."""
    return [f for f in listing(path) if any(fnmatchcase(f.name.lower(), p) for p in patterns)]


def name_in(dump: Path, path: Path) -> str:
    """A name for `path` that stays the same wherever the dump is moved."""
    name = path.relative_to(dump).as_posix() if dump in path.parents else path.resolve().name
    return name.encode(errors="replace").decode()


def first_game(names: Iterable[str]) -> str | None:
    return next(filter(None, map(find_game, names)), None)


def game_by_name(dump: Path, file: Path, chosen: str | None) -> str | None:
    """The game that a file or its folder is named after, in a format that does not say.

    Names inside the dump tell its games apart. The dump's own name yields to the user's word.
    """
    inside = Path(name_in(dump, file)).with_suffix("").parts if dump.is_dir() else ()
    return first_game(reversed(inside)) or chosen or first_game([file.stem, file.parent.name])
