"""Build a dataset: stage each episode in `.partial/`, pack them into shards, and publish those."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lfd import __version__
from lfd.common.errors import LfdError, reading
from lfd.common.files import (
    PARTIAL,
    atomic,
    file_checksum,
    json_checksum,
    read_record,
    remove,
    write_record,
)
from lfd.episode import FACTS, LOST, SCREEN_SHAPE, Chunks, Episode, switches_of
from lfd.formats.base import Part, Pending, SourceOptions
from lfd.parallel import captured_warnings
from lfd.store.dataset import (
    EPISODE_SCHEMA,
    EPISODES,
    FORMAT_VERSION,
    FULL_SCREENS,
    MANIFEST,
    STEP_SCHEMA,
    Dataset,
    listed_files,
)

PUBLISHING = "publishing.json"
"""The new manifest's name while files move into place. If found, the move must be finished."""
SHARD_STEPS = 100_000
"""A shard holds whole episodes, and no more steps than this unless one episode has more."""
Skipped = list[dict[str, str]]


@dataclass(frozen=True)
class Staged:
    """Episode `number` of a shard's two files: a staged shard of one, or another dataset's."""

    row: dict[str, Any]
    steps: Path
    frames: Path
    number: int = 0


@dataclass(frozen=True)
class Job:
    """Read one part of a dump into a folder of its own. No episode is made twice."""

    part: Part
    game: str
    source: str
    folder: Path

    def run(self) -> tuple[list[Staged], Skipped, list[str]]:
        """The part's episodes, those that were skipped, and the warnings."""
        try:
            done = read_record(self.folder / "done.json", "import", 1)
            outcomes, warnings = [*map(self._outcome, range(done["count"]))], done["warnings"]
        except (LfdError, OSError):  # not yet done, or damaged since
            with captured_warnings() as warnings, np.errstate(all="ignore"):  # values are checked
                outcomes = [self._stage(number, found) for number, found in enumerate(self._read())]
            done = {"name": self.part.name, "count": len(outcomes), "warnings": warnings}
            write_record(self.folder / "done.json", "import", 1, done)
        return (
            [Staged(o["row"], *self._files(n)) for n, o in enumerate(outcomes) if "row" in o],
            [outcome["skipped"] for outcome in outcomes if "skipped" in outcome],
            warnings + [warning for outcome in outcomes for warning in outcome["warnings"]],
        )

    def _files(self, number: int) -> tuple[Path, Path]:
        return self.folder / f"{number}.steps", self.folder / f"{number}.frames"

    def _outcome(self, number: int) -> dict[str, Any]:
        outcome = read_record(self.folder / f"{number}.json", "import", 1)
        if "row" in outcome and outcome["checksums"] != [*map(file_checksum, self._files(number))]:
            raise LfdError(f"{self.folder}: damaged")
        return outcome

    def _read(self) -> Iterator[Episode | Pending | LfdError]:
        try:
            with reading(self.part.name):
                read = self.part.read
                yield from [read] if isinstance(read, LfdError) else read(self.game)
        except LfdError as error:
            yield error

    def _stage(self, number: int, found: Episode | Pending | LfdError) -> dict[str, Any]:
        if isinstance(found, tuple):
            with suppress(LfdError, OSError):
                return self._outcome(number)
        name = found[0] if isinstance(found, tuple) else self.part.name
        try:
            with captured_warnings() as warnings, reading(name):
                if isinstance(found, LfdError):
                    raise found
                episode = found[1](name, *found[2:]) if isinstance(found, tuple) else found
                steps = _step_table(episode)
                outcome: dict[str, Any] = {"row": _episode_row(episode, steps, self.source)}
                pa.Table.from_pylist([outcome["row"]], EPISODE_SCHEMA)  # each value must fit
        except LfdError as error:
            if isinstance(error.__cause__, MemoryError):  # the episode may well be sound
                raise
            name, _, cause = str(error).partition(": ")
            outcome = {"skipped": {"name": name, "cause": cause}}
        else:
            contents = zip(self._files(number), (_parquet([steps]), _hdf5(episode)), strict=True)
            outcome["checksums"] = [_save(self.folder, f.name, c)["sha256"] for f, c in contents]
        outcome["warnings"] = warnings
        write_record(self.folder / f"{number}.json", "import", 1, outcome)
        return outcome


