"""Find a user's own tables of play in a dump. docs/data.md describes them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from lfd.common.errors import LfdError, log, reading
from lfd.formats.base import Part, Pending, SourceOptions, warn_unused
from lfd.formats.columns import Table
from lfd.formats.files import below, game_by_name, name_in
from lfd.formats.layouts import PICKLES, Arrow, schema_of
from lfd.formats.play import Play
from lfd.formats.play_frames import find_frames, locations, with_frames
from lfd.formats.play_replay import replayed
from lfd.formats.text import NoHeaderError


def candidates(path: Path) -> Iterator[Path]:
    suffixes = (".csv", ".tsv", ".txt", ".parquet", ".arrow", ".npz", *PICKLES)
    for file in below(path, *(f"*{suffix}" for suffix in suffixes)):
        is_minaris = file.match("part-*") and (file.parent.parent / "metadata.json").exists()
        if file.suffix.lower() in PICKLES:
            with file.open("rb") as content:
                if re.search(rb"imitation\.data\.types|(obs|acts)\.npy", content.read(100)):
                    yield file
        elif not (is_minaris or file.match("cache-*.arrow")):  # Hugging Face's copies of rows
            yield file


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    parts, headless, joined = list[Part](), list[Part](), set[Path]()
    for file in (file for file in candidates(path) if file not in joined):
        name, files = name_in(path, file), [file]
        try:
            with reading(name):
                if file.suffix.lower() not in PICKLES:  # which cannot be read in part
                    table = Table(files, name, options.column)
                    files += [] if file == path else _later_shards(file, table)
        except LfdError as error:
            if file == path:
                raise
            if file.suffix.lower() != ".txt":  # most likely notes
                failed = headless if isinstance(error, NoHeaderError) else parts
                failed.append(Part(name, None, (), error))
            continue
        joined.update(files)
        game, reader = game_by_name(path, file, options.game), partial(read, files, name, options)
        parts.append(Part(name, game, (*files, *locations(file)), reader, None, options.given()))
    if joined:
        # A file that is named like the tables, but for a number, is an episode without its header.
        names = {re.sub(r"\d+", "0", part.name) for part in parts}
        lost = [part for part in headless if re.sub(r"\d+", "0", part.name) in names]
        if others := [part.name for part in headless if part not in lost]:
            log.warning("left out for want of an action column: %s", ", ".join(others))
        yield from parts + lost


def _later_shards(file: Path, table: Table) -> list[Path]:
    """The rest of `train-00000-of-00003.parquet`, where the cuts may fall inside episodes."""
    match = re.fullmatch(r"(.*)-00000(-of-(\d{5})\.\w+)", file.name)
    if (
        match
        and table.has_edges
        and isinstance(table.layout, Arrow)
        and table.layout.lengths is None
    ):
        later = [file.with_name(f"{match[1]}-{n:05d}{match[2]}") for n in range(1, int(match[3]))]
        with suppress(LfdError), reading(file):  # a damaged shard is named when it is read alone
            return later if all(schema_of(shard) == schema_of(file) for shard in later) else []
    return []


def read(files: list[Path], name: str, given: SourceOptions, game: str) -> Iterator[Pending]:
    play = Play(Table(files, name, given.column).read(), game, given)
    frames = find_frames(files[0], play.table, list(play.spans))
    warn_unused(name, play.table.unused())
    return replayed(play) if frames is None else with_frames(play, frames)
