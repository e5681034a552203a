"""What lfd says when the input is at fault."""

import errno
import logging
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

log = logging.getLogger("lfd")

SPARE_BYTES = 2**27
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = re.compile(
    r"can(no|')t allocate memory|out of memory|not enough memory|bad_alloc|failed to allocate"
    r"|memory allocation (\w+ ){0,3}failed|failed to map segment|can't start new thread"
    r"|failed to launch worker thread",
    re.IGNORECASE,
)


class LfdError(ValueError):
    """A fault that the user can mend, in one line: the place, the cause, and what to do."""


def unknown(kind: str, name: object, known: Iterable[str]) -> LfdError:
    """The error for a name that is not in a table."""
    names = list(known)
    if close := get_close_matches(str(name), names, n=1):
        return LfdError(f"unknown {kind} {name!r}; did you mean {close[0]}?")
    return LfdError(f"unknown {kind} {name!r}; use one of {', '.join(names)}")


def explain(error: BaseException) -> str | None:
    """One line for a fault of the user's input or machine; None for a fault of lfd's."""
    if isinstance(error, LfdError):
        return str(error)
    place = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    if shortage := _exhausted(error):
        return place + shortage
    if isinstance(error, OSError):
        return f"{place}{error.strerror or error}; mend that and run the command again"
    if short_of_memory():
        return f"{_exhausted(MemoryError())}; it showed as {type(error).__name__}"
    return None


def short_of_memory() -> bool:
    """Some libraries, such as the video encoder, do not say why they failed."""
    try:
        mmap.mmap(-1, SPARE_BYTES).close()
    except (OSError, MemoryError):
        return True
    return False


def _exhausted(error: BaseException) -> str | None:
    """What ran out, if memory or the disk did. Libraries in C say it only in their message."""
    text = str(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        return (
            "not enough memory; free some, or ask for less at once "
            "(a smaller --batch-size or fewer --workers, where the command has them)"
        )
    for cause in map(os.strerror, DISK_ERRORS):
        if cause in text:
            return f"{cause}; make room on the disk, or raise its limit, and run the command again"
    return _exhausted(error.__cause__) if error.__cause__ else None


@contextmanager
def reading(place: object, advice: str = "restore or remove it") -> Iterator[None]:
    """Blame the file for whatever a parser raises: damaged input fails in countless ways."""
    try:
        yield
    except LfdError:
        raise
    except Exception as error:
        if _exhausted(error):  # the machine's fault, not the file's
            raise LfdError(f"{place}: {_exhausted(error)}") from error
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise LfdError(f"{place}: cannot be read ({cause[:200]}); {advice}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        if _exhausted(error):
            raise
        raise LfdError(
            f"{module} is not installed; add lfd's '{extra}' extra: "
            f"pip install '.[{extra}]' in a checkout of lfd"
        ) from error