def job_key(part: Part, game: str, options: SourceOptions) -> str:
    """Changes with anything that could change what the part gives."""
    stamps = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in part.files if f.exists()]
    return json_checksum([__version__, list(FACTS), part.name, game, asdict(options), stamps])[:24]


def _step_table(episode: Episode) -> pa.Table:
    steps, actors = len(episode.actions), episode.actors
    last = np.arange(steps) == steps - 1
    gaze = np.full((steps, 2), np.nan) if episode.gaze is None else episode.gaze
    columns = {
        "episode": np.zeros(steps, np.int32),
        "step": np.arange(steps),
        "action": pa.array(episode.actions, mask=episode.actions == LOST),
        "reward": episode.rewards.astype(np.float32) + np.float32(0),  # no negative zeros
        "frames": np.full(steps, episode.frame_skip) if episode.frames is None else episode.frames,
        "lives": pa.nulls(steps) if episode.lives is None else episode.lives,
        "terminated": last & episode.terminated,
        "truncated": last & (not episode.terminated),
        "gaze_x": pa.array(gaze[:, 0].astype(np.float32), from_pandas=True),
        "gaze_y": pa.array(gaze[:, 1].astype(np.float32), from_pandas=True),
        "actor": actors.tolist() if isinstance(actors, np.ndarray) else [actors] * steps,
    }
    table = pa.table(columns).cast(STEP_SCHEMA)
    if (labels := episode.labels) is not None:
        return table.append_column("label", pa.array(labels, pa.int8(), labels == LOST))
    return table


def _episode_row(episode: Episode, steps: pa.Table, source: str) -> dict[str, Any]:
    frames, actors = steps["frames"].to_numpy(), steps["actor"].to_numpy(zero_copy_only=False)
    # The digest covers what happened, and not what the episode is called or who played it.
    pixels = episode.screens.grey.checksum()
    digest = hashlib.sha256(f"{episode.game} {episode.pooling} {pixels}".encode())
    labelled = episode.labels is not None
    for column in ("action", "reward", "frames", "terminated", *["label"] * labelled):
        digest.update(steps[column].cast("f8").fill_null(LOST).to_numpy().astype("<f8").data)
    return {fact: getattr(episode, fact) for fact in FACTS} | {
        "source": source,
        "name": episode.name,
        "steps": len(steps),
        "frames": int(frames.sum()),
        "score": float(steps["reward"].to_numpy().sum(dtype=np.float64)),
        "terminated": bool(episode.terminated),
        "verified": episode.replayable and episode.verified,
        "full_screens": episode.full_screens is not None,
        "labelled": labelled,
        "agent_frames": None if episode.actors is None else int(frames[actors == "agent"].sum()),
        "ram_write_frame": episode.ram_write.frame if episode.ram_write else None,
        "ram_write": episode.ram_write.ram.hex() if episode.ram_write else None,
        "digest": digest.hexdigest(),
    }


def _hdf5(episode: Episode) -> io.BytesIO:
    """HDF5 files are built in memory, since the library does not fail cleanly on a full disk."""
    arrays = {"0": episode.screens.grey, f"{FULL_SCREENS}/0": episode.full_screens}
    with h5py.File(content := io.BytesIO(), "w") as file:
        for name, chunks in ((name, chunks) for name, chunks in arrays.items() if chunks):
            store_chunks(file, name, chunks)
    return content


def store_chunks(file: h5py.File, name: str, chunks: Chunks) -> None:
    array = file.create_dataset(
        name,
        shape=(chunks.count, *chunks.shape),
        maxshape=(None, *chunks.shape),  # lets a chunk be longer than a short episode
        dtype=np.uint8,
        chunks=(chunks.size, *chunks.shape),
        track_times=False,
        **hdf5plugin.Zstd(),
    )
    for index, chunk in enumerate(chunks.compressed):
        array.id.write_direct_chunk((index * chunks.size, *[0] * len(chunks.shape)), chunk)


def _parquet(tables: list[pa.Table]) -> io.BytesIO:
    table = pa.concat_tables(tables, promote_options="default")  # only some have labels
    pq.write_table(table, content := io.BytesIO(), compression="zstd")
    return content


def _save(folder: Path, path: str, content: io.BytesIO) -> dict[str, Any]:
    with atomic(folder / path) as temporary:
        size = temporary.write_bytes(content.getbuffer())
    return {"path": path, "bytes": size, "sha256": file_checksum(folder / path)}


