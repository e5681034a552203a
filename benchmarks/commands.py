"""Time every command and its Python function, on a small dataset and a large one, cold and warm.

    python -m benchmarks.commands SMALL LARGE > benchmarks/commands.md

The large dataset is LARGE's episodes, stored `--copies` times over. Each command is called twice,
and the first `train` finds no cache of sprites. The function is called last, after its imports.
Training makes 50 steps and play is short, so that the figures show what surrounds them.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tyro

import lfd
from lfd.common.files import remove
from lfd.common.settings import as_flags
from lfd.store.dataset import Dataset
from lfd.store.preprocess import stored_episodes
from lfd.store.writer import publish, write_dataset

Call = tuple[str, list[Any], dict[str, Any]]
PLAY = {"episodes": 8, "max_frames": 2000}


def main(small: Path, large: Path, /, copies: int = 10) -> None:
    columns: dict[str, list[str]] = {}
    header = ["seconds"]
    for source, times in ((Dataset(small), 1), (Dataset(large), copies)):
        frames = f"{times * source.episodes['frames'].sum():,} frames"
        header += [f"{frames}: cold", "warm", "Python"]
        with TemporaryDirectory() as folder:
            data = Path(folder, "data")
            episodes, sources = stored_episodes(source)
            write_dataset(data, source.game, episodes * times, sources, [])
            publish(data)
            for label, call in calls(data, Path(folder)):
                seconds = [f"{x:.1f}" for x in timed(call)]
                columns.setdefault(label, []).extend(seconds)
                print(frames, label, *seconds, file=sys.stderr)
    rows = [header, ["---"] * len(header), *([f"`{k}`", *x] for k, x in columns.items())]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def calls(data: Path, folder: Path) -> Iterator[tuple[str, Call]]:
    """`fetch` and `record` wait for a network and a person, and `demo` is made of these."""
    run, out, sweep = folder / "run", folder / "out", folder / "sweep.toml"
    rules = "".join(f"{name} = {value}\n" for name, value in PLAY.items())
    grid = 'agents = ["bc"]\ndatasets = ["data"]\nseeds = [0, 1]\ntrain.steps = 50\n'
    sweep.write_text(f"{grid}[evaluate]\n{rules}")
    digests = Dataset(data).episodes["digest"]
    held_out = digests.index[digests == digests[0]].tolist()  # every copy, or none gives a start
    yield "info", ("info", [data], {})
    yield "verify", ("verify", [data], {})
    yield "preprocess DATASET", ("preprocess", [data], {"out": out})
    yield "export --to d3rlpy", ("export", [data], {"to": "d3rlpy", "out": out})
    yield "train auto", ("train", ["auto", data], {"out": run, "steps": 50, "held_out": held_out})
    yield "evaluate", ("evaluate", [run], PLAY)
    yield "evaluate --starts human", ("evaluate", [run], PLAY | {"starts": "human"})
    yield "estimate", ("estimate", [run], {})
    yield "collect", ("collect", [run], PLAY | {"out": out})
    yield "compare", ("compare", [[run]], {"starts": "human"})
    yield "report RUN", ("report", [[run]], {"out": out})
    yield "report DATASET", ("report", [[data]], {"out": out})
    yield "export --to onnx", ("export", [run], {"to": "onnx", "out": out})
    yield "sweep", ("sweep", [sweep], {"out": out})


def timed(call: Call) -> Iterator[float]:
    name, arguments, options = call
    words = [str(y) for x in arguments for y in (x if isinstance(x, list) else [x])]
    command = [sys.executable, "-m", "lfd", name, *words, *as_flags(options)]
    function = getattr(lfd, name)
    for in_python in (False, False, True):
        if "out" in options:
            remove(options["out"])
        start = time.perf_counter()
        if in_python:
            function(*arguments, **options)
        else:
            subprocess.run(command, check=True, capture_output=True)
        yield time.perf_counter() - start


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
