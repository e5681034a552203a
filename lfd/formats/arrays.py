"""Read NumPy and HDF5 arrays: whole if they are small, else a few rows at a time."""

import math
import warnings
from collections.abc import Iterator
from typing import IO

import h5py
import numpy as np
from numpy.lib import format as npy

from lfd.common.errors import LfdError
from lfd.formats import limits
from lfd.formats.hdf5_heap import try_rows
from lfd.formats.pictures import check_shape

BLOCK_BYTES = 2**22


class NpyStream:
    """A `.npy` array in an open file, which may be compressed. Nothing is ever unpickled."""

    def __init__(self, file: IO[bytes], place: str) -> None:
        old = npy.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on odd headers
            header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        self.shape, self.fortran, self.dtype = header
        if self.dtype.kind not in "biufSU" or not self.dtype.itemsize:
            raise LfdError(f"{place}: holds Python objects, not numbers or text; save plain arrays")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"an array of shape {self.shape}")
        self.file, self.place, self.start = file, place, file.tell()

    def whole(self) -> np.ndarray:
        size = math.prod(self.shape) * self.dtype.itemsize
        limits.check_bytes(self.place, size)
        values = np.frombuffer(self._read(0, size), self.dtype)
        self.file.read(1)  # a compressed file checks itself only at its end
        return values.reshape(self.shape, order="F" if self.fortran else "C")

    def pictures(self, start: int, stop: int) -> Iterator[np.ndarray]:
        check_shape(self.place, self.shape[1:])
        if self.fortran:
            raise LfdError(f"{self.place}: is in Fortran order; save it with np.ascontiguousarray")
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        for row in range(start, stop):
            yield np.frombuffer(self._read(row * size, size), self.dtype).reshape(self.shape[1:])

    def check_whole(self) -> None:
        """Read to the end, so that damage shows before any picture is used."""
        size = math.prod(self.shape) * self.dtype.itemsize
        limits.check_limit(self.place, "its unpacked size in bytes", size, limits.ARCHIVE_BYTES)
        for offset in range(0, size, BLOCK_BYTES):
            self._read(offset, min(BLOCK_BYTES, size - offset))
        self.file.read(1)

    def _read(self, offset: int, size: int) -> bytes:
        if self.file.tell() != self.start + offset:
            self.file.seek(self.start + offset)
        if len(content := self.file.read(size)) < size:
            raise LfdError(f"{self.place}: ends early; download or save it again")
        return content


def hdf5_array(group: h5py.Group, key: str, place: str, ragged: bool = False) -> h5py.Dataset:
    """An array that lies in this very file: HDF5 can also point into others."""
    is_plain = isinstance(group.get(key, getlink=True), h5py.HardLink)
    if not is_plain or not isinstance(array := group[key], h5py.Dataset):
        raise LfdError(f"{place}: has no plain array named {key}; restore or remove it")
    if array.external or array.is_virtual:
        raise LfdError(f"{place}: its {key} lie in another file; save them in this one")
    if array.dtype.hasobject and not ragged:
        raise LfdError(f"{place}: its {key} are text or ragged; save them as an array of numbers")
    limits.check_bytes(place, math.prod(array.chunks or ()) * array.dtype.itemsize)
    return array


def hdf5_values(group: h5py.Group, key: str, place: str) -> np.ndarray:
    """A small array, whole; a column [T, 1] becomes [T]."""
    array = hdf5_array(group, key, place)
    limits.check_limit(place, f"the number of {key}", array.size, limits.TABLE_ROWS)
    limits.check_bytes(place, array.nbytes)
    values = np.asarray(array[()])
    return values[:, 0] if values.shape[1:] == (1,) else values


def hdf5_rows(array: h5py.Dataset, rows: range, place: str) -> Iterator[np.ndarray]:
    limits.check_steps(place, len(rows) - 1)
    size = math.prod(array.shape[1:]) * array.dtype.itemsize
    limits.check_bytes(place, size)
    step = min(max(BLOCK_BYTES // size, 1), 256)
    if array.dtype.hasobject:
        try_rows(array, place)
    for start in rows[::step]:
        yield from array[start : min(start + step, rows.stop)]


def hdf5_pictures(array: h5py.Dataset, rows: range, place: str) -> Iterator[np.ndarray]:
    check_shape(place, array.shape[1:])
    return hdf5_rows(array, rows, place)
