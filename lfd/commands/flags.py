"""A library function's signature and docstring are its command's flags and help."""

import inspect
import io
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import field, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import docstring_parser
import tyro

from lfd.errors import LfdError
from lfd.settings import field_names, flag


def parse(
    command: str,
    function: Callable[..., Any],
    argv: Sequence[str],
    groups: Mapping[str, Any] | None = None,
    hidden: Sequence[str] = (),
) -> dict[str, Any]:
    """Keyword arguments for `function`.

    `groups` are configs, with their defaults, whose fields go to its `**settings`. Only those
    that `argv` names are passed on, so that the library can tell a choice from a default.
    """
    groups, docstring = groups or {}, docstring_parser.parse(function.__doc__ or "")
    helps = {p.arg_name: " ".join((p.description or "").split()) for p in docstring.params}
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in hidden and parameter.kind != parameter.VAR_KEYWORD
    ]
    as_json = tyro.conf.FlagCreatePairsOff[Annotated[bool, tyro.conf.arg(help="Print JSON.")]]
    fields = [
        *(_field(parameter, helps[parameter.name]) for parameter in parameters),
        ("json", as_json, field(default=False)),
        *((name, type(config), field(default=config)) for name, config in groups.items()),
    ]
    parsed = _parse(command, make_dataclass("Flags", fields, kw_only=True), docstring, argv)

    arguments = {parameter.name: getattr(parsed, parameter.name) for parameter in parameters}
    named = {word.partition("=")[0].replace("_", "-") for word in argv}
    for group in groups:
        for name in field_names(config := getattr(parsed, group)):
            if {flag(name), flag(f"no_{name}")} & named:
                arguments[name] = getattr(config, name)
    return arguments


def _field(parameter: inspect.Parameter, help: str) -> tuple[str, Any, Any]:
    kind, options = parameter.annotation, typing.get_args(parameter.annotation)
    metavar = None
    if Path in options:  # what else Python may pass is no concern of the command line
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


def _parse(command: str, flags: type, docstring: Any, argv: Sequence[str]) -> Any:
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(
                flags,
                prog=f"lfd {command}",
                description=docstring.short_description,
                args=argv,
                config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
            )
    except SystemExit as stop:
        if not stop.code:
            raise
    # tyro draws its complaint in a box, and follows it with help.
    text = re.sub(r"\x1b\[[0-9;]*m|╭.*|[│─╰╯]", " ", complaint.getvalue())
    cause = " ".join(re.split("For full helptext|Argument helptext", text)[0].split())
    raise LfdError(f"{cause.rstrip('.')}; see lfd {command} --help")
