"""The command line. Each command has a `run_NAME(argv)` and a `show_NAME(result)`."""

import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from lfd import __version__
from lfd.common.errors import explain, log, unknown
from lfd.common.interrupts import insistent_interrupt

COMMANDS = {
    "demo": ("demo", "the whole way on scripted play, in about two minutes"),
    "fetch": ("data", "download a public dump"),
    "record": ("data", "play a game in a window, and record it"),
    "preprocess": ("data", "turn a dump of recorded play into a dataset"),
    "info": ("data", "describe a dataset or a run"),
    "verify": ("data", "check a dataset or a run against its checksums"),
    "train": ("train", "train an agent on a dataset"),
    "evaluate": ("scores", "score a run in the emulator"),
    "estimate": ("scores", "rank a run's players from the recordings, without playing"),
    "collect": ("scores", "keep a run's games as a dataset"),
    "sweep": ("scores", "train and score a grid of runs"),
    "compare": ("scores", "tabulate the scores of several runs"),
    "report": ("scores", "show datasets and runs in one HTML file"),
    "export": ("data", "write a dataset for another library, or a run as ONNX"),
}
"""Each command's module, and its summary."""


def main(argv: Sequence[str] | None = None) -> int:
    speaks = "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"  # one for all
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows pipes lack the Greek letters
    handler = logging.StreamHandler() if speaks else logging.NullHandler()
    handler.setFormatter(_OneLine())
    log.addHandler(handler)
    try:
        with insistent_interrupt():
            output = _dispatch(words)
        if speaks:
            _print(output)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and {"-h", "--help"} & set(words):  # under `| head`
            _print("")
            return 0
        if (line := explain(error)) is None:
            raise
        log.error("%s", line)
        return 2
    except KeyboardInterrupt as interrupt:
        log.error("%s", str(interrupt) or "interrupted")
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _dispatch(argv: list[str]) -> str:
    if not argv or argv[0] in ("-h", "--help"):
        return _usage()
    if argv[0] == "--version":
        return f"lfd {__version__}"
    if argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    module = import_module(f"{__name__}.{COMMANDS[argv[0]][0]}")
    run, show = (getattr(module, f"{verb}_{argv[0]}") for verb in ("run", "show"))
    if "--json" not in argv or {"-h", "--help"} & set(argv):
        return show(run(argv[1:]))
    with redirect_stdout(sys.stderr):  # whatever a library prints, stdout is the JSON alone
        return json.dumps(run(argv[1:]))


def _print(output: str) -> None:
    try:
        print(output, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would try again
        if not isinstance(error, BrokenPipeError):  # as under `| head`
            error.filename = "standard output"
            raise


def _usage() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: lfd COMMAND ...\n\nOffline learning from human Atari demonstrations.\n\n"
        f"{commands}\n\nlfd COMMAND --help lists a command's options; lfd --version, the version."
    )


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Messages quote data files, which may hold line breaks or terminal codes.
        text = "".join(c if c.isprintable() else " " for c in record.getMessage())
        return f"lfd: {text}"