def _write_shard(work: Path, index: int, episodes: dict[int, Staged]) -> dict[str, Any]:
    name = f"{index:05d}-{json_checksum([e.row['digest'] for e in episodes.values()])[:8]}"
    tables = []
    with h5py.File(frames := io.BytesIO(), "w") as shard:
        for number, episode in episodes.items():
            steps = pq.ParquetFile(episode.steps, pre_buffer=False).read(use_threads=False)
            steps = steps.filter(pc.equal(steps["episode"], episode.number))
            tables.append(steps.set_column(0, "episode", [np.full(len(steps), number, "i4")]))
            with h5py.File(episode.frames, locking=False) as source:
                for group in ("", f"{FULL_SCREENS}/")[: 1 + bool(episode.row["full_screens"])]:
                    shard.copy(source[f"{group}{episode.number}"], f"{group}{number}")
    return {
        "steps": _save(work, f"steps/{name}.parquet", _parquet(tables)),
        "frames": _save(work, f"frames/{name}.h5", frames),
    }


def write_dataset(
    folder: Path,
    game: str,
    episodes: Sequence[Staged],
    sources: list[dict[str, Any]],
    skipped: Skipped,
    base: Dataset | None = None,
) -> None:
    """Build the dataset in `.partial/`. What is in `folder` stays whole until `publish`.

    The episodes follow those of `base`, the dataset in `folder`, whose shards stay as they are.
    """
    work, rows, shards, import_number = folder / PARTIAL, [], [], 0
    if base is not None:
        old, mended = base.manifest, {episode.row["name"] for episode in episodes}
        rows, shards = base.table(old["episodes"]).to_pylist(), [*old["shards"]]
        import_number = int(base.episodes["import_number"].max()) + 1
        earlier = [e for e in old["skipped"] if e["name"].split(" line ")[0] not in mended]
        skipped = earlier + [entry for entry in skipped if entry not in earlier]
        sources = old["sources"] + [entry for entry in sources if entry not in old["sources"]]
    groups, steps = list[dict[int, Staged]](), SHARD_STEPS
    for number, episode in enumerate(episodes, len(rows)):
        if (steps := steps + episode.row["steps"]) > SHARD_STEPS:
            groups, steps = [*groups, {}], episode.row["steps"]
        groups[-1][number], shard = episode, len(shards) + len(groups) - 1
        rows.append(
            episode.row | {"episode": number, "shard": shard, "import_number": import_number}
        )
    shards += [_write_shard(work, index, group) for index, group in enumerate(groups, len(shards))]
    switches = switches_of(episodes[0].row)
    manifest = {
        "game": game,
        **switches,
        "frame_shape": SCREEN_SHAPE,
        "fingerprint": json_checksum([*(row["digest"] for row in rows), *switches.items()]),
        "sources": sources,
        "skipped": skipped,
        "episodes": _save(work, EPISODES, _parquet([pa.Table.from_pylist(rows, EPISODE_SCHEMA)])),
        "shards": shards,
    }
    newest = any(row.get("full_screens") or row.get("labelled") for row in rows)
    version = 3 if newest else 2 if switches else 1
    write_record(work / MANIFEST, "dataset", version, manifest)


def publish(folder: Path) -> None:
    """Move the dataset that was just built into place."""
    (folder / PARTIAL / MANIFEST).replace(folder / PARTIAL / PUBLISHING)
    finish_publishing(folder)


def finish_publishing(folder: Path) -> bool:
    """Finish a `publish` that has begun, and say if one had. Safe to repeat after a crash."""
    work = folder / PARTIAL
    if not (work / PUBLISHING).exists():
        return False
    manifest = read_record(work / PUBLISHING, "dataset", FORMAT_VERSION)
    listed = [entry["path"] for entry in listed_files(manifest)]
    for path in (path for path in listed if (work / path).exists()):
        (folder / path).parent.mkdir(exist_ok=True)
        (work / path).replace(folder / path)
    for old in [*folder.glob("steps/*.parquet"), *folder.glob("frames/*.h5")]:
        if old.relative_to(folder).as_posix() not in listed:
            old.unlink()
    (work / PUBLISHING).replace(folder / MANIFEST)
    remove(work)
    return True
