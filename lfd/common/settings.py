"""Check settings and arguments against their annotations, with pydantic.

A config is a plain frozen dataclass. A field declares its type, its range, what it requires, the
default that ships, and its help.
"""

import dataclasses
import functools
import inspect
import math
import os
import reprlib
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_type_hints

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError

from lfd.common.errors import LfdError, log, reading, unknown

Config = TypeVar("Config")
Function = TypeVar("Function", bound=Callable[..., Any])

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def Range(low: float, high: float = math.inf) -> AfterValidator:
    """For `Annotated`: a finite number in [low, high], or None."""

    def check(value: float | None) -> float | None:
        if value is None or (low <= value <= high and abs(value) < 1e308):
            return value
        raise ValueError(f"{low:,} or more" if high == math.inf else f"{low:,} to {high:,}")

    return AfterValidator(check)


Share = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]
Count = Annotated[int, Range(1)]


class Requires:
    """For `Annotated`: the setting has an effect only if others have these values.

    A tuple lists choices, True is any value that is set, and None is none.
    """

    def __init__(self, **wanted: Any) -> None:
        self.wanted = wanted

    def unmet(self, settings: Mapping[str, Any]) -> Iterator[str]:
        for name, wanted in self.wanted.items():
            if name not in settings:
                continue
            choices = wanted if isinstance(wanted, tuple) else (wanted,)
            if wanted is True and not settings.get(name):
                yield f"it needs {flag(name)}"
            elif wanted is None and settings.get(name):
                yield f"it does not go with {flag(name)}"
            elif wanted not in (True, None) and settings.get(name) not in choices:
                yield f"it needs {flag(name)} {' or '.join(choices)}"


def warn_of_unmet(asked: Collection[str], settings: Mapping[str, Any], *configs: type) -> None:
    """Name the settings in `asked` whose requirements `settings` do not meet."""
    for config in configs:
        for name, hint in _hints(config).items():
            rules = [x for x in getattr(hint, "__metadata__", ()) if isinstance(x, Requires)]
            if name in asked and (reasons := [r for rule in rules for r in rule.unmet(settings)]):
                log.warning("%s has no effect: %s", flag(name), reasons[0])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The words of a command line that gives these settings. None means 'not given'."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return words


def field_names(config: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


def check_names(settings: Iterable[str], *configs: type) -> None:
    known = [name for config in configs for name in field_names(config)]
    for name in settings:
        if name not in known:
            raise unknown("setting", name, known)


def check_value(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse an argument outside [low, high]; None passes."""
    _validated(flag(name), [value], Annotated[Any, Range(low, high)])


def check_types(config: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `settings` that are the config's fields, each checked by itself."""
    given = {name: settings[name] for name in field_names(config) if name in settings}
    return {
        name: _validated(flag(name), [tuple(x) if isinstance(x, list) else x], _hints(config)[name])
        for name, x in given.items()
    }


def build(config: type[Config], settings: Mapping[str, Any]) -> Config:
    """Make a config from those of `settings` that are its fields."""
    try:
        return config(**check_types(config, settings))
    except ValueError as error:  # a user's own config raises the plain kind
        raise LfdError(str(error)) from None


def checked(function: Function) -> Function:
    """The same function, which raises LfdError for an argument that its annotation rules out."""
    signature = inspect.signature(function)
    name = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)  # for Python's own message
        for key, value in bound.arguments.items():
            parameter = signature.parameters[key]
            hint = parameter.annotation
            if parameter.kind == parameter.VAR_KEYWORD:  # settings are checked by their configs
                bound.arguments[key] = {setting: _plain(x) for setting, x in value.items()}
            elif hint is not parameter.empty and not isinstance(hint, str):
                bound.arguments[key] = _validated(f"{name}: {key}", _readings(value, hint), hint)
        return function(*bound.args, **bound.kwargs)

    return cast(Function, call)


def read_toml(path: str | Path) -> dict[str, Any]:
    """Read a settings file; keys may be spelt like flags, with hyphens."""
    with reading(path, "mend it; it should be TOML, with a line such as `batch_size = 64`"):
        # Text that was copied from a page may have blanks that TOML does not know.
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig").replace("\xa0", " "))
        if twice := [key for key in table if "-" in key and key.replace("-", "_") in table]:
            raise LfdError(f"{path}: sets {twice[0]} twice; keep one")
        return underscored(table)


def underscored(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _validated(place: str, readings: Iterable[Any], hint: Any) -> Any:
    """The first of the readings of a value that fits `hint`."""
    refusals = []
    for value in readings:
        try:
            return _adapter(hint).validate_python((value,))[0]
        except ValidationError as error:
            refusals.append((value, error.errors()))
    value, errors = refusals[0]
    wanted = [e["msg"].removeprefix("Input should be ").split("error, ")[-1] for e in errors]
    given = " ".join(_SHORT.repr(value).split())  # an array's has several lines
    raise LfdError(f"{place} is {given}; use {' or '.join(dict.fromkeys(wanted))}")


@functools.cache
def _adapter(hint: Any) -> TypeAdapter:
    """Of a tuple of one, since a bare dataclass would take no config."""
    rules = ConfigDict(strict=True, arbitrary_types_allowed=True)
    return TypeAdapter(cast(Any, tuple)[hint], config=rules)


@functools.cache
def _hints(config: type) -> dict[str, Any]:
    return get_type_hints(config, include_extras=True)


def _readings(value: Any, hint: Any) -> Iterator[Any]:
    """What an argument may plainly stand for, such as a list for a glob."""
    yield (value := _plain(value))
    if isinstance(value, Path) or type(value).__name__ == "device":  # torch's
        yield str(value)
    if isinstance(value, float) and value.is_integer():
        yield int(value)
    if hint is bool and (value is None or (isinstance(value, int) and value in (0, 1))):
        yield bool(value)
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    yield (items := list(map(_plain, value)) if many else [value])
    yield tuple(items)


def _plain(value: Any) -> Any:
    """Python's own types, for NumPy's numbers and for any kind of path."""
    if isinstance(value, os.PathLike):
        return Path(os.fsdecode(value))
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.item() if getattr(value, "shape", None) == () else value
