"""What a report is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HALF, FULL = 5.7, 11.7
"""Widths in inches, for half of the page and for all of it."""


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    numbers: pd.DataFrame
    """What `draw` is given, and what the CSV holds."""
    draw: Callable[["Figure", pd.DataFrame], None]
    size: tuple[float, float] = (HALF, 3.2)
    folded: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: pd.DataFrame
    """Of text, ready to show."""
    left: int = 1
    """How many columns hold words; the others hold numbers."""
    folded: bool = False
    half: bool = False
    """Keep it to half of the page, where a table of words would take all."""


@dataclass(frozen=True)
class Clip:
    title: str
    caption: str
    mp4: bytes
    poster: bytes


@dataclass(frozen=True)
class Note:
    text: str
    command: str = ""


@dataclass(frozen=True)
class Prose:
    paragraphs: Sequence[tuple[str, str]]
    """Each is a heading and a text."""


Part = Plot | Table | Clip | Note | Prose


@dataclass(frozen=True)
class Section:
    name: str
    kind: str
    facts: dict[str, str] = field(default_factory=dict)
    parts: Sequence[Part] = ()
