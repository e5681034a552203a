"""Dump formats. A new one is a module with `CREDIT` and `find`, and a line in FORMATS."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from lfd.atari.games import find_game
from lfd.common.errors import LfdError, log, reading, unknown
from lfd.common.files import PARTIAL, claim, remove
from lfd.formats.archives import SUFFIXES, archive_stem, unpack
from lfd.formats.base import Part, SourceOptions
from lfd.formats.columns import open_table
from lfd.formats.paths import below, listing
from lfd.formats.table import candidates

FORMATS = {
    "recording": "lfd.formats.recording",
    "human-demo": "lfd.formats.human_demo",
    "atari-demo": "lfd.formats.atari_demo",
    "agc": "lfd.formats.agc",
    "atari-head": "lfd.formats.atari_head",
    "dqn-replay": "lfd.formats.dqn_replay",
    "rlds": "lfd.formats.rlds",
    "minari": "lfd.formats.minari",
    "d3rlpy": "lfd.formats.d3rlpy",
    "table": "lfd.formats.table",
}
FALLBACK = "table"
"""Other dumps hold tables too, so this is tried only where nothing else is found."""


class Source(Protocol):
    CREDIT: str | None

    def find(self, path: Path, options: SourceOptions) -> Iterable[Part]:
        """The parts of this format at or below `path`, in a fixed order; cheap."""


def source(name: str) -> Source:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    return cast(Source, import_module(FORMATS[name]))


@contextmanager
def opened(
    dump: Path, format: str | None, options: SourceOptions, scratch: Path
) -> Iterator[tuple[str, list[Part]]]:
    """The format of a dump, and its parts. Archives lie unpacked in `scratch` meanwhile."""
    with ExitStack() as cleanup:
        found = _detect(dump, format, options)
        archives = below(dump, *(f"*{suffix}" for suffix in SUFFIXES))
        if found:
            used = {file.name for part in found[1] for file in part.files}
            if unused := [archive for archive in archives if archive.name not in used]:
                log.warning("%s: not opened, as recordings lie beside it", unused[0])
            others = () if format or found[0] == FALLBACK else _tables(dump)
            if table := next((f for f, cause in others if not cause and f.name not in used), None):
                log.warning("%s: not read, as %s recordings lie beside it", table, found[0])
        elif archives:
            cleanup.enter_context(claim(scratch, "", "archive"))
            root = scratch / PARTIAL / (dump.name if dump.is_dir() else archive_stem(dump))
            cleanup.callback(remove, root)
            for stale in filter(Path.is_dir, [*root.parent.iterdir()]):
                remove(stale)
            for archive in _of_game(archives, options.game):
                place = archive.with_name(archive_stem(archive))
                unpack(archive, root / place.relative_to(dump) if dump.is_dir() else root)
            found = _detect(root, format, options)
        if not found:
            nearest = next((f" ({cause})" for _, cause in _tables(dump) if cause), "")
            raise LfdError(
                f"{dump}: holds no {format or 'known'} recordings{nearest}; point at a table with "
                "an action column (CSV, TSV, Parquet, Arrow or npz), or a dump in one of these "
                f"formats: {', '.join(FORMATS)}"
            )
        yield found


def _detect(
    path: Path, format: str | None, options: SourceOptions
) -> tuple[str, list[Part]] | None:
    listing.cache_clear()
    found: dict[str, list[Part]] = {}
    unreadable: dict[str, list[Part]] = {}  # such as a stray file that only has the suffix
    for name in [format] if format else FORMATS:
        if not (name == FALLBACK and found) and (parts := list(source(name).find(path, options))):
            (unreadable if all(part.fault for part in parts) else found)[name] = parts
    found = found or unreadable
    if len(found) > 1:
        raise LfdError(f"{path}: holds {' and '.join(found)} dumps; choose one with --format")
    return found.popitem() if found else None


def _tables(dump: Path) -> Iterator[tuple[Path, str | None]]:
    """The files that look like tables, and why one is no table of play."""
    for file in candidates(dump):
        if file.suffix.lower() != ".txt":  # notes, or another format's rows
            try:
                with reading(file.name):
                    open_table(file, file.name)
                yield file, None
            except LfdError as error:
                yield file, str(error).rpartition(";")[0]


def _of_game(archives: list[Path], game: str | None) -> list[Path]:
    """Spares unpacking those that are named after another game."""
    wanted = [a for a in archives if game and find_game(archive_stem(a)) in (None, game)]
    return wanted or archives
