"""Find the pictures that go with a user's own table."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lfd.errors import LfdError
from lfd.sources.arrays import NpyStream
from lfd.sources.columns import Table, column_of
from lfd.sources.paths import PICTURES
from lfd.sources.pictures import pictures_in, read_picture
from lfd.sources.text import squashed

FOLDERS = ("pictures", "frames", "screens", "images", "observations")


@dataclass(frozen=True)
class Reel:
    """All of a table's pictures, in order."""

    count: int
    read: Callable[[int, int], Iterable[np.ndarray]]
    """From a start to a stop."""
    groups: tuple[int, ...] = ()
    """How many lie in each folder."""


def places(file: Path) -> list[Path]:
    """Where a table's pictures may lie."""
    shared = [file.with_name(folder) for folder in FOLDERS]
    named = [file.with_suffix(""), *(folder / file.stem for folder in shared)]
    return [file.with_suffix(".npy"), *named, *shared]


def find_reel(file: Path, table: Table, labels: list[str], stack: ExitStack) -> Reel | None:
    """`labels` are the episodes' ids, which may name a folder each."""
    if "picture" in table.columns:
        paths = table.parsed("picture", _relative_path)
        return _from_files([file.parent / path for path in paths], table.name)
    array, *folders = places(file)
    stream = _in_npz(file, table.name, stack) if file.suffix.lower() == ".npz" else None
    if stream is None and array.is_file():
        stream = NpyStream(stack.enter_context(array.open("rb")), array.name)
    if stream is not None:
        return Reel(stream.shape[0], stream.pictures)
    for folder in filter(Path.is_dir, folders):
        inner = [folder / label for label in labels if label == Path(label).name != ".."]
        groups = [files for place in (folder, *inner) if (files := pictures_in(place))]
        for files in groups:
            _check_numbering(files, table.name)
        if groups:
            reel = _from_files([file for files in groups for file in files], table.name)
            return replace(reel, groups=tuple(map(len, groups)))
    return None


def _check_numbering(files: list[Path], name: str) -> None:
    """A missing or stray picture would pair every later one with the wrong action."""
    if len(files) > 1 and (odd := [f for f in files if not re.search(r"\d", f.stem)]):
        raise LfdError(f"{name}: picture {odd[0].name} has no number; number it or remove it")
    numbers = [int((re.findall(r"\d+", file.stem) or ["0"])[-1]) for file in files]
    rises = np.diff(np.array(numbers, float))
    forward = rises[rises > 0]  # numbers may start again with each episode
    # Names by the clock rise unevenly throughout, and so tell nothing.
    if len(forward) and np.mean(forward == forward.min()) > 0.5:
        for place in np.flatnonzero(rises > forward.min()):
            raise LfdError(
                f"{name}: picture {files[place + 1].name} follows {files[place].name}; "
                "restore those between, or name each row's file in a picture column"
            )


def _relative_path(cell: str) -> str:
    path = Path(cell.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not cell.lower().endswith(PICTURES):
        raise ValueError(f"{cell[:80]!r} is not a PNG or JPEG file in or below the table's folder")
    return str(path)


def _from_files(files: list[Path], name: str) -> Reel:
    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        return (read_picture(file, name) for file in files[start:stop])

    return Reel(len(files), read)


def _in_npz(file: Path, name: str, stack: ExitStack) -> NpyStream | None:
    archive = stack.enter_context(zipfile.ZipFile(file))
    streams = [
        NpyStream(stack.enter_context(archive.open(member)), f"{name} {heading}")
        for member in archive.namelist()
        if column_of(heading := Path(member).stem) in ("picture", "frame")
        or squashed(heading) in ("frames", "state", "states")
    ]
    streams = [stream for stream in streams if len(stream.shape) > 2]
    if len(streams) > 1:
        raise LfdError(f"{name}: holds several arrays of pictures; keep one")
    return streams[0] if streams else None
