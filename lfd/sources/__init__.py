"""Dump formats. A new one is a module with `CREDIT` and `find`, and a line in FORMATS."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from lfd.errors import LfdError, unknown
from lfd.sources.base import Part, SourceOptions

FORMATS = {
    "recording": "lfd.sources.recording",
    "human-demo": "lfd.sources.human_demo",
    "atari-demo": "lfd.sources.atari_demo",
}
"""In the order in which they are tried."""


class Source(Protocol):
    CREDIT: str | None

    def find(self, path: Path, options: SourceOptions) -> Iterable[Part]:
        """The parts of this format at or below `path`, in a fixed order; cheap."""


def source(name: str) -> Source:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    return cast(Source, import_module(FORMATS[name]))


def detect(path: Path, format: str | None, options: SourceOptions) -> tuple[str, list[Part]]:
    """The format of the dump at `path`, and its parts."""
    if not path.exists():
        raise LfdError(f"{path}: no such file or folder; check the path")
    found = {
        name: parts
        for name in ([format] if format else FORMATS)
        if (parts := list(source(name).find(path, options)))
    }
    if not found:
        raise LfdError(
            f"{path}: holds no {format or 'known'} recordings; "
            f"point at a dump in one of these formats: {', '.join(FORMATS)}"
        )
    if len(found) > 1:
        raise LfdError(f"{path}: holds {' and '.join(found)} dumps; choose one with --format")
    return found.popitem()
