"""Pack staged episodes into shards, and put the dataset in place."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lfd.common.files import (
    PARTIAL,
    atomic,
    file_checksum,
    json_checksum,
    read_record,
    remove,
    write_record,
)
from lfd.episode import CHUNK_SHAPE, SCREEN_SHAPE, switches_of
from lfd.store.dataset import Dataset, listed_files
from lfd.store.schema import EPISODE_SCHEMA, EPISODES, FORMAT_VERSION, FULL_SCREENS, MANIFEST
from lfd.store.staging import Staged

PUBLISHING = "publishing.json"
"""The new manifest's name once there is no way back."""
SHARD_STEPS = 100_000
"""A shard holds whole episodes, and no more steps than this unless one episode has more."""


def write_dataset(
    folder: Path,
    game: str,
    episodes: Sequence[Staged],
    sources: list[dict[str, Any]],
    skipped: list[dict[str, str]],
    base: Dataset | None = None,
) -> None:
    """Build the dataset in `.partial/`. What is in `folder` stays whole until `publish`.

    The episodes follow those of `base`, the dataset in `folder`, whose shards stay as they are.
    """
    work = folder / PARTIAL
    rows: list[dict[str, Any]] = []
    shards: list[dict[str, Any]] = []
    if base is not None:
        rows, shards = base.table(base.manifest["episodes"]).to_pylist(), [*base.manifest["shards"]]
        mended = {episode.row["name"] for episode in episodes}
        earlier = [
            e for e in base.manifest["skipped"] if e["name"].split(" line ")[0] not in mended
        ]
        sources, skipped = _joined(base.manifest["sources"], sources), _joined(earlier, skipped)
    import_number = 0 if base is None else int(base.episodes["import_number"].max()) + 1
    for group in _in_shards(episodes):
        numbered = dict(enumerate(group, start=len(rows)))
        name = f"{len(shards):05d}-{json_checksum([e.row['digest'] for e in group])[:8]}"
        shared = {"shard": len(shards), "import_number": import_number}
        rows += [e.row | shared | {"episode": number} for number, e in numbered.items()]
        shards.append(
            {
                "steps": _save(work, f"steps/{name}.parquet", _steps_file(numbered)),
                "frames": _save(work, f"frames/{name}.h5", _frames_file(numbered)),
            }
        )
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
    # The rows of an older `base` have no such column.
    version = 3 if any(row.get("full_screens") for row in rows) else 2 if switches else 1
    write_record(work / MANIFEST, "dataset", version, manifest)


def publish(folder: Path) -> None:
    """Move the dataset that was just built into place."""
    (folder / PARTIAL / MANIFEST).replace(folder / PARTIAL / PUBLISHING)
    finish_publishing(folder)


def finish_publishing(folder: Path) -> bool:
    """Say whether `publish` had begun. Safe to repeat after a crash."""
    work = folder / PARTIAL
    if not (work / PUBLISHING).exists():
        return False
    manifest = read_record(work / PUBLISHING, "dataset", FORMAT_VERSION)
    listed = [entry["path"] for entry in listed_files(manifest)]
    for path in listed:
        if (work / path).exists():
            (folder / path).parent.mkdir(exist_ok=True)
            (work / path).replace(folder / path)
    for old in [*folder.glob("steps/*.parquet"), *folder.glob("frames/*.h5")]:
        if old.relative_to(folder).as_posix() not in listed:
            old.unlink()
    (work / PUBLISHING).replace(folder / MANIFEST)
    remove(work)
    return True


def _joined(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return old + [entry for entry in new if entry not in old]


def _in_shards(episodes: Sequence[Staged]) -> Iterator[list[Staged]]:
    group: list[Staged] = []
    steps = 0
    for episode in episodes:
        if group and steps + episode.row["steps"] > SHARD_STEPS:
            yield group
            group, steps = [], 0
        group.append(episode)
        steps += episode.row["steps"]
    if group:
        yield group


def _save(work: Path, path: str, content: io.BytesIO) -> dict[str, Any]:
    # Shards are built in memory, since HDF5 does not fail cleanly on a full disk.
    with atomic(work / path) as temporary:
        size = temporary.write_bytes(content.getbuffer())
    return {"path": path, "bytes": size, "sha256": file_checksum(work / path)}


def _parquet(tables: list[pa.Table]) -> io.BytesIO:
    content = io.BytesIO()
    pq.write_table(pa.concat_tables(tables), content, compression="zstd")
    return content


def _steps_file(episodes: dict[int, Staged]) -> io.BytesIO:
    return _parquet(
        [
            episode.steps().set_column(0, "episode", [np.full(episode.row["steps"], number, "i4")])
            for number, episode in episodes.items()
        ]
    )


def _frames_file(episodes: dict[int, Staged]) -> io.BytesIO:
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        for number, episode in episodes.items():
            count = episode.row["steps"] + 1
            _add_array(file, str(number), count, CHUNK_SHAPE, episode.chunks())
            if episode.row["full_screens"]:
                full = episode.full_screens()
                _add_array(file, f"{FULL_SCREENS}/{number}", count, full.chunk_shape, full.chunks)
    return content


def _add_array(
    file: h5py.File, name: str, count: int, chunk_shape: tuple[int, ...], chunks: list[bytes]
) -> None:
    """`count` screens, from chunks that are compressed already."""
    per_chunk, *screen_shape = chunk_shape
    array = file.create_dataset(
        name,
        shape=(count, *screen_shape),
        maxshape=(None, *screen_shape),  # lets a chunk be longer than a short episode
        dtype=np.uint8,
        chunks=chunk_shape,
        track_times=False,
        **hdf5plugin.Zstd(),
    )
    for index, chunk in enumerate(chunks):
        array.id.write_direct_chunk((index * per_chunk, 0, 0), chunk)
