"""Write an HDF5 file of any size, and survive a full disk or Ctrl-C."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from lfd.common.interrupts import deferred_interrupt


@contextmanager
def writing(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """A new file, and a function to call now and then, which raises what has happened since.

    HDF5 crashes the process when it closes a file after a failed write, so it never hears of one.
    """
    with deferred_interrupt() as check_interrupt, _Uncomplaining(path, "w+") as sink:

        def check() -> None:
            check_interrupt()
            if sink.error:
                raise sink.error

        try:
            with h5py.File(sink, "w") as file:
                yield file, check
        finally:
            check()  # the cause of whatever else went wrong


class _Uncomplaining(io.FileIO):
    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0
