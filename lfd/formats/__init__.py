"""Dump formats. A new one is a function that finds its parts, and a line in FORMATS."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lfd.atari.games import find_game
from lfd.common.errors import LfdError, log, unknown
from lfd.common.files import PARTIAL, claim, remove
from lfd.formats import agc, atari_head, demos, dqn_replay, libraries, recording, rlds, table
from lfd.formats.base import Part, SourceOptions
from lfd.formats.files import ARCHIVES, archive_stem, below, listing, unpack

FORMATS: dict[str, Callable[[Path, SourceOptions], Iterable[Part]]] = {
    "recording": recording.find,
    "human-demo": demos.find_human_demo,
    "atari-demo": demos.find_atari_demo,
    "agc": agc.find,
    "atari-head": atari_head.find,
    "dqn-replay": dqn_replay.find,
    "rlds": rlds.find,
    "minari": libraries.find_minari,
    "d3rlpy": libraries.find_d3rlpy,
    "huggingface": libraries.find_huggingface,
    "table": table.find,  # other dumps hold tables too, so this is tried only if none is found
}


@contextmanager
def opened(
    dump: Path, format: str | None, options: SourceOptions, scratch: Path
) -> Iterator[tuple[str, list[Part]]]:
    """The format of a dump, and its parts. Archives lie unpacked in `scratch` meanwhile."""
    if format is not None and format not in FORMATS:
        raise unknown("format", format, FORMATS)
    with ExitStack() as cleanup:
        found = _detect(dump, format, options)
        archives = below(dump, *(f"*{suffix}" for suffix in ARCHIVES))
        if found:
            used = {file.name for part in found[1] for file in part.files}
            tables = [] if format or found[0] == "table" else table.candidates(dump)
            left = [f for f in (*archives, *tables) if f.name not in used and f.suffix != ".txt"]
            if left:
                log.warning("%s: not read, as %s recordings lie beside it", left[0], found[0])
        elif archives:
            cleanup.enter_context(claim(scratch, "", "archive"))
            root = scratch / PARTIAL / (dump.name if dump.is_dir() else archive_stem(dump))
            cleanup.callback(remove, root)
            for stale in filter(Path.is_dir, [*root.parent.iterdir()]):
                remove(stale)
            wanted = [a for a in archives if find_game(archive_stem(a)) in (None, options.game)]
            for archive in (options.game and wanted) or archives:
                folder = archive.with_name(archive_stem(archive))
                unpack(archive, root / folder.relative_to(dump) if dump.is_dir() else root)
            found = _detect(root, format, options)
        if not found:
            raise LfdError(
                f"{dump}: holds no {format or 'known'} recordings; point at a table with an action "
                f"column (see --column), or a dump in one of these formats: {', '.join(FORMATS)}"
            )
        yield found


def _detect(
    path: Path, format: str | None, options: SourceOptions
) -> tuple[str, list[Part]] | None:
    listing.cache_clear()
    found: dict[str, list[Part]] = {}
    unreadable: dict[str, list[Part]] = {}  # such as a stray file that only has the suffix
    for name in [format] if format else FORMATS:
        if not (name == "table" and found) and (parts := list(FORMATS[name](path, options))):
            (unreadable if all(part.fault for part in parts) else found)[name] = parts
    if len(found := found or unreadable) > 1:
        raise LfdError(f"{path}: holds {' and '.join(found)} dumps; choose one with --format")
    return found.popitem() if found else None
