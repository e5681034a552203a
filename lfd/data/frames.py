"""Random access to stored frames, through a cache of bounded size."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import torch
import zstandard
from torch import Tensor

from lfd.episode import CHUNK_SCREENS, SHAPES, Observation
from lfd.store.dataset import Dataset

OPEN_FILES = 128
_thread = threading.local()


class Frames:
    """Numbers the frames of some episodes, and reads them by number.

    HDF5 is asked once where the chunks lie; after that they are read and decompressed directly.
    The cache keeps the first chunks that fit, which under random access is as good as any rule.
    `files` gives each shard's file.
    """

    def __init__(
        self,
        dataset: Dataset,
        episodes: Sequence[int],
        cache_mb: float,
        observation: Observation,
        files: Callable[[int], Path],
    ) -> None:
        self.cache_mb = cache_mb
        self._chunk_shape = CHUNK_SCREENS, *SHAPES[observation]
        self.first: dict[int, int] = {}
        """The number of each episode's first frame."""
        self._paths = []
        locations: list[np.ndarray] = []
        for shard, rows in dataset.episodes.loc[episodes].groupby("shard"):
            self._paths.append(files(shard).resolve())
            found: list[Any] = []
            chunks_before = sum(map(len, locations))
            with h5py.File(self._paths[-1], locking=False) as file:
                for episode in rows.index:
                    self.first[episode] = (chunks_before + len(found)) * CHUNK_SCREENS
                    file[str(episode)].id.chunk_iter(found.append)
            locations.append(np.array([(len(locations), c.byte_offset, c.size) for c in found]))
        self._locations = np.concatenate([np.empty((0, 3), np.int64), *locations])
        self._reader: _Reader | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_reader": None}

    def on(self, device: torch.device) -> Tensor | None:
        """All the frames on a GPU, if they fit in a third of the memory left to this process."""
        shape = len(self._locations), *self._chunk_shape
        free, total = torch.cuda.mem_get_info(device)
        if 3 * math.prod(shape) > min(free, total * torch.cuda.get_per_process_memory_fraction()):
            return None
        reader = _Reader(self._paths, self._locations, self._chunk_shape, cache_mb=0)
        chunks = torch.empty(shape, dtype=torch.uint8, device=device)
        for first in range(0, len(chunks), 256):
            some = [reader.chunk(number) for number in range(len(chunks))[first : first + 256]]
            chunks[first : first + 256] = torch.from_numpy(np.stack(some))
        return chunks.flatten(0, 1)

    def stacks(self, numbers: np.ndarray) -> Tensor:
        """int [B, history, 1 or 2] -> uint8 [B, history, ...], pooling the last axis."""
        frames = self._read(np.moveaxis(numbers, -1, 0).ravel())
        frames = frames.reshape(numbers.shape[-1], *numbers.shape[:-1], *frames.shape[1:])
        return torch.from_numpy(np.maximum(*frames) if len(frames) == 2 else frames[0])

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        if self._reader is None or self._reader.process != os.getpid():
            self._reader = _Reader(self._paths, self._locations, self._chunk_shape, self.cache_mb)
        return self._reader.read(numbers)


class _Reader:
    """One process's open files and cache, which its threads may share."""

    def __init__(
        self, paths: list[Any], locations: np.ndarray, shape: tuple[int, ...], cache_mb: float
    ) -> None:
        self.process = os.getpid()
        self.paths, self.locations, self.shape = paths, locations, shape
        self.files: dict[int, BinaryIO] = {}
        self.lock = threading.Lock()
        slots = min(len(locations), int(cache_mb * 2**20 // math.prod(shape)))
        self.cache = np.empty((slots, *shape), np.uint8)  # pages count only once touched
        self.cached = np.zeros(len(locations), bool)

    def __del__(self) -> None:
        for file in self.files.values():
            file.close()

    def read(self, numbers: np.ndarray) -> np.ndarray:
        chunks, offsets = np.divmod(numbers, CHUNK_SCREENS)
        hit = chunks < len(self.cache)
        for chunk in set(chunks[hit & ~self.cached[chunks]].tolist()):
            self.cache[chunk], self.cached[chunk] = self.chunk(chunk), True
        if hit.all():
            return self.cache.reshape(-1, *self.shape[1:]).take(numbers, axis=0)
        frames = np.empty((len(numbers), *self.shape[1:]), np.uint8)
        order, held = np.argsort(chunks), -1
        for index, chunk, offset in np.stack([order, chunks[order], offsets[order]], 1).tolist():
            if chunk != held:
                pixels = self.cache[chunk] if chunk < len(self.cache) else self.chunk(chunk)
                held = chunk
            frames[index] = pixels[offset]
        return frames

    def chunk(self, number: int) -> np.ndarray:
        shard, start, size = self.locations[number].tolist()
        with self.lock:
            if shard not in self.files:
                if len(self.files) == OPEN_FILES:
                    self.files.popitem()[1].close()
                self.files[shard] = self.paths[shard].open("rb", buffering=0)
            self.files[shard].seek(start)
            packed = self.files[shard].read(size)
        if not hasattr(_thread, "decompressor"):
            _thread.decompressor = zstandard.ZstdDecompressor()
        return np.frombuffer(_thread.decompressor.decompress(packed), np.uint8).reshape(self.shape)
