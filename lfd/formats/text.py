"""Text tables as people, Windows and spreadsheets save them."""

import codecs
import csv
import gzip
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from lfd.common.errors import LfdError, reading
from lfd.formats import limits

DELIMITERS = ",;\t|"
RARE_DELIMITERS = " :"
"""Prose has them too, so they count only between headings that are all known."""
HEADER_WITHIN = 50
"""Lines that are not empty."""
UNKNOWN = {"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>", "\\n"}
TRUTHS = {"true": 1.0, "t": 1.0, "yes": 1.0, "y": 1.0}
TRUTHS |= {"false": 0.0, "f": 0.0, "no": 0.0, "n": 0.0}
_BLANKS = " \t\r\n\x1a\xa0\u200b\ufeff"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _open(file: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if file.suffix.lower() == ".gz" else open)(file, mode, **options)


def _encoding(file: Path) -> str:
    with _open(file, "rb") as content:
        start = content.read(4)
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    if marked or 0 not in start[:2]:
        return marked or "utf-8-sig"
    return "utf-16-le" if start[0] else "utf-16-be"


def open_text(file: Path) -> IO[str]:
    # Only titles and notes can hold other than ASCII, so a local code page does no harm.
    return _open(file, "rt", encoding=_encoding(file), errors="backslashreplace")


def lines(file: Path, name: str) -> Iterator[str]:
    with reading(name), open_text(file) as text:
        number = 0
        while line := text.readline(limits.LINE_CHARACTERS + 1):
            number += 1
            if len(line) > limits.LINE_CHARACTERS:
                place = f"{name} line {number}"
                limits.check_limit(place, "its length", len(line), limits.LINE_CHARACTERS)
            yield line


def begins_with(file: Path, start: str) -> bool:
    with suppress(LfdError):
        return squashed(next(lines(file, file.name), "")[:100]).startswith(squashed(start))
    return False


def squashed(word: str) -> str:
    """`Gaze X` and `gaze_x` are one name."""
    return re.sub("[^a-z0-9]", "", word.lower())


class NoHeaderError(LfdError):
    """The file is readable, but it is not the table that was sought."""


class TextTable:
    """Finds the header: the line that names `required` and the most other known columns.

    `column` gives the proper name of a heading, or None for one that is of no interest.
    Unless `unique`, the caller chooses between two headings of one meaning.
    """

    def __init__(
        self,
        file: Path,
        name: str,
        required: str,
        column: Callable[[str], str | None],
        unique: bool = True,
    ) -> None:
        self.file, self.name, self.column = file, name, column
        filled = ((n, line) for n, line in enumerate(lines(file, name), 1) if line.strip(_BLANKS))
        top = [(number, line[:10_000]) for number, line in islice(filled, HEADER_WITHIN)]
        if not top:
            raise LfdError(f"{name}: is empty; restore or remove it")
        stated = re.match(r'"?sep=([^"\n])', top[0][1], re.IGNORECASE)

        def parted(delimiters: str) -> list[tuple[int, str, list[str]]]:
            return [
                (number, delimiter, headings)
                for number, line in top
                for delimiter in delimiters
                if required in map(column, headings := _headings(line, delimiter))
            ]

        candidates = parted(stated[1] if stated else DELIMITERS) or [
            found for found in parted(RARE_DELIMITERS) if all(map(column, found[2]))
        ]
        if not candidates:
            raise NoHeaderError(
                f"{name}: has no {required} column, but begins {top[0][1].strip()[:80]!r}; "
                "put a header that names one on the first line"
            )
        self.line, self.delimiter, self.headings = max(
            candidates, key=lambda found: (len({*map(column, found[2])} - {None}), len(found[2]))
        )
        self.columns = [column(heading) for heading in self.headings]
        for known in filter(None, self.columns):
            if unique and self.columns.count(known) > 1:
                raise LfdError(f"{name} line {self.line}: two columns mean {known}; remove one")

    def _check_length(self, one_episode: bool) -> None:
        """Counting lines is a hundred times quicker than parsing them."""
        rows = -self.line
        with reading(self.name), open_text(self.file) as text:
            while block := text.read(2**22):
                rows += block.count("\n") - block.count("\n\n")
                limits.check_rows(self.name, rows)
        if one_episode:
            limits.check_steps(self.name, rows)

    def rows(
        self, ragged: bool = False, one_episode: bool = False
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells. Empty rows and repeats of the header are left out."""
        self._check_length(one_episode)
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
        number, width = self.line, len(self.headings)

        def counted() -> Iterator[str]:
            nonlocal number
            for line in islice(lines(self.file, self.name), self.line, None):
                number += 1
                yield line

        with reading(self.name, "check its quotes"):
            for cells in _cells(counted(), self.delimiter):
                if not any(cells) or cells in (self.headings, ["```"]):  # as pasted from a page
                    continue
                if not ragged and any(cells[width:]):
                    raise self.fault(number, f"has {len(cells)} cells under {width} headings")
                yield number, cells + [""] * (width - len(cells))

    def number(self, cell: str, line: int, column: str) -> float:
        try:
            return to_number(cell, point_may_group=self.delimiter == ";")
        except ValueError as error:
            raise self.fault(line, f"{column} {error}") from None

    def fault(self, line: int, cause: str) -> LfdError:
        return LfdError(f"{self.name} line {line}: {cause}; mend the row or remove the file")


def _reader(text: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True)


def _headings(line: str, delimiter: str) -> list[str]:
    return _tidy(next(_reader([line.removeprefix("# ")], delimiter)))  # as `np.savetxt` begins


def _tidy(cells: list[str]) -> list[str]:
    return [cell.strip(_BLANKS + "'") for cell in cells]


def _cells(text: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    # A quote that is never closed would swallow the rest of the file, and this line with it.
    end = "\x00\x01"
    for cells in _reader(chain(text, [end]), delimiter):
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            raise ValueError("a quote is never closed")
        yield _tidy(cells)


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that some cell of a column, such as `0,5`, shows to be its decimal one."""
    telling = re.compile(r"[-+]?(?:0(?=[.,])|\d+(?![.,]\d{3}$))([.,])\d+")
    return next((match[1] for match in map(telling.fullmatch, cells) if match), "")


def to_number(cell: str, point_may_group: bool = False, decimal: str = "") -> float:
    """NaN for what is unknown. Takes a decimal comma, but never guesses at `1,000`."""
    word = unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?", word):
        word = word.replace(" ", "")
    if both := re.fullmatch(r"[-+]?[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*(?!\1)[.,]\d+", word):
        return float(word.replace(both[1], "").replace(",", "."))  # the first sets off thousands
    if word in UNKNOWN or word in TRUTHS:
        return TRUTHS.get(word, math.nan)
    marks = "[.,]" if point_may_group else ","
    grouped = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({marks})\d{{3}}", word)
    if grouped and grouped[1] != decimal:
        raise ValueError(f"{cell!r} is ambiguous, as its mark may set off thousands or decimals")
    with suppress(ValueError):
        if "_" not in word and math.isfinite(value := float(word.replace(",", "."))):
            return value
    raise ValueError(f"{cell[:40]!r} is not a number")
