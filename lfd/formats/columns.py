"""The one reader of users' tables, be they text, Parquet, Arrow, npz or imitation's pickles."""

import math
import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.common.errors import LfdError
from lfd.episode import ACTORS
from lfd.formats.base import NAMED
from lfd.formats.headings import FLAGS, PLAY, Headings
from lfd.formats.layout_arrow import Arrow
from lfd.formats.layouts import Layout, Npz, Trajectories
from lfd.formats.paths import PICTURES
from lfd.formats.text import UNKNOWN, NoHeaderError, TextTable, decimal_mark, squashed, to_number

LAYOUTS: dict[str, Callable[[Path, str, Headings], Layout]] = {
    ".npz": Npz,
    ".parquet": Arrow,
    ".arrow": Arrow,
    ".pkl": Trajectories,
}
_KEYS = ("UP", "DOWN", "LEFT", "RIGHT", "FIRE")
_ACTIONS = {
    "".join(order).lower() or "noop": number
    for number, name in enumerate(ACTION_NAMES)
    for order in permutations(key for key in _KEYS if key in name)
}
_NO_DATA = re.compile(r"|Unnamed: \d+|__index_level_\d+__|allow_pickle")  # from pandas and NumPy


@dataclass(frozen=True)
class Column:
    """Each distinct cell is kept, and later parsed, once."""

    heading: str
    cells: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, heading: str, values: np.ndarray) -> "Column":
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(heading, [cell.strip() for cell in distinct.astype(str).tolist()], codes)


def open_table(file: Path, name: str, known: Headings = PLAY) -> TextTable | Layout:
    """Raises NoHeaderError unless the file has the required column. Reads little of it."""
    if file.suffix.lower() not in LAYOUTS:
        return TextTable(file, name, known.required, known.column_of, unique=False)
    kind = Npz if Npz.is_imitations(file) else LAYOUTS[file.suffix.lower()]
    layout = kind(file, name, known)
    if known.required not in map(known.column_of, layout.headings):
        raise NoHeaderError(
            f"{name}: has no {known.required} column, only {layout.headings[:9]}; add one"
        )
    return layout


