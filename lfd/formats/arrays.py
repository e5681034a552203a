"""Read arrays from npy files, HDF5 files and pickles, without running code that they name."""

import io
import math
import pickle
import pickletools
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

import h5py
import numpy as np
from numpy.lib import format as npy

from lfd.common.errors import LfdError
from lfd.formats.base import check_limit

HEAP_SECONDS = 5
HEAP_TRIAL = """
import contextlib, faulthandler, sys, h5py
path, seconds, key = sys.argv[1:]
def read(source, key):
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    with contextlib.suppress(Exception):  # the real reading reports it
        source[key]
with h5py.File(path, locking=False) as file:
    if not key.startswith("/"):
        read(file.attrs, key)
        file.visititems(lambda _, node: read(node.attrs, key))
    for start in range(0, len(file[key]), 256):
        read(file[key], slice(start, start + 256))
"""


class NpyStream:
    """A `.npy` array in an open file, which may be compressed."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        old = npy.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on odd headers
            header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        self.shape, self.fortran, self.dtype = header
        if self.dtype.kind not in "biufSU" or not self.dtype.itemsize or min((0, *self.shape)):
            raise LfdError(f"{name}: holds Python objects, not numbers or text; save plain arrays")
        self.file, self.name, self.start = file, name, file.tell()

    def whole(self) -> np.ndarray:
        check_limit(self.name, "rows", self.shape[0] if self.shape else 1)
        values = self._read(0, self.shape)
        self.file.read(1)  # a compressed file checks itself only at its end
        return values

    def frames(self, start: int, stop: int) -> Iterator[np.ndarray]:
        if self.fortran:
            raise LfdError(f"{self.name}: is in Fortran order; save it with np.ascontiguousarray")
        return (self._read(row, self.shape[1:]) for row in range(start, stop))

    def _read(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        check_limit(self.name, "bytes", size := math.prod(shape) * self.dtype.itemsize)
        if self.file.tell() != self.start + index * size:
            self.file.seek(self.start + index * size)
        if len(content := self.file.read(size)) < size:
            raise LfdError(f"{self.name}: ends early; download or save it again")
        return np.frombuffer(content, self.dtype).reshape(shape, order="F" if self.fortran else "C")


def hdf5_array(group: h5py.Group, key: str, name: str, ragged: bool = False) -> h5py.Dataset:
    """An array that lies in this very file: HDF5 can also point into others."""
    is_plain = isinstance(group.get(key, getlink=True), h5py.HardLink)
    if not is_plain or not isinstance(array := group[key], h5py.Dataset):
        raise LfdError(f"{name}: has no plain array named {key}; restore or remove it")
    if array.external or array.is_virtual or (array.dtype.hasobject and not ragged):
        raise LfdError(f"{name}: its {key} are text or ragged, or in another file; save an array")
    check_limit(name, "bytes", math.prod(array.chunks or ()) * array.dtype.itemsize)
    return array


def hdf5_values(group: h5py.Group, key: str, name: str) -> np.ndarray:
    """A small array, whole; a column [T, 1] becomes [T]."""
    check_limit(name, "rows", (array := hdf5_array(group, key, name)).size)
    check_limit(name, "bytes", array.nbytes)
    values = np.asarray(array[()])
    return values[:, 0] if values.shape[1:] == (1,) else values


def hdf5_rows(array: h5py.Dataset, name: str, rows: range | None = None) -> Iterator[np.ndarray]:
    rows = rows or range(len(array))
    check_limit(name, "steps", len(rows) - 1)
    check_limit(name, "bytes", size := math.prod(array.shape[1:]) * array.dtype.itemsize)
    if array.dtype.hasobject:
        _check_heap(array.file.filename, array.name, name)
    block = min(max(2**22 // size, 1), 256)
    for start in rows[::block]:
        yield from array[start : min(start + block, rows.stop)]


def hdf5_text(group: h5py.Group, key: str, name: str) -> str:
    _check_heap(group.file.filename, key, name)
    return group.attrs[key]


def _check_heap(file: str, key: str, name: str) -> None:
    """HDF5 loops for ever on damaged text or ragged rows, so another process tries them first."""
    if _hangs(Path(file).absolute(), Path(file).stat().st_mtime_ns, key):
        raise LfdError(f"{name}: its HDF5 heap is damaged; restore the file, or save it again")


@lru_cache(maxsize=8)
def _hangs(file: Path, modified: int, key: str) -> bool:
    words = [sys.executable, "-P", "-c", HEAP_TRIAL, str(file), str(HEAP_SECONDS), key]
    return b"Timeout (" in subprocess.run(words, capture_output=True).stderr


class _Dtype:
    """Stands in for `numpy.dtype`, whose own unpickling can be made to forge object pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`. One of objects or text has no values."""

    def __init__(self, *_: object) -> None:
        self.values: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.dtype.kind in "biuf":
            flat = np.frombuffer(data, dtype.dtype)
            self.values = flat.reshape(shape, order="F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.values is None:
            raise ValueError("an array is not plain numbers")
        return np.array(self.values, dtype, copy=copy)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str) -> _Array:
    (array := _Array()).__setstate__((shape, dtype, order == "F", data))
    return array


def _scalar(dtype: _Dtype, data: bytes) -> float | None:
    return np.frombuffer(data, dtype.dtype).item() if dtype.dtype.kind in "biuf" else None


ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


def load_pickle(path: Path, name: str, records: Collection[str] = ()) -> Any:
    """Pass its arrays through `as_array`. A class named in `records` only holds its fields."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if (named := f"{module}.{attribute}") in records:
                return type("Record", (), {})
            if not (allowed := ALLOWED.get(named.replace("._core.", ".core."))):
                raise LfdError(f"{name}: names {named}, and lfd runs no code from data; remove it")
            # A new function each time, so that a pickle cannot alter the shared one.
            return lambda *arguments: allowed(*arguments)

    check_limit(name, "bytes", path.stat().st_size)
    content = path.read_bytes()
    # The unpickler allocates whatever a length or a memo index claims; this scan does not.
    for operation, index, _ in pickletools.genops(content):
        if operation.name.endswith("PUT") and cast(int, index) > len(content):
            raise ValueError(f"memo index {index} in a pickle of {len(content)} bytes")
    return Unpickler(io.BytesIO(content)).load()


def as_array(value: Any, name: str) -> np.ndarray:
    """A pickled array, or a list of numbers or arrays. A pickle can repeat an item at no cost."""
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | tuple | str | bytes) for item in value):
            raise ValueError("a list holds other than numbers and arrays")
        value = [np.asarray(item) if isinstance(item, _Array) else item for item in value]
        check_limit(name, "bytes", sum(getattr(item, "nbytes", 0) for item in value))
    return np.asarray(value)
