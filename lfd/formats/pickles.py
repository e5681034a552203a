"""Read pickles of plain data and NumPy arrays, without running anything that they name."""

import io
import pickle
import pickletools
from collections.abc import Collection
from pathlib import Path
from typing import Any, cast

import numpy as np

from lfd.common.errors import LfdError
from lfd.formats.limits import check_bytes


class _Dtype:
    """Stands in for `numpy.dtype`, whose own unpickling can be made to forge object pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"arrays of {self.dtype} are not plain numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _AnyDtype(_Dtype):
    """Arrays of objects or text come back empty."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)


class _Array:
    """Stands in for `numpy.ndarray`; `np.asarray` gives the real one."""

    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.dtype.kind not in "biuf":
            return
        self.array = np.frombuffer(data, dtype.dtype).reshape(shape, order="F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)


def _scalar(dtype: _Dtype, data: bytes) -> float | None:
    return np.frombuffer(data, dtype.dtype).item() if dtype.dtype.kind in "biuf" else None


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str) -> _Array:
    array = _Array()
    array.__setstate__((shape, dtype, order == "F", data))
    return array


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


def load_pickle(path: Path, name: str, records: Collection[str] = ()) -> Any:
    """The pickle's content. Pass each of its arrays through `as_array`.

    An object of a class named in `records` comes back as a bare holder of its fields.
    """
    known = _ALLOWED | ({"numpy.dtype": _AnyDtype} if records else {})

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if f"{module}.{attribute}" in records:
                return type("Record", (), {})
            allowed = known.get(f"{module}.{attribute}".replace("._core.", ".core."))
            if allowed is None:
                raise LfdError(
                    f"{name}: the pickle names {module}.{attribute}, and lfd runs no code from "
                    "data; remove the file"
                )
            # A new function each time, so that a pickle cannot alter the shared one.
            return lambda *arguments: allowed(*arguments)

    check_bytes(name, path.stat().st_size)
    content = path.read_bytes()
    # The unpickler allocates whatever a length or a memo index claims; this scan does not.
    for operation, index, _ in pickletools.genops(content):
        if operation.name.endswith("PUT") and cast(int, index) > len(content):
            raise ValueError(f"memo index {index} in a pickle of {len(content)} bytes")
    return Unpickler(io.BytesIO(content)).load()


def as_array(value: Any, name: str) -> np.ndarray:
    """A pickled array, or a list of numbers or arrays. Lists can repeat one item at no cost."""
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | tuple | str | bytes) for item in value):
            raise ValueError("a list holds other than numbers and arrays")
        check_bytes(name, sum(item.array.nbytes for item in value if isinstance(item, _Array)))
        value = [item.array if isinstance(item, _Array) else item for item in value]
    return np.asarray(value)
