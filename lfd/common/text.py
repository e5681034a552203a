"""Numbers and tables as plain text."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.1f}"


def signed(value: float) -> str:
    return f"{value:+z,.0f}" if abs(value) >= 100 else f"{value:+z.1f}"


def count(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def with_interval(
    value: float, ci95: Sequence[float] | None, text: Callable[[float], str] = number
) -> str:
    return f"{text(value)} ({text(ci95[0])} to {text(ci95[1])})" if ci95 else text(value)


def some(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + f" and {len(names) - limit} more" * (len(names) > limit)


def score_name(info: Mapping[str, Any]) -> str:
    """What a dataset's `score` column holds."""
    name = "clipped return" if info["clipped_rewards"] else "score"
    return f"{name} per life" if info["episodic_life"] else name


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Columns after the first `left` are aligned to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.ljust] * left + [str.rjust] * len(widths)
    return "\n".join(
        "  ".join(aligns[i](cell, widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in cells
    )


def inert(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\s=+@-]", cell) else cell
