"""Memory and work follow the batch and the cache, and not the size of the data."""

import gc
import sys
import tracemalloc
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest

import lfd
from lfd.data import PrioritizedBatchSampler, Transitions, WeightedBatchSampler, frames
from lfd.data.samplers import UniformBatchSampler
from lfd.episode import CHUNK_SCREENS
from lfd.store import writer
from tests.helpers import dataset, episode

EPISODES, STEPS = 30, 127
PIXELS = EPISODES * (STEPS + 1) * 84 * 84


@contextmanager
def traced():
    """Gives a function for the bytes that Python and NumPy hold now, and held at most."""
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def noise_dump(once):
    """One table and one array of pictures, which no compression makes smaller."""

    def write(folder):
        folder.mkdir()
        shape = (EPISODES * (STEPS + 1), 84, 84)
        np.save(folder / "pong.npy", np.random.default_rng(0).integers(0, 256, shape, np.uint8))
        rows = "".join(f"{number},1,0\n" * STEPS for number in range(EPISODES))
        (folder / "pong.csv").write_text(f"episode,action,reward\n{rows}")

    return once("noise-dump", write) / "pong.csv"


@pytest.fixture(scope="module")
def noise(noise_dump, once):
    return once("noise", lambda out: lfd.preprocess(noise_dump, out=out, frame_skip=4))


def test_an_import_streams_and_stores_each_picture_once(noise_dump, noise, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_STEPS", 2 * STEPS)  # one shard is built in memory
    with traced() as memory:  # `noise` has by now made the imports
        info = lfd.preprocess(noise_dump, out=tmp_path, frame_skip=4, workers=1)
        assert memory()[1] < PIXELS / 4
    assert PIXELS < info["bytes"] < 1.05 * PIXELS


def test_reading_every_sample_keeps_within_the_cache_and_levels_off(noise):
    Transitions(noise, "all")[0]
    with traced() as memory:
        data, held = Transitions(noise, "all", cache_mb=2, n_step=0), []
        for _ in range(2):
            for first in range(0, len(data) - 32, 32):
                data.__getitems__(range(first, first + 32))
            gc.collect()
            held.append(memory()[0])
        assert 2 * 10**6 < memory()[1] < PIXELS / 4
    assert held[1] - held[0] < 4 * len(data)  # less than a number for each sample


def test_no_python_object_is_kept_for_each_sample(tmp_path):
    # A forked worker would copy each one's page, merely by counting its references.
    path = dataset(tmp_path, episode([1] * 8000))

    def build():
        data = Transitions(path, "all")
        samplers = [
            UniformBatchSampler(len(data), 4),
            WeightedBatchSampler(data.column("return"), 4),
            PrioritizedBatchSampler(len(data), 4),
        ]
        return data, samplers, [data.__getitems__(*islice(s, 1)) for s in samplers]

    kept, blocks = [], []
    for _ in range(2):  # the first fills caches
        kept.append(build())
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 8000 / 4


@pytest.mark.parametrize("steps", [3 * CHUNK_SCREENS, 100 * CHUNK_SCREENS])
def test_a_sample_unpacks_only_its_own_chunks(steps, tmp_path, monkeypatch):
    data = Transitions(dataset(tmp_path, episode([0] * steps)), "all", cache_mb=0, n_step=0)
    unpacked, unpack = [], frames._Reader.chunk
    monkeypatch.setattr(frames._Reader, "chunk", lambda *a: unpacked.append(1) or unpack(*a))
    data[steps - CHUNK_SCREENS]  # its stack lies across two chunks
    assert len(unpacked) == 2
