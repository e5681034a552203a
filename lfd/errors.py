"""What lfd says when the input is at fault."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

log = logging.getLogger("lfd")


class LfdError(ValueError):
    """A fault that the user can mend, in one line: the place, the cause, and what to do."""


def unknown(kind: str, name: object, known: Iterable[str]) -> LfdError:
    """The error for a name that is not in a table."""
    names = list(known)
    if close := get_close_matches(str(name), names, n=1):
        return LfdError(f"unknown {kind} {name!r}; did you mean {close[0]}?")
    return LfdError(f"unknown {kind} {name!r}; use one of {', '.join(names)}")


@contextmanager
def reading(place: object, advice: str = "restore or remove it") -> Iterator[None]:
    """Blame the file for whatever a parser raises: damaged input fails in countless ways."""
    try:
        yield
    except LfdError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise LfdError(f"{place}: cannot be read ({cause[:200]}); {advice}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LfdError(
            f"{module} is not installed; add lfd's '{extra}' extra: "
            f"pip install '.[{extra}]' in a checkout of lfd"
        ) from error
