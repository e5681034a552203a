import h5py
import numpy as np
import pytest

import lfd
from lfd.formats.arrays import hdf5_array, hdf5_rows
from tests.helpers import dataset, episode


def damage_the_heap(path, monkeypatch):
    """Its first object becomes free space of no size, which HDF5 never gets past."""
    monkeypatch.setattr("lfd.formats.arrays.HEAP_SECONDS", 0.5)
    content = bytearray(path.read_bytes())
    first = content.index(b"GCOL") + 16
    content[first : first + 16] = bytes(16)
    path.write_bytes(content)


def test_an_export_with_a_damaged_heap_is_refused(tmp_path, monkeypatch):
    file = tmp_path / "play.h5"
    lfd.export(dataset(tmp_path / "data", episode([1, 2])), to="d3rlpy", out=file, lossless=True)
    damage_the_heap(file, monkeypatch)
    with pytest.raises(lfd.LfdError, match="heap is damaged"):
        lfd.preprocess(file, game="pong", out=tmp_path / "back", workers=1)


def test_ragged_rows_are_tried_first_or_refused(tmp_path, monkeypatch):
    with h5py.File(file := tmp_path / "rows.h5", "w") as content:
        content.create_dataset("rows", (2,), h5py.vlen_dtype(np.uint8))[0] = [1, 2, 3]
    damage_the_heap(file, monkeypatch)
    with h5py.File(file) as content:
        with pytest.raises(lfd.LfdError, match="text or ragged"):
            hdf5_array(content, "rows", "here")
        with pytest.raises(lfd.LfdError, match="heap is damaged"):
            next(hdf5_rows(hdf5_array(content, "rows", "here", ragged=True), "here"))
