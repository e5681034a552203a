"""Text and ragged rows lie in an HDF5 file's heap. Where that is damaged, the library loops for
ever, and only a whole process can be stopped. So another one tries them first."""

import subprocess
import sys
from functools import lru_cache
from pathlib import Path

import h5py

from lfd.common.errors import LfdError

SECONDS = 5
"""For one attribute, or one block of rows."""
TRIAL = """
import contextlib, faulthandler, sys, h5py
path, seconds, kind, key = sys.argv[1:]
def read(source, key):
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    with contextlib.suppress(Exception):  # the real reading reports it
        source[key]
with h5py.File(path, locking=False) as file:
    if kind == "attribute":
        read(file.attrs, key)
        file.visititems(lambda _, node: read(node.attrs, key))
    else:
        for start in range(0, len(file[key]), 256):
            read(file[key], slice(start, start + 256))
"""


def attribute(group: h5py.Group, key: str, place: str) -> str:
    _try(group, place, "attribute", key)
    return group.attrs[key]


def try_rows(array: h5py.Dataset, place: str) -> None:
    _try(array, place, "rows", array.name)


def _try(node: h5py.HLObject, place: str, kind: str, key: str) -> None:
    file = Path(node.file.filename).absolute()
    if _hangs(file, file.stat().st_mtime_ns, kind, key):
        raise LfdError(f"{place}: its HDF5 heap is damaged; restore the file, or save it again")


@lru_cache(maxsize=8)
def _hangs(file: Path, modified: int, kind: str, key: str) -> bool:
    words = [sys.executable, "-P", "-c", TRIAL, str(file), str(SECONDS), kind, key]
    return b"Timeout (" in subprocess.run(words, capture_output=True).stderr
