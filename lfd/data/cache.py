"""A cache of what can be computed from the shards. Its files may be deleted at any time.

A file of arrays serves one shard, and is laid out as that shard's frames are.
"""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pooch
import torch

from lfd.atari.emulator import Emulator
from lfd.atari.palette import to_rgb
from lfd.atari.replay import diverged
from lfd.atari.screen import prepare, read, shrink
from lfd.common.files import atomic, file_checksum, json_checksum
from lfd.episode import CHUNK_SCREENS, Chunks, Observation, Pooling
from lfd.parallel import cores, run_jobs
from lfd.store.dataset import Dataset
from lfd.store.writer import store_chunks

CACHE = "cache"
Arrays = Callable[[int], Iterator[np.ndarray]]


def cached(dataset: Dataset, shard: int, name: str, make: Callable[[], bytes]) -> Path:
    """The file of this name for a shard, made now if there is no intact one.

    It lies in the dataset or, if that is read-only, in the user's cache.
    """
    stem = f"{name}-{shard_key(dataset, shard)}"
    homes = dataset.path / CACHE, pooch.os_cache("lfd"), Path(tempfile.gettempdir())
    for path in (path for home in homes for path in home.glob(f"{stem}-*")):
        with suppress(OSError):
            if path.name == f"{stem}-{file_checksum(path)[:16]}":
                return path
    content = make()
    home = next((home for home in homes if _writable(home)), homes[0])
    if home == homes[0]:
        _drop_stale(dataset)
    with tempfile.TemporaryDirectory(dir=home, prefix=".") as work:
        with atomic(made := Path(work) / "made") as temporary:
            temporary.write_bytes(content)
        return made.replace(home / f"{stem}-{file_checksum(made)[:16]}")


def arrays_file(dataset: Dataset, shard: int, label: str, arrays: Arrays) -> bytes:
    """An HDF5 file of `arrays(episode)`: one for the reset and one for each step, or none.

    The episodes are shared among as many cores as torch may use.
    """
    episodes = dataset.episodes.query(f"shard == {shard}").index.tolist()
    workers = None if torch.get_num_threads() >= cores() else 1
    made = run_jobs(lambda episode: _compressed(arrays(episode)), episodes, workers, label)
    content = io.BytesIO()  # in memory, since HDF5 does not fail cleanly on a full disk
    with h5py.File(content, "w") as file:
        for episode, chunks in zip(episodes, made, strict=True):
            if chunks.count:
                store_chunks(file, str(episode), chunks)
    return content.getvalue()


def observations_file(
    dataset: Dataset, observation: Observation, pooling: Pooling, shard: int
) -> Path:
    """A shard's single frames, or rows of RAM. The pooling `max` is applied when they are read."""
    pooling = pooling if pooling == "max-raw" else "none"
    if (observation, pooling) == ("grey", "none"):
        return dataset.frames_file(shard)

    def arrays(episode: int) -> Iterator[np.ndarray]:
        before = None
        for after in _raw_frames(dataset, episode, observation):
            yield prepare(before, after, observation, pooling)
            before = after

    make = partial(arrays_file, dataset, shard, observation, arrays)
    return cached(dataset, shard, f"{observation}_{pooling}", make)


def replayed(dataset: Dataset, episode: int, observation: Observation) -> Iterator[np.ndarray]:
    """The raw frames of an episode, or none if it does not replay. The rewards and the last
    frame must be the stored ones."""
    if not dataset.episodes.at[episode, "replayable"]:
        return
    switches = {"mode": dataset.mode, "difficulty": dataset.difficulty}
    emulator = Emulator(dataset.game, dataset.ram_write(episode), **switches)
    actions, rewards = dataset.keys(episode).tolist(), dataset.steps(episode)["reward"].tolist()
    (last,) = dataset.screens(episode, slice(len(actions), None))
    yield read(emulator, observation)
    for frame, (action, reward) in enumerate(zip(actions, rewards, strict=True), start=1):
        earned = emulator.act(action)
        if earned != reward or (frame == len(actions) and (shrink(emulator.grey()) != last).any()):
            name, advice = f"{dataset.path} episode {episode}", "preprocess it again"
            raise diverged(name, f"it differs at frame {frame}", advice)
        yield read(emulator, observation)


def shard_key(dataset: Dataset, shard: int) -> str:
    """Changes with anything that could change what a shard's episodes show."""
    rows = dataset.episodes.query(f"shard == {shard}")
    starts = rows[["replayable", "ram_write_frame", "ram_write"]].to_csv()
    setup = dataset.game, dataset.mode, dataset.difficulty
    return json_checksum([dataset.manifest["shards"][shard], starts, setup])[:16]


def _raw_frames(dataset: Dataset, episode: int, observation: Observation) -> Iterator[np.ndarray]:
    if observation == "color" and dataset.episodes.at[episode, "full_screens"]:
        return map(to_rgb, dataset.full_screens(episode))
    return replayed(dataset, episode, observation)


def _compressed(arrays: Iterator[np.ndarray]) -> Chunks:
    chunks = Chunks(CHUNK_SCREENS, level=3)
    for array in arrays:
        chunks.add(array)
    return chunks.finish()


def _writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _drop_stale(dataset: Dataset) -> None:
    """Delete the files of shards that an --overwrite has replaced."""
    keys = {shard_key(dataset, shard) for shard in range(len(dataset.manifest["shards"]))}
    for path in (dataset.path / CACHE).glob(f"*-{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}*"):
        if path.name.split("-")[-2] not in keys:
            path.unlink(missing_ok=True)
