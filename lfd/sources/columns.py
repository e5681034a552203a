"""The columns of a user's own table, whether it is text, Parquet or npz."""

import math
import zipfile
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lfd.atari.actions import ACTION_NAMES
from lfd.episode import ACTORS
from lfd.errors import LfdError
from lfd.sources import limits
from lfd.sources.arrays import NpyStream
from lfd.sources.paths import PICTURES
from lfd.sources.text import UNKNOWN, NoHeaderError, TextTable, squashed, to_number

HEADINGS = {
    "action": "action",
    "reward": "reward",
    "episode": "episode episodeid",
    "step": "step timestep",
    "frame": "frame",
    "terminated": "terminated terminal termination done",
    "truncated": "truncated truncation timeout",
    "lives": "lives",
    "gaze_x": "gazex",
    "gaze_y": "gazey",
    "actor": "actor",
    "picture": "picture image screen observation obs",
}
_COLUMNS = {
    heading + plural: column
    for column, headings in HEADINGS.items()
    for heading in headings.split()
    for plural in ("", "s")
    if heading + plural != "frames"  # that would be pictures, or a step's length
}
_KEYS = ("UP", "DOWN", "LEFT", "RIGHT", "FIRE")
_ACTIONS = {
    "".join(order).lower() or "noop": number
    for number, name in enumerate(ACTION_NAMES)
    for order in permutations(key for key in _KEYS if key in name)
}
NAMED = 100
"""Added to the id of an action that was given by name, which no action set may reinterpret."""


def column_of(heading: str) -> str | None:
    return _COLUMNS.get(squashed(heading))


@dataclass(frozen=True)
class Column:
    """Each distinct cell is kept, and later parsed, once."""

    cells: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Column":
        distinct, codes = np.unique(values, return_inverse=True)
        return cls([cell.strip() for cell in distinct.astype(str).tolist()], codes)


class Table:
    """The known columns of a file. `places` has each row's line, or its number."""

    def __init__(self, file: Path, name: str) -> None:
        self.name, self.columns = name, dict[str, Column]()
        self.unit, self.point_may_group = "row", False
        if file.suffix.lower() in _BINARY:
            for heading, values in _BINARY[file.suffix.lower()](file, name):
                if values.ndim != 1 or (column := str(column_of(heading))) in self.columns:
                    raise LfdError(
                        f"{name}: {heading} is not one value a step, given once; mend it"
                    )
                self.columns[column] = Column.of(values)
            lengths = {column: len(found.codes) for column, found in self.columns.items()}
            if len(set(lengths.values())) > 1:
                raise LfdError(f"{name}: its columns differ in length, {lengths}; mend them")
            self.places = np.arange(lengths["action"])
        else:
            self._read_text(TextTable(file, name, "action", column_of))
        if not len(self.places):
            raise LfdError(f"{name}: has no rows; restore or remove it")
        if "frame" in self.columns and self.columns["frame"].cells[0].lower().endswith(PICTURES):
            self.columns["picture"] = self.columns.pop("frame")

    def _read_text(self, text: TextTable) -> None:
        self.unit, self.point_may_group = "line", text.delimiter == ";"
        places = {column: place for place, column in enumerate(text.columns) if column}
        seen: dict[str, dict[str, int]] = {column: {} for column in places}
        codes, lines = {column: array("i") for column in places}, array("i")
        for line, cells in text.rows():
            lines.append(line)
            for column, place in places.items():
                codes[column].append(seen[column].setdefault(cells[place], len(seen[column])))
        self.places = np.array(lines)
        self.columns = {c: Column(list(seen[c]), np.array(codes[c])) for c in places}

    def fault(self, row: int, cause: str, advice: str = "mend the row") -> LfdError:
        return LfdError(f"{self.name} {self.unit} {self.places[row]}: {cause}; {advice}")

    def parsed(self, column: str, parse: Callable[[str], object] | None = None) -> np.ndarray:
        """A column's values; numbers by default, with NaN where the cell or the column is empty."""
        if column not in self.columns:
            return np.full(len(self.places), math.nan)
        found, values = self.columns[column], []
        for code, cell in enumerate(found.cells):
            try:
                values.append((parse or self.number)(cell))
            except ValueError as error:
                raise self.fault(int(np.argmax(found.codes == code)), f"{column} {error}") from None
        return np.array(values)[found.codes]

    def number(self, cell: str) -> float:
        return to_number(cell, self.point_may_group)

    def action(self, cell: str) -> float:
        """A number as it stands, NAMED + the id of a name, or NaN."""
        if (word := squashed(cell).removeprefix("playera")) in _ACTIONS and cell.isascii():
            return NAMED + _ACTIONS[word]
        if cell.lower() in UNKNOWN:
            return math.nan
        if word[:1].isdigit() and (number := self.number(cell)) in range(len(ACTION_NAMES)):
            return number
        raise ValueError(f"{cell[:40]!r} is neither 0 to 17 nor a name such as NOOP or UPFIRE")

    def label(self, cell: str) -> str:
        """`3` and `3.0` are one episode."""
        try:
            number = to_number(cell)
        except ValueError:
            return cell[:200]
        if math.isnan(number):
            raise ValueError("is empty")
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else cell[:200]

    @staticmethod
    def actor(cell: str) -> str:
        if cell.lower() not in ACTORS:
            raise ValueError(f"{cell[:40]!r} is not one of {', '.join(ACTORS)}")
        return cell.lower()


def check_header(file: Path, name: str) -> None:
    """Raise NoHeaderError unless the file has an action column. Reads little of it."""
    if file.suffix.lower() not in _BINARY:
        TextTable(file, name, "action", column_of)
        return
    if file.suffix.lower() == ".npz":
        with zipfile.ZipFile(file) as archive:
            headings = [Path(member).stem for member in archive.namelist()]
    else:
        headings = pq.read_schema(file).names
    if "action" not in map(column_of, headings):
        raise NoHeaderError(f"{name}: has no action column, only {headings[:9]}; add one")


def _npz_columns(file: Path, name: str) -> Iterator[tuple[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if column_of(heading := Path(member).stem):
                with archive.open(member) as content:
                    stream = NpyStream(content, f"{name} {heading}")
                    if len(stream.shape) < 3:  # the others are pictures
                        rows = math.prod(stream.shape)
                        limits.check_limit(name, "the number of rows", rows, limits.TABLE_ROWS)
                        values = stream.whole()
                        yield heading, values[:, 0] if values.shape[1:] == (1,) else values


def _parquet_columns(file: Path, name: str) -> Iterator[tuple[str, np.ndarray]]:
    with pq.ParquetFile(file, pre_buffer=False) as table:
        limits.check_limit(name, "the number of rows", table.metadata.num_rows, limits.TABLE_ROWS)
        for field in table.schema_arrow:
            if not column_of(field.name):
                continue
            if pa.types.is_nested(field.type) or "binary" in str(field.type):
                raise LfdError(
                    f"{name}: its {field.name} column holds arrays; give one value a row, "
                    "and put pictures in a .npy file or a folder beside the table"
                )
            column = table.read([field.name], use_threads=False)[0]
            yield field.name, column.cast(pa.string()).fill_null("").to_numpy()


_BINARY = {".npz": _npz_columns, ".parquet": _parquet_columns}
