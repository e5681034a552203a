"""Numbers and tables as plain text."""

import re
from collections.abc import Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def signed(value: float) -> str:
    return f"{value:+z,.0f}" if abs(value) >= 100 else f"{value:+z.1f}"


def count(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Columns after the first `left` are aligned to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[place]) if place < left else cell.rjust(widths[place])
            for place, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def inert(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\s=+@-]", cell) else cell
