"""Text tables as people, Windows and spreadsheets save them."""

import csv
import gzip
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from lfd.common.errors import LfdError, reading
from lfd.formats.base import LIMITS, check_limit

HEADER_WITHIN = 50
"""The header is among the first so many lines that are not empty."""
UNKNOWN = {"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>", "\\n"}
BOOLEANS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
BLANKS = " \t\r\n\x1a\xa0\u200b\ufeff'"


class NoHeaderError(LfdError):
    """The file is readable, but it is not the table that was sought."""


def _open(file: Path) -> IO[str]:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rb") as content:
        encoding = json.detect_encoding(content.read(4))  # UTF-8, -16 or -32
    # Only titles and notes hold other than ASCII, so a local code page does no harm.
    return opener(file, "rt", encoding=encoding, errors="backslashreplace")


def lines(file: Path, name: str) -> Iterator[str]:
    with reading(name), _open(file) as text:
        while line := text.readline(LIMITS["characters in a line"] + 1):
            check_limit(name, "characters in a line", len(line))
            yield line


def begins_with(file: Path, start: str) -> bool:
    with suppress(LfdError):
        return squashed(next(lines(file, file.name), "")[:100]).startswith(squashed(start))
    return False


def squashed(word: str) -> str:
    """Makes `Gaze X` and `gaze_x` one name."""
    return re.sub(r"[\W_]", "", word.lower())


class TextTable:
    """The header is the line that names the `required` role and the most others.

    `role_of` gives a heading's role, or None.
    """

    def __init__(
        self, file: Path, name: str, required: str, role_of: Callable[[str], str | None] = squashed
    ) -> None:
        self.file, self.name = file, name
        filled = ((n, line) for n, line in enumerate(lines(file, name), 1) if line.strip(BLANKS))
        # `np.savetxt` puts a hash before its header.
        top = [(n, line[:10_000].removeprefix("# ")) for n, line in islice(filled, HEADER_WITHIN)]
        if not top:
            raise LfdError(f"{name}: is empty; restore or remove it")
        stated = re.match(r'"?sep=([^"\n])', top[0][1], re.IGNORECASE)
        candidates = []
        for number, line in top:
            for delimiter in stated[1] if stated else ",;\t| :":
                headings = [cell.strip(BLANKS) for cell in next(_reader([line], delimiter))]
                roles = [*map(role_of, headings)]
                # Prose has blanks and colons too, so they count only between known headings.
                if required in roles and (stated or delimiter not in " :" or all(roles)):
                    candidates.append((len({*roles} - {None}), number, delimiter, headings))
        if not candidates:
            raise NoHeaderError(
                f"{name}: has no {required} column, but begins {top[0][1].strip()[:80]!r}; "
                f"put one in its header, or check --column {required}=NAME"
            )
        _, self.line, self.delimiter, self.headings = max(
            candidates, key=lambda found: (found[0], len(found[3]))
        )

    def rows(self, ragged: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells. Empty rows and repeats of the header are left out."""
        csv.field_size_limit(max(csv.field_size_limit(), LIMITS["characters in a line"]))
        width, end = len(self.headings), "\x00\x01"  # a quote that is never closed swallows `end`
        text = chain(islice(lines(self.file, self.name), self.line, None), [end])
        reader = _reader(text, self.delimiter)
        with reading(self.name, "check its quotes"):
            for row in reader:
                cells, line = [cell.strip(BLANKS) for cell in row], self.line + reader.line_num
                if not any(cells) or cells in (self.headings, ["```"], [end]):
                    continue
                if cells[-1].endswith(end):
                    raise ValueError("a quote is never closed")
                if not ragged and any(cells[width:]):
                    raise self.fault(line, f"has {len(cells)} cells under {width} headings")
                yield line, cells + [""] * (width - len(cells))

    def check_length(self, limit: str) -> None:
        """Refuse too many lines before any is parsed, which is slow."""
        count = -self.line
        with reading(self.name), _open(self.file) as text:
            while block := text.read(2**20):
                pieces = block.split("\n")
                count += len(pieces) - pieces.count("") - 1  # the last may go on in the next block
                check_limit(self.name, limit, count)

    def number(self, cell: str, line: int) -> float:
        try:
            return to_number(cell, point_may_group=self.delimiter == ";")
        except ValueError as error:
            raise self.fault(line, str(error)) from None

    def fault(self, line: int, cause: str) -> LfdError:
        return LfdError(f"{self.name} line {line}: {cause}; mend the row or remove the file")


def _reader(text: Iterable[str], delimiter: str) -> Any:
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True)


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that some cell of a column, such as `0,5`, shows to be its decimal one."""
    pattern = re.compile(r"[-+]?(?:0(?=[.,])|\d+(?![.,]\d{3}$))([.,])\d+")
    return next((match[1] for match in map(pattern.fullmatch, cells) if match), "")


def to_number(cell: str, point_may_group: bool = False, decimal: str = "") -> float:
    """NaN for what is unknown. Takes a decimal comma, but never guesses at `1,000`."""
    word = unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?", word):
        word = word.replace(" ", "")
    if both := re.fullmatch(r"[-+]?[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*(?!\1)[.,]\d+", word):
        return float(word.replace(both[1], "").replace(",", "."))  # the first sets off thousands
    if word in UNKNOWN or word in BOOLEANS:
        return float(BOOLEANS.get(word, math.nan))
    marks = "[.,]" if point_may_group else ","
    grouped = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({marks})\d{{3}}", word)
    if grouped and grouped[1] != decimal:
        raise ValueError(f"{cell!r} is ambiguous, as its mark may set off thousands or decimals")
    with suppress(ValueError):
        if "_" not in word and math.isfinite(value := float(word.replace(",", "."))):
            return value
    raise ValueError(f"{cell[:40]!r} is not a number")
