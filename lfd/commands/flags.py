"""A library function's signature and docstring are its command's flags and help."""

import inspect
import typing
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field, make_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import docstring_parser
import tyro
from tyro import _errors as parse_errors  # not public yet, so setup.cfg bounds the version

from lfd.commands import COMMANDS, HELP
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_types, field_names, flag

MAX_FLAGS = 20
MAIN_FLAGS = (
    *("player", "episodes", "starts", "takeover", "prefix_frames", "max_frames", "sticky", "seed"),
    *("temperature", "steering_strength", "lookahead", "dataset", "video", "against", "format"),
    *("failures", "teacher"),
    *("out", "noise", "append", "overwrite", "workers", "device"),
)
"""The flags that `--help` shows for the commands that play or compare."""


def parse(
    command: str,
    function: Callable[..., Any],
    argv: Sequence[str],
    groups: Mapping[str, Any] | None = None,
    hidden: Sequence[str] = (),
    description: str | None = None,
    main: Collection[str] = MAIN_FLAGS,
) -> dict[str, Any]:
    """Keyword arguments for `function`.

    `groups` are configs, with their defaults, whose fields go to its `**settings`. Only those
    that `argv` names are passed on, so that the library can tell a choice from a default.
    `description` opens the help, with its line breaks, in place of the docstring's first line.
    Where there are many flags, `--help` shows those in `main`, and `--help-all` the rest.
    """
    groups, docstring = groups or {}, docstring_parser.parse(function.__doc__ or "")
    helps = _helps(docstring)
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in hidden and parameter.kind != parameter.VAR_KEYWORD
    ]
    names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    names += [name for config in groups.values() for name in field_names(config)]
    if description is None:
        example = f"lfd {command} {COMMANDS[command].example}"
        description = f"{docstring.short_description}\n\n    {example}"
    if short := groups and len(names) > MAX_FLAGS and {"-h", "--help"} & set(argv):
        description += f"\n\nThese are the main flags. lfd {command} --help-all lists them all."
        parameters = [p for p in parameters if p.name in main or p.name not in names]
    kinds = {
        name: _group(x, main if short else names, bool(HELP & {*argv}))
        for name, x in groups.items()
    }
    argv = ["--help" if word == "--help-all" else word for word in argv]
    as_json = tyro.conf.FlagCreatePairsOff[Annotated[bool, tyro.conf.arg(help="Print JSON.")]]
    fields = [
        *(_field(parameter, helps[parameter.name]) for parameter in parameters),
        ("json", as_json, field(default=False)),
        *((name, kind, field(default=kind())) for name, kind in kinds.items()),
    ]

    def refuse(event: parse_errors.ParseErrorEvent) -> None:
        cause = _cause(event, [*map(flag, names), "--json"]).rstrip(".")
        raise LfdError(f"{cause}; see lfd {command} --help")

    with parse_errors.on_parse_error(refuse):
        parsed: Any = tyro.cli(
            _dataclass(tuple(fields), ""),
            prog=f"lfd {command}",
            description=description,
            args=argv,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
        )

    arguments = {parameter.name: getattr(parsed, parameter.name) for parameter in parameters}
    named = Counter(word.partition("=")[0].replace("_", "-") for word in argv)
    for name in dict.fromkeys(names):
        if named[flag(name)] + named[flag(f"no_{name}")] > 1:
            log.warning("%s is given more than once, and only the last counts", flag(name))
    for group in groups:
        for name in field_names(config := getattr(parsed, group)):
            if named[flag(name)] or named[flag(f"no_{name}")]:
                arguments[name] = getattr(config, name)
    for config in groups.values():
        check_types(type(config), arguments)
    return arguments


def _group(config: Any, shown: Collection[str], helps: bool) -> type:
    """A config's fields as flags. It checks nothing, since a settings file may yet be merged in."""
    hints, texts = typing.get_type_hints(type(config)), dict[str, str]()
    for base in reversed(type(config).__mro__[:-1]) if helps else ():  # parsing docstrings is slow
        texts |= _helps(docstring_parser.parse_from_object(base))
    fields = [
        (n, Annotated[hints[n], tyro.conf.arg(help=texts.get(n, ""))], getattr(config, n))
        for n in field_names(config)
        if n in shown
    ]
    return _dataclass(tuple(fields), config.__doc__)


@cache  # tyro caches by a class's id, so the class must stay alive or its id may be reused
def _dataclass(fields: tuple[Any, ...], doc: str) -> type:
    return make_dataclass("Flags", fields, namespace={"__doc__": doc}, frozen=True, kw_only=True)


def _helps(docstring: docstring_parser.Docstring) -> dict[str, str]:
    return {p.arg_name: " ".join(p.description.split()) for p in docstring.params if p.description}


def _field(parameter: inspect.Parameter, help: str) -> tuple[str, Any, Any]:
    kind, options = parameter.annotation, typing.get_args(parameter.annotation)
    metavar = None
    if Path in options:  # the command line gives a path, whatever else the function accepts
        kind, metavar = (str | None if type(None) in options else str), "PATH"
    if parameter.kind != parameter.KEYWORD_ONLY:
        many = typing.get_origin(kind) is Sequence
        kind = tyro.conf.Positional[list[str] if many else kind]  # type: ignore[misc]
        metavar = parameter.name.upper() + ("..." if many else "")
    elif kind is bool and parameter.default is False:
        kind = tyro.conf.FlagCreatePairsOff[bool]
    default = {} if parameter.default is parameter.empty else {"default": parameter.default}
    annotation = Annotated[kind, tyro.conf.arg(help=help, metavar=metavar)]  # type: ignore[valid-type]
    return parameter.name, annotation, field(**default)


def _cause(event: parse_errors.ParseErrorEvent, flags: Sequence[str]) -> str:
    """A one-line cause, to replace tyro's long error box."""
    match event:
        case parse_errors.MissingArgs(missing_arguments=missing, unrecognized_tokens=words):
            cause = f"missing {' and '.join(_name(each.arg) for each in missing)}"
            return f"{_unrecognized(words, flags)}; {cause}" if words else cause
        case parse_errors.UnrecognizedArgs(tokens=words):
            return _unrecognized(words, flags)
        case parse_errors.InvalidChoice(argument=argument, value=value, choices=choices):
            return f"{_name(argument)} is {value!r}; use one of {', '.join(choices)}"
        case parse_errors.BadValue(argument=argument):
            return f"{_name(argument)} lacks a value; it takes {argument.lowered.metavar}"
        case parse_errors.InstantiationFailure(argument=None, message=message):
            return message  # a config's own check
        case parse_errors.InstantiationFailure(argument=argument, message=message) if argument:
            cause = message if "\n" not in message else "the values do not fit"
            return f"{_name(argument)}: {cause}; it takes {argument.lowered.metavar}"
    return "the arguments do not fit together"


def _unrecognized(words: Sequence[str], flags: Sequence[str]) -> str:
    close = get_close_matches(words[0].partition("=")[0], flags, n=1, cutoff=0.7)
    hint = f" (did you mean {close[0]}?)" if close and words[0].startswith("-") else ""
    return f"Unrecognized options: {' '.join(words)}{hint}"


def _name(argument: Any) -> str:
    return argument.lowered.metavar if argument.is_positional() else argument.display_name()