class Table:
    """The known columns of a file. `places` has each row's line, or its number.

    A Parquet or Arrow table may go on in `later` files.
    """

    def __init__(
        self, file: Path, name: str, known: Headings = PLAY, later: Sequence[Path] = ()
    ) -> None:
        self.name, self.known, self.columns = name, known, dict[str, Column]()
        self.unit, self.point_may_group = "row", False
        self.layout: Layout | None = None
        self.arrays: list[str] = []
        """The headings that may hold pictures, best first."""
        self.has_trajectories = False
        opened = open_table(file, name, known)
        self.headings = opened.headings
        if isinstance(opened, Arrow):
            opened.files += later
        if isinstance(opened, TextTable):
            self._read_text(opened)
        else:
            self._read_layout(opened)
        if not len(self.places):
            raise LfdError(f"{name}: has no rows; restore or remove it")
        if "frame" in self.columns and self.columns["frame"].cells[0].lower().endswith(PICTURES):
            self.columns["picture"] = self.columns.pop("frame")

    def _read_text(self, text: TextTable) -> None:
        self.unit, self.point_may_group = "line", text.delimiter == ";"
        ranked = self.known.ranked(text.headings, f"{self.name} line {text.line}")
        places = {heading: text.headings.index(heading) for heading in ranked}
        seen: dict[str, dict[str, int]] = {heading: {} for heading in places}
        codes, lines = {heading: array("i") for heading in places}, array("i")
        may_part = {"episode", *FLAGS} & set(text.columns)
        for line, cells in text.rows(one_episode=not may_part):
            lines.append(line)
            for heading, place in places.items():
                codes[heading].append(seen[heading].setdefault(cells[place], len(seen[heading])))
        self.places = np.array(lines)
        for heading in ranked:
            self._offer(Column(heading, list(seen[heading]), np.array(codes[heading])))

    def _read_layout(self, layout: Layout) -> None:
        self.layout, lengths = layout, layout.lengths()
        for heading in self.known.ranked(layout.headings, self.name):
            column = self.known.column_of(heading)
            if column == "episode" and lengths is not None:
                continue
            try:
                values = layout.values(heading)
                if values is None and column in ("picture", "frame"):
                    self.arrays.append(heading)
                elif column not in self.columns:
                    self._offer(Column.of(heading, self._for_each_row(heading, values, lengths)))
            except LfdError:
                if self.known.is_firm(heading) or not self.columns:
                    raise
        if lengths is not None:
            self.has_trajectories = True
            self.columns["episode"] = Column.of("", np.repeat(np.arange(len(lengths)), lengths))

    def _for_each_row(
        self, heading: str, values: np.ndarray | None, lengths: np.ndarray | None
    ) -> np.ndarray:
        if values is None:
            raise LfdError(
                f"{self.name}: {heading} is not one value a step; give one-hot rows as numbers, "
                "and each of a vector's environments its own file"
            )
        if not self.columns:  # the required column comes first
            self.places = np.arange(len(values))
        rows, column = len(self.places), self.known.column_of(heading)
        lengths = np.array([rows]) if lengths is None else lengths
        if len(values) == rows:
            return values
        if len(values) == len(lengths) and column in ("terminated", "done", "truncated"):
            flags = np.full(rows, "0", object)
            flags[lengths.cumsum() - 1] = values.astype(str)
            return flags
        if len(values) == len(lengths) and column in ("actor", "episode"):
            return np.repeat(values, lengths)
        raise LfdError(
            f"{self.name}: its columns differ in length: {len(values)} {heading} for {rows} rows; "
            "mend them"
        )

    def _offer(self, found: Column) -> None:
        column = str(self.known.column_of(found.heading))
        if self.known.is_firm(found.heading) or not self.columns or self._fits(column, found):
            self.columns.setdefault(column, found)

    def _fits(self, column: str, found: Column) -> bool:
        """Whether a heading that may mean something else holds what `column` does."""
        if column == "picture":
            return all(cell.lower().endswith(PICTURES) for cell in found.cells)
        with suppress(ValueError):
            if column == "episode":  # whose rows lie together
                labels = set(map(self.label, found.cells))
                return int(np.count_nonzero(np.diff(found.codes))) < len(labels)
            numbers = np.nan_to_num([*map(self.number, found.cells)])
            is_flag = np.isin(numbers, (0, 1)).all() and (len(found.codes) < 3 or 0 in numbers)
            return column not in FLAGS or bool(is_flag)
        return False

    def is_firm(self, column: str) -> bool:
        """Whether its heading can mean nothing else."""
        return column in self.columns and self.known.is_firm(self.columns[column].heading)

    def unused(self, *also_used: str) -> list[str]:
        used = {*also_used, *(column.heading for column in self.columns.values())}
        return [h for h in self.headings if h not in used and not _NO_DATA.fullmatch(h)]

    def fault(self, row: int, cause: str, advice: str = "mend the row") -> LfdError:
        return LfdError(f"{self.name} {self.unit} {self.places[row]}: {cause}; {advice}")

    def parsed(self, column: str, parse: Callable[[str], object] | None = None) -> np.ndarray:
        """A column's values; numbers by default, with NaN where the cell or the column is empty."""
        if column not in self.columns:
            return np.full(len(self.places), math.nan)
        found, values = self.columns[column], []
        parse = parse or partial(self.number, decimal=decimal_mark(found.cells))
        for code, cell in enumerate(found.cells):
            try:
                values.append(parse(cell))
            except ValueError as error:
                raise self.fault(int(np.argmax(found.codes == code)), f"{column} {error}") from None
        return np.array(values)[found.codes]

    def number(self, cell: str, decimal: str = "") -> float:
        return to_number(cell, self.point_may_group, decimal)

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
