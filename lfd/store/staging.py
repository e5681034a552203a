"""Finished episodes waiting in `.partial/`, so that an interrupted import loses none."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lfd import __version__
from lfd.episode import Episode
from lfd.errors import LfdError, reading
from lfd.files import atomic, file_checksum, json_checksum, read_record, remove, write_record
from lfd.sources.base import Part, SourceOptions
from lfd.store.schema import EPISODE_SCHEMA, episode_row, step_table

DONE = "done.json"


@dataclass(frozen=True)
class Staged:
    """One episode on disk."""

    row: dict[str, Any]
    stem: Path

    def steps(self) -> pa.Table:
        return _read(self.stem.with_suffix(".steps"))

    def chunks(self) -> list[bytes]:
        return _read(self.stem.with_suffix(".frames"))["chunk"].to_pylist()


@dataclass(frozen=True)
class Job:
    """Read one part of a dump into a folder of its own."""

    part: Part
    game: str
    source: str
    folder: Path

    def run(self) -> tuple[list[Staged], list[dict[str, str]]]:
        """The part's episodes, and those that were skipped. Work is never done twice."""
        try:
            return self._staged()
        except (LfdError, OSError):  # not yet done, or damaged since
            remove(self.folder)
            self._stage()
            return self._staged()

    def _staged(self) -> tuple[list[Staged], list[dict[str, str]]]:
        done = read_record(self.folder / DONE, "import", 1)
        if done["checksums"] != self._checksums():
            raise LfdError(f"{self.folder}: changed while it was read; run the command again")
        episodes = [Staged(row, self.folder / str(i)) for i, row in enumerate(done["rows"])]
        return episodes, done["skipped"]

    def _checksums(self) -> dict[str, str]:
        return {file.name: file_checksum(file) for file in self.folder.glob("[0-9]*")}

    def _stage(self) -> None:
        rows: list[dict[str, Any]] = []
        skipped = []
        for found in self._read():
            if isinstance(found, LfdError):
                name, _, cause = str(found).partition(": ")
                skipped.append({"name": name, "cause": cause})
                continue
            stem, (episode, steps, row) = self.folder / str(len(rows)), found
            _write(stem.with_suffix(".steps"), steps)
            _write(stem.with_suffix(".frames"), pa.table({"chunk": episode.screens.chunks}))
            rows.append(row)
        done = {"rows": rows, "skipped": skipped, "checksums": self._checksums()}
        write_record(self.folder / DONE, "import", 1, done)

    def _read(self) -> Iterator[tuple[Episode, pa.Table, dict[str, Any]] | LfdError]:
        try:
            # What overflows is refused by value; NumPy need not print it too.
            with reading(self.part.name), np.errstate(all="ignore"):
                for found in self.part.read(self.game):
                    yield found if isinstance(found, LfdError) else self._tables(found)
        except LfdError as error:
            yield error

    def _tables(self, episode: Episode) -> tuple[Episode, pa.Table, dict[str, Any]]:
        """Fails now, while the dump can be blamed, if a value does not fit its column."""
        steps = step_table(episode)
        row = episode_row(episode, steps, self.source)
        pa.Table.from_pylist([row], EPISODE_SCHEMA)
        return episode, steps, row


def job_key(part: Part, game: str, options: SourceOptions) -> str:
    """Changes with anything that could change what the part gives."""
    stats = [(file.name, file.stat()) for file in part.files if file.exists()]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return json_checksum([__version__, part.name, game, asdict(options), stamps])[:24]


def _write(path: Path, table: pa.Table) -> None:
    content = pa.BufferOutputStream()
    with pa.ipc.new_file(content, table.schema) as writer:
        writer.write_table(table)
    with atomic(path) as temporary:
        temporary.write_bytes(content.getvalue())


def _read(path: Path) -> pa.Table:
    return pa.ipc.open_file(path.read_bytes()).read_all()
