"""A user's own class or function, named as `FILE.py:NAME`.

Only `pin` and `run` execute anything. Settings and runs hold the *pinned* name, `NAME@HASH`, so an
edited file is another setting, and `resolve` finds only what has been run on request.
"""

import hashlib
import inspect
import linecache
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from lfd.common.errors import LfdError, reading, unknown

SETTINGS = ("encoder", "weigh_by")
"""The settings that may name code."""
_modules: dict[str, tuple[ModuleType, bytes]] = {}


def is_named(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r".+\.py:\w+", value))


def is_pinned(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\w+@[0-9a-f]{16}", value))


def checksum(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


def pin(named: str) -> str:
    """Run the file of `FILE.py:NAME`, and give `NAME@HASH`."""
    file, _, name = named.rpartition(":")
    with reading(file, "check the path"):
        source = Path(file).expanduser().read_bytes()
    defined = [x for x, value in vars(run(source, file)).items() if callable(value)]
    if name not in defined:
        raise LfdError(f"{file}: {unknown('class or function', name, defined)}")
    return f"{name}@{checksum(source)}"


def with_pins(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A user's settings, with the code that they name run and pinned."""

    def pinned(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(pinned, value)]
        if is_pinned(value):  # copied from `info`, perhaps; it must not stand in for --trust-code
            resolve(value)
        return pin(value) if is_named(value) else value

    return {name: pinned(x) if name in SETTINGS else x for name, x in settings.items()}


def pins_in(settings: Mapping[str, Any]) -> list[str]:
    weights = settings.get("weigh_by")
    values = [settings.get("encoder"), *(weights if isinstance(weights, list | tuple) else ())]
    return [str(value) for value in values if is_pinned(value)]


def run(source: bytes, file: str) -> ModuleType:
    """Execute a file's content as a module, once for each content."""
    lines = source.decode(errors="replace").splitlines(keepends=True)
    linecache.cache[file] = len(source), None, lines, file  # tracebacks show what was run
    if (key := checksum(source)) not in _modules:
        module = sys.modules[f"lfd_code_{key}"] = ModuleType(f"lfd_code_{key}")
        module.__file__ = file
        with reading(file, "mend it; it may import only installed packages"):
            exec(compile(source, file, "exec"), vars(module))
        cloudpickle.register_pickle_by_value(module)  # workers cannot import it
        _modules[key] = module, source
    return _modules[key][0]


def resolve(pinned: str) -> Any:
    name, _, key = pinned.partition("@")
    if not hasattr(module := _modules.get(key, [None])[0], name):
        raise LfdError(f"{pinned} has not been run; name its file, as FILE.py:{name}")
    return getattr(module, name)


def source_of(pinned: str) -> bytes:
    return _modules[pinned.partition("@")[2]][1]


def class_checksum(kind: type) -> str | None:
    """Of the methods that a user wrote for a class; None where Python kept no source."""
    own = [x for x in kind.__mro__ if x.__module__.partition(".")[0] not in ("lfd", "torch")]
    methods = [x for each in own for x in vars(each).values() if inspect.isfunction(x)]
    with suppress(OSError):
        return checksum("".join(map(inspect.getsource, methods)).encode())
    return None
