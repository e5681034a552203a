"""The command line. Each command has a `run_NAME(argv)` and a `show_NAME(result)`."""

import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import NamedTuple

from lfd import __version__
from lfd.common.errors import explain, log, unknown
from lfd.common.interrupts import insistent_interrupt


class Command(NamedTuple):
    module: str
    summary: str
    example: str


COMMANDS = {
    "demo": Command("demo", "record scripted play, train and score, in about two minutes", ""),
    "fetch": Command("data", "download a public dump", "human-demo --out dumps/human"),
    "record": Command("data", "play a game in a window, and record it", "pong --out dumps/mine"),
    "preprocess": Command(
        "data", "turn a dump of recorded play into a dataset", "dumps/mine --out data/game"
    ),
    "info": Command("data", "describe a dataset or a run", "data/game"),
    "verify": Command("data", "check a dataset or a run against its checksums", "data/game"),
    "train": Command("train", "train an agent on a dataset", "auto data/game --out runs/auto"),
    "evaluate": Command("scores", "score a run in the emulator", "runs/auto --starts human"),
    "estimate": Command("scores", "rank a run's players without playing", "runs/auto"),
    "collect": Command("scores", "keep a run's games as a dataset", "runs/auto --out data/played"),
    "sweep": Command("scores", "train and score a grid of runs", "sweep.toml"),
    "compare": Command("scores", "tabulate the scores of several runs", "runs/auto runs/bc"),
    "report": Command(
        "scores", "show datasets and runs in one page", "runs/auto --out report.html"
    ),
    "export": Command(
        "data",
        "write a dataset for another library, or a run as ONNX",
        "runs/auto --to onnx --out auto.onnx",
    ),
}
HELP = {"-h", "--help", "--help-all"}


def main(argv: Sequence[str] | None = None) -> int:
    rank = int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows pipes lack the Greek letters
    handler = logging.StreamHandler()
    handler.setLevel(logging.ERROR if rank else logging.NOTSET)  # only rank 0 logs warnings
    handler.setFormatter(_OneLine())
    log.addHandler(handler)
    try:
        with insistent_interrupt():
            output = _dispatch(words)
        if not rank:
            _print(output)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and HELP & set(words):  # under `| head`
            _print("")
            return 0
        if (line := explain(error)) is None:
            raise
        if not getattr(error, "relayed", False):  # rank 0 has logged a relayed error
            log.error("%s", f"rank {rank}: {line}" if rank else line)
        return 2
    except KeyboardInterrupt as interrupt:
        if not rank:
            log.error("%s", str(interrupt) or "interrupted")
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _dispatch(argv: list[str]) -> str:
    if not argv or argv[0] in HELP:
        return _usage()
    if argv[0] == "--version":
        return f"lfd {__version__}"
    if argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    module = import_module(f"{__name__}.{COMMANDS[argv[0]].module}")
    run, show = (getattr(module, f"{verb}_{argv[0]}") for verb in ("run", "show"))
    if "--json" not in argv or HELP & set(argv):
        return show(run(argv[1:]))
    # Whatever a library prints, from Python or from C, stdout is the JSON alone.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            return json.dumps(run(argv[1:]))
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _print(output: str) -> None:
    try:
        print(output, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        if not isinstance(error, BrokenPipeError):  # as under `| head`
            error.filename = "standard output"
            raise


def _usage() -> str:
    commands = "\n".join(f"  {name:<12}{each.summary}" for name, each in COMMANDS.items())
    return (
        "usage: lfd COMMAND ...\n\nOffline learning from human Atari demonstrations.\n\n"
        f"{commands}\n\nlfd COMMAND --help lists a command's options; lfd --version, the version."
    )


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Messages quote data files, which may hold line breaks or terminal codes.
        text = "".join(c if c.isprintable() else " " for c in record.getMessage())
        return f"lfd: {text}"
