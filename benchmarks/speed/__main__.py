"""Time lfd and its peers on the same two cores, taking turns, and print a Markdown table.

LFD_TEST_DATA names the folder of recordings, and `make peers` installs the peers. Needs Linux.
Each figure is a median over the rounds, with the lowest and highest; ratios are taken by round.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import numpy as np
import tyro

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import WARMUP_STEPS
from benchmarks.speed.worker import PEERS, Worker

CORES = 2
Row = Literal[
    "bc",
    "cql",
    "busy",
    "start",
    "precision",
    "stacks",
    "prioritized",
    "evaluate",
    "sprites",
    "online",
    "preprocess",
    "growth",
]
Lines = Iterator[Sequence[str]]


def main(only: tuple[Row, ...] = get_args(Row), quick: bool = False) -> None:
    """Time lfd and its peers.

    Args:
        only: The rows to measure.
        quick: One short round, on two recordings and one thread: it shows that the rows
            run, not how fast.
    """
    if not (os.environ.get("LFD_TEST_DATA") and PEERS.exists()):
        raise SystemExit("set LFD_TEST_DATA to the folder of recordings, and run `make peers`")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    # Threads that wait for each other crawl on a busy machine, where --quick should still work.
    os.environ["OMP_NUM_THREADS"] = str(1 if quick else CORES)
    with TemporaryDirectory() as folder, ExitStack() as workers:
        samples = Path(os.environ["LFD_TEST_DATA"]).resolve()
        bench = Bench(Inputs(samples, Path(folder), 2 if quick else None), workers, quick)
        print("| work | lfd | beside | ratio | target |\n|---|---|---|---|---|", flush=True)
        for row in only:
            for line in bench.training(row) if row in ("bc", "cql") else getattr(bench, row)():
                print(f"| {' | '.join(line)} |", flush=True)


@dataclass
class Bench:
    inputs: Inputs
    workers: ExitStack
    quick: bool

    @cached_property
    def ours(self) -> Worker:
        return self.workers.enter_context(Worker(sys.executable, "ours"))

    @cached_property
    def peers(self) -> Worker:
        return self.workers.enter_context(Worker(PEERS, "peers"))

    def training(self, agent: str) -> Lines:
        dataset, arrays = self.inputs.dataset(), self.inputs.folder / "arrays.npz"
        if not arrays.exists():
            self.ours("write_arrays", dataset, arrays)
        ours, theirs = self._turns(  # about the same time for each
            partial(self.ours, "train", agent, dataset, self._size(1000)),
            partial(self.peers, "train", agent, arrays, self._size(250)),
        )
        target = "ratio 2.5 or more, and 2 without bfloat16"
        yield _line(f"`{agent}`, samples a second", ours, "d3rlpy", theirs, target)

    def busy(self) -> Lines:
        for name, size in (("minutes", 0.2), ("steps", WARMUP_STEPS + self._size(500))):
            arguments = {name: size}, "bc", self.inputs.dataset()
            busy, quiet = self._turns(
                partial(self.ours, "train_beside_busy_core", *arguments),
                partial(self.ours, "train_for", *arguments),
            )
            work = f"`bc --{name}` beside one busy core, samples a second"
            yield _line(work, busy, "quiet", quiet, "ratio 0.45 or more")

    def start(self) -> Lines:
        (both,) = self._turns(partial(self.ours, "start_up", self.inputs.dataset()))
        yield _line("`train --steps 1`, seconds", both[:, 0], "`import torch`", both[:, 1], "")

    def precision(self) -> Lines:
        """The faster arithmetic must learn the same. Each round has another seed."""
        learn = partial(self.ours, "held_out_loss", self.inputs.dataset(), self._size(1000))
        seeds = {precision: count() for precision in ("bfloat16", "float32")}
        half, full = self._turns(*(lambda p=p: learn(p, next(seeds[p])) for p in seeds))
        yield _line("`bc` in bfloat16, held-out loss", half, "float32", full, "ratio near 1")

    def stacks(self) -> Lines:
        arguments = self.inputs.dataset(), self._size(1500) / 1000
        ours, theirs = self._turns(
            partial(self.ours, "stacks", *arguments), partial(self.ours, "h5py_stacks", *arguments)
        )
        yield _line("random stacks a second a core, cache off", ours, "h5py", theirs, "15,000")

    def prioritized(self) -> Lines:
        for batch_size in (32, 256):
            arguments = "prioritized", batch_size, self._size(500) / 1000
            ours, theirs = self._turns(*(partial(w, *arguments) for w in (self.ours, self.peers)))
            work = f"prioritized draw and update of {batch_size} in 1M, µs"
            yield _line(work, ours, "cpprb", theirs, "ratio 2 or less")

    def evaluate(self) -> Lines:
        run = self.inputs.folder / "run"
        self.ours("write_run", self.inputs.dataset(), run)
        ours, theirs, bare = self._turns(
            partial(self.ours, "evaluate", run, self._size(100)),
            partial(self.peers, "evaluate", 2 if self.quick else 4),
            partial(self.ours, "emulate", self._size(5000) / 1000),
        )
        yield _line("evaluation, frames a second", ours, "d3rlpy", theirs, "ratio 1.8 or more")
        yield _line(
            "evaluation, frames a second", ours, "bare ALE on each core", bare, "ratio 0.4 or more"
        )

    def sprites(self) -> Lines:
        for agent in ("bc", "auto"):
            run = self.inputs.folder / agent
            self.ours("write_default_run", agent, self.inputs.dataset(), run, self._size(50))
            evaluate = partial(self.ours, "evaluate", run, self._size(60), None)
            evaluate()  # neither side is timed while it starts processes and loads emulators
            ours, bare = self._turns(
                evaluate,
                partial(self.ours, "emulate", self._size(3000) / 1000),
            )
            work = f"evaluation of the default `{agent}`, frames a second"
            yield _line(work, ours, "bare ALE on each core", bare, "ratio 0.55 or more")

    def online(self) -> Lines:
        """One round, since it takes ten minutes. The peer's pace is steady, so it plays less."""
        ours, theirs = self._turns(
            partial(self.ours, "practise", self.inputs.dataset(), self._size(4_000_000)),
            partial(self.ours, "practise_with_sb3", self._size(40_000)),
            rounds=1,
        )
        work = "`auto --frames 4000000`, frames a second"
        yield _line(work, ours, "Stable-Baselines3's PPO", theirs, "ratio 4 or more")

    def preprocess(self) -> Lines:
        dump = self.inputs.dump()
        two, one = self._turns(*(partial(_fresh, "preprocess", dump, size) for size in (2, 1)))
        work = "preprocessing on two workers, dumps an hour"
        yield _line(work, 3600 / two[:, 0], "one worker", 3600 / one[:, 0], "ratio 1.7 or more")

    def growth(self) -> Lines:
        """`train` takes ten times the steps as well, with its cache off."""
        inputs, steps = self.inputs, self._size(100)
        commands = {
            "preprocess": [(inputs.dump(1, copies), 1) for copies in (10, 1)],
            "train": [(inputs.dataset(copies), copies * steps) for copies in (10, 1)],
        }
        for name, sizes in commands.items():
            large, small = self._turns(*(partial(_fresh, name, *size) for size in sizes), rounds=2)
            for place, (unit, most) in enumerate({"seconds": 11, "peak MB": 1.3}.items()):
                work, target = f"`{name}` on ten times the data, {unit}", f"ratio {most} or less"
                yield _line(work, large[:, place], "a tenth", small[:, place], target)

    def _size(self, full: int) -> int:
        return full // 10 if self.quick else full

    def _turns(self, *sides: Callable[[], object], rounds: int = 3) -> np.ndarray:
        """[sides, rounds, ...]."""
        figures = [[side() for side in sides] for _ in range(1 if self.quick else rounds)]
        return np.swapaxes(figures, 0, 1)


def _fresh(command: str, *arguments: object) -> list[float]:
    with Worker(sys.executable, "growth") as worker:
        return worker(command, *arguments)


def _line(work: str, ours: np.ndarray, peer: str, theirs: np.ndarray, target: str) -> list[str]:
    return [work, _spread(ours), f"{peer}: {_spread(theirs)}", _spread(ours / theirs), target]


def _spread(values: np.ndarray) -> str:
    figures = np.percentile(values, [50, 0, 100])
    return "{} ({} to {})".format(*(f"{x:,.0f}" if x >= 99.95 else f"{x:#.3g}" for x in figures))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__, config=(tyro.conf.FlagCreatePairsOff,))
