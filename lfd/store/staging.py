"""Finished episodes waiting in `.partial/`, so that an interrupted import loses none."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lfd import __version__
from lfd.common.errors import LfdError, log, reading
from lfd.common.files import atomic, file_checksum, json_checksum, read_record, write_record
from lfd.episode import Episode, FullScreens
from lfd.formats.base import Part, Pending, SourceOptions
from lfd.parallel import captured_warnings
from lfd.store.schema import EPISODE_SCHEMA, FORMAT_VERSION, episode_row, step_table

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

    def full_screens(self) -> FullScreens:
        table = _read(self.stem.with_suffix(".screens"))
        shape = json.loads(table.schema.metadata[b"chunk_shape"])
        return FullScreens(table["chunk"].to_pylist(), tuple(shape))


@dataclass(frozen=True)
class Job:
    """Read one part of a dump into a folder of its own."""

    part: Part
    game: str
    source: str
    folder: Path

    def run(self) -> tuple[list[Staged], list[dict[str, str]]]:
        """The part's episodes, and those that were skipped. No episode is made twice."""
        try:
            outcomes = self._outcomes()
        except (LfdError, OSError):  # not yet done, or damaged since
            self._stage()
            outcomes = self._outcomes()
        numbered = [(self.folder / str(n), outcome) for n, outcome in enumerate(outcomes)]
        episodes = [Staged(outcome["row"], stem) for stem, outcome in numbered if "row" in outcome]
        return episodes, [outcome["skipped"] for outcome in outcomes if "skipped" in outcome]

    def warnings(self) -> list[str]:
        """Of a job that has run. They are kept with its work, so that no interruption hides one."""
        return read_record(self.folder / DONE, "import", 1)["warnings"]

    def _outcomes(self) -> list[dict[str, Any]]:
        count = read_record(self.folder / DONE, "import", 1)["count"]
        return [self._outcome(self.folder / str(number)) for number in range(count)]

    def _outcome(self, stem: Path) -> dict[str, Any]:
        outcome = read_record(stem.with_suffix(".json"), "import", 1)
        if "row" in outcome and outcome["checksums"] != _checksums(stem, outcome["row"]):
            raise LfdError(f"{self.folder}: changed while it was read; run the command again")
        return outcome

    def _stage(self) -> None:
        count = 0
        # NumPy need not warn, as values are checked.
        with captured_warnings() as warnings, np.errstate(all="ignore"):
            for count, found in enumerate(self._read(), 1):
                stem = self.folder / str(count - 1)
                outcome = None
                if callable(found):
                    with suppress(LfdError, OSError):
                        outcome = self._outcome(stem)
                for warning in (outcome or self._keep(found, stem))["warnings"]:
                    log.warning("%s", warning)
        done = {"name": self.part.name, "count": count, "warnings": warnings}
        write_record(self.folder / DONE, "import", 1, done)

    def _read(self) -> Iterator[Episode | LfdError | Pending]:
        try:
            with reading(self.part.name):
                yield from self.part.read(self.game)
        except LfdError as error:
            yield error

    def _keep(self, found: Episode | LfdError | Pending, stem: Path) -> dict[str, Any]:
        with captured_warnings() as warnings:
            found = found() if callable(found) else found
        outcome: dict[str, Any] = {"warnings": warnings}
        try:
            with reading(self.part.name):
                if isinstance(found, LfdError):
                    raise found
                steps, outcome["row"] = self._tables(found)
        except LfdError as error:
            if isinstance(error.__cause__, MemoryError):  # the episode may well be sound
                raise
            name, _, cause = str(error).partition(": ")
            outcome["skipped"] = {"name": name, "cause": cause}
        else:
            _write(stem.with_suffix(".steps"), steps)
            _write(stem.with_suffix(".frames"), pa.table({"chunk": found.screens.chunks}))
            if full := found.full_screens:
                shape = {"chunk_shape": json.dumps(full.chunk_shape)}
                chunks = pa.table({"chunk": full.chunks}, metadata=shape)
                _write(stem.with_suffix(".screens"), chunks)
            outcome["checksums"] = _checksums(stem, outcome["row"])
        write_record(stem.with_suffix(".json"), "import", 1, outcome)
        return outcome

    def _tables(self, episode: Episode) -> tuple[pa.Table, dict[str, Any]]:
        """Fails now, while the dump can be blamed, if a value does not fit its column."""
        steps = step_table(episode)
        row = episode_row(episode, steps, self.source)
        pa.Table.from_pylist([row], EPISODE_SCHEMA)
        return steps, row


def _checksums(stem: Path, row: dict[str, Any]) -> list[str]:
    suffixes = [".steps", ".frames", ".screens"] if row["full_screens"] else [".steps", ".frames"]
    return [file_checksum(stem.with_suffix(suffix)) for suffix in suffixes]


def job_key(part: Part, game: str, options: SourceOptions) -> str:
    """Changes with anything that could change what the part gives."""
    stats = [(file.name, file.stat()) for file in part.files if file.exists()]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    versions = [__version__, FORMAT_VERSION]
    return json_checksum([versions, part.name, game, asdict(options), stamps])[:24]


def _write(path: Path, table: pa.Table) -> None:
    content = pa.BufferOutputStream()
    with pa.ipc.new_file(content, table.schema) as writer:
        writer.write_table(table)
    with atomic(path) as temporary:
        temporary.write_bytes(content.getvalue())


def _read(path: Path) -> pa.Table:
    return pa.ipc.open_file(path.read_bytes()).read_all()
