"""Find the pictures that go with a user's own table."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError, reading
from lfd.formats.arrays import NpyStream
from lfd.formats.columns import Table
from lfd.formats.layouts import Reel
from lfd.formats.paths import PICTURES
from lfd.formats.pictures import as_screen, pictures_in, read_picture
from lfd.formats.table_steps import Steps

FOLDERS = ("pictures", "frames", "screens", "images", "observations")


def places(file: Path) -> list[Path]:
    """Where a table's pictures may lie."""
    shared = [file.with_name(folder) for folder in FOLDERS]
    named = [file.with_suffix(""), *(folder / file.stem for folder in shared)]
    return [file.with_suffix(".npy"), *named, *shared]


def find_reel(
    file: Path, table: Table, labels: list[str], stack: ExitStack
) -> tuple[str, Reel | None]:
    """The heading of the array that was taken, if one was. `labels` may name a folder each."""
    if "picture" in table.columns:
        heading = table.columns["picture"].heading
        if table.is_firm("picture") or _leads_to_files(table, file):
            paths = table.parsed("picture", lambda cell: _located(cell, file))
            return heading, _from_files([*map(Path, paths)], table.name)
        del table.columns["picture"]
    for heading in table.arrays:
        if table.layout and (reel := table.layout.pictures(heading, stack)):
            return heading, reel
    return "", _beside(file, table, labels, stack)


def _beside(file: Path, table: Table, labels: list[str], stack: ExitStack) -> Reel | None:
    array, *folders = places(file)
    if array.is_file():
        stream = NpyStream(stack.enter_context(array.open("rb")), array.name)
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


def _located(cell: str, table: Path) -> str:
    """A path leads from the table's folder, or through it, or from the current folder."""
    path, folder = Path(cell.replace("\\", "/")), table.absolute().parent
    names = enumerate(path.parts, 1)
    tails = [path.parts[place:] for place, name in names if name == folder.name]
    tried = [folder.joinpath(*tail) for tail in tails if ".." not in tail]
    if not (path.is_absolute() or ".." in path.parts):
        tried = [folder / path, *tried, path]
    if not tried or not cell.lower().endswith(PICTURES):
        raise ValueError(f"{cell[:80]!r} is not a PNG or JPEG file in or below the table's folder")
    return str(next(filter(os.path.isfile, tried), tried[0]))


def _leads_to_files(table: Table, file: Path) -> bool:
    with suppress(ValueError, OSError):
        return Path(_located(table.columns["picture"].cells[0], file)).is_file()
    return False


def _from_files(files: list[Path], name: str) -> Reel:
    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        return (read_picture(file, name) for file in files[start:stop])

    return Reel(len(files), read)


def check_alignment(table: Table, reel: Reel, spans: list[slice]) -> bool:
    """Whether each episode has a last picture. Refuses also where the total is right by chance."""
    final = reel.count == len(table.places) + len(spans)
    if not final and reel.count != len(table.places):
        raise LfdError(
            f"{table.name}: has {len(table.places)} rows, but {reel.count} pictures; "
            "give one for each row, or one more for each episode"
        )
    counts = [rows.stop - rows.start + final for rows in spans]
    if len(reel.groups) == len(counts) and list(reel.groups) != counts:
        raise LfdError(
            f"{table.name}: its episodes' folders or lists of pictures do not match their rows; "
            "give each one picture for each row, or one more"
        )
    gaps = np.flatnonzero(np.diff(table.places) > 1)
    if len(table.columns) == 1 and len(gaps) == reel.count - len(table.places) > 0:
        raise table.fault(
            gaps[0], "an empty row follows, which may be a lost action", "add a step column"
        )
    return final


def has_autoreset_rows(steps: Steps, reel: Reel, spans: list[slice]) -> bool:
    """Whether later episodes begin with the old game's last screen, and only then a new game."""

    def screens(start: int, stop: int) -> list[np.ndarray]:
        return [as_screen(picture, "").astype(int) for picture in reel.read(start, stop)]

    def is_one(row: int) -> bool:
        last, first, second = screens(row - 1, row + 2)
        # A game that flickers may also show its opening second.
        reopens = np.array_equal(second, opening) and not np.array_equal(first, after_opening)
        follows = reopens or np.abs(first - last).sum() < np.abs(first - second).sum()
        return follows and 4 * np.abs(second - opening).sum() < np.abs(first - opening).sum()

    starts = [rows.start for rows in spans[1:] if rows.stop - rows.start > 1]
    if starts and all(steps.may_be_autoreset(rows.start) for rows in spans[1:]):
        with suppress(LfdError), reading(steps.table.name):  # its episode reports a bad picture
            opening, after_opening = screens(0, 2)
            return bool(np.mean([is_one(row) for row in starts[:5]]) > 0.5)
    return False
