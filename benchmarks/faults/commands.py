"""Every command that writes, on a tiny scale, and how to read what it left."""

import json
import multiprocessing
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import tomli_w

import lfd
from benchmarks.faults.faults import LOG_STEPS
from benchmarks.scripted import record_scripted
from lfd.common.settings import flag
from lfd.recorder.window import Controls
from lfd.runs.config import CONFIG, MODEL
from lfd.runs.run import Run

SETTINGS = {"steps": 20, "encoder": "tiny", "sampler": "prioritized", "threads": 1, "device": "cpu"}
RULES = {"episodes": 1, "max_frames": 300}


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    """{inputs}, {out} and {mirror} stand for places."""
    outcome: Callable[[Path], Any]
    """All in OUT that does not depend on the clock or the path."""
    has_workers: bool = False
    uses_run: bool = False
    """It writes into a run, of which OUT/run gets a copy."""
    whole_or_absent: bool = False
    """Even after a fault, each file that it leaves under its own name must be finished."""

    def line(self, inputs: Path, out: Path, mirror: str = "") -> list[str]:
        return [str(word).format(inputs=inputs, out=out, mirror=mirror) for word in self.words]

    def prepare(self, inputs: Path, out: Path) -> None:
        if self.uses_run:
            shutil.copytree(inputs / "scored", out / "run")


def flags(settings: dict[str, Any]) -> list[object]:
    return [word for name, value in settings.items() for word in (flag(name), value)]


def stored(folder: Path) -> Any:
    """Of a dataset, a run or a sweep."""
    if (folder / "sweep.json").exists():
        return [stored(config.parent) for config in sorted(folder.glob(f"*/*/*/{CONFIG}"))]
    lfd.verify(folder)
    if not (folder / CONFIG).exists():
        return (folder / "manifest.json").read_bytes()  # it holds every other file's checksum
    run = Run(folder)
    return (
        (folder / MODEL).read_bytes(),
        # A Ctrl-C logs the training figures so far, which splits one of their averages in two.
        [line | {"seconds": None} for line in run.metrics() if line["split"] != "train"],
        [line["step"] for line in run.metrics() if line["step"] % LOG_STEPS == 0],
        {saved["player"]: saved["episodes"] for saved in run.evaluations()},
    )


def files(folder: Path) -> dict[str, Any]:
    """Each file's content, but for hidden and temporary ones, and for a run's."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: _content(path)
        for name, path in paths.items()
        if path.is_file() and not re.search(r"(^|/)(\.|tmp)|^run/", name)
    }


def _content(path: Path) -> Any:
    if path.name == "result.json":
        return json.loads(path.read_bytes())["episodes"]
    if path.suffix == ".html":  # its plots carry the time
        return re.sub(rb"base64,[^\"]*", b"", path.read_bytes())
    return re.sub(rb"/CreationDate \(.*?\)", b"", path.read_bytes())


def _recordings(folder: Path) -> Any:
    """The longest game. Any other was cut short, and must be its beginning."""
    games = sorted((path.read_bytes() for path in folder.glob("*.lfd")), key=len)
    return games[-1:] if all(games[-1].startswith(game) for game in games) else games


def _command(words: str, *more: object, outcome: Any = stored, **options: bool) -> Command:
    return Command([*words.split(), *more], outcome, **options)


_files = partial(_command, outcome=files, whole_or_absent=True)
COMMANDS = {
    "preprocess": _command("preprocess {inputs}/dump --workers 2 --out {out}", has_workers=True),
    "train": _command(
        "train bc {inputs}/data --resume --no-tensorboard --out {out}",
        *flags(SETTINGS),
    ),
    "sweep": _command("sweep {inputs}/sweep.toml --workers 2 --out {out}", has_workers=True),
    "collect": _command(
        "collect {inputs}/scored --episodes 2 --max-frames 100 --workers 2 --overwrite --out {out}"
    ),
    "evaluate": _files(
        "evaluate {out}/run --episodes 5 --max-frames 8 --workers 2 --overwrite "
        "--video {out}/videos --out {out}/result.json",
        has_workers=True,
        uses_run=True,
    ),
    "compare": _command(
        "compare {out}/run", outcome=lambda out: stored(out / "run"), uses_run=True
    ),
    "report": _files("report {inputs}/data --out {out}/r.html --figures {out}/f --overwrite"),
    "export minari": _files("export {inputs}/data --to minari --out {out}/a-v0 --overwrite"),
    "export d3rlpy": _files("export {inputs}/data --to d3rlpy --out {out}/a.h5 --overwrite"),
    "export onnx": _files("export {inputs}/scored --to onnx --out {out}/a.onnx --overwrite"),
    "fetch": _files("fetch agc/qbert --mirror {mirror} --out {out}"),
    "record": _command("record breakout --out {out}", outcome=_recordings),
    "demo": _command("demo --overwrite --out {out}", outcome=lambda out: stored(out / "run")),
}


def make_inputs(folder: Path) -> None:
    for seed in range(2):
        record_scripted(folder / "dump" / f"{seed}.lfd", seed, 300)
    train = SETTINGS | {"tensorboard": False}
    grid = {"agents": ["bc"], "datasets": ["data"], "seeds": [0, 1], "evaluate": RULES}
    (folder / "sweep.toml").write_text(tomli_w.dumps(grid | {"train": train}))
    lfd.preprocess(folder / "dump", out=folder / "data", workers=1)
    lfd.train("bc", folder / "data", out=folder / "scored", **train)
    lfd.evaluate(folder / "scored", workers=1, **RULES)
    (folder / "hosted").mkdir()
    (folder / "hosted/qbert.tar.gz").write_bytes(Random(0).randbytes(2**19))


@contextmanager
def shortened() -> Iterator[None]:
    """A short demo, and a scripted window."""
    small = {"steps": 20, "members": 1, "batch_size": 8, "threads": 1, "device": "cpu"}
    brief = {"RECORDED_FRAMES": 1500, "RULES": RULES | {"workers": 1}}
    brief["train"] = partial(lfd.train, **small)
    with (
        patch.multiple("lfd.commands.demo", **brief),
        patch("lfd.recorder.record.open_window", lambda: nullcontext(_ScriptedWindow())),
    ):
        yield


@contextmanager
def surroundings(folder: Path) -> Iterator[str]:
    """All that is `shortened`, and a mirror on loopback. Gives its address."""
    handler = partial(_QuietHandler, directory=folder / "hosted")
    with (
        shortened(),
        patch.dict(os.environ, no_proxy="127.0.0.1"),
        _QuietServer(("127.0.0.1", 0), handler) as server,
    ):
        # Not a thread, as this process forks.
        serving = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        serving.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            serving.kill()
            serving.join()


class _ScriptedWindow:
    """Holds FIRE for 150 frames."""

    frames = 0

    def controls(self) -> Controls:
        self.frames += 1
        keys = frozenset(["fire" if self.frames <= 150 else "quit"])
        return Controls(down=keys, pressed=keys)

    def show(self, *_: object) -> None:
        pass

    wait = show


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class _QuietServer(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        pass  # its clients get killed
