"""Try seeded faults on a tiny scripted dataset, and count how they end. Needs Linux.

`recovered`: the result, after a rerun if need be, equals an unbroken one. `refused`: exit status 2
and plain lines. `unaffected`: the fault changed nothing. `WRONG` is anything else.
"""

import re
from collections import Counter, defaultdict
from functools import partial
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import torch
import tyro

from benchmarks.faults.commands import COMMANDS, shortened, surroundings
from benchmarks.faults.trials import CASES, Trials, Wrong
from lfd.common.text import table
from lfd.parallel import cores, run_jobs

ENDINGS = ("recovered", "refused", "unaffected", "WRONG")


def main(trials: int = 4, seed: int = 0, only: str = "", workers: int | None = None) -> None:
    """Try every kind of fault.

    Args:
        trials: How often to try each kind of fault on each command or file.
        seed: Of the moments and the places.
        only: Keep the kinds whose description matches this pattern, such as `export.*full disk`.
        workers: Trials at once; one for each core by default.
    """
    _prepare()
    jobs = [
        (case, f"{seed} {name}, {fault} {turn}")
        for case, (_, name, fault) in enumerate(CASES)
        for turn in range(trials)
        if re.search(only, f"{name}, {fault}")
    ]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    names = {CASES[case][1].partition(":")[0] for case, _ in jobs} & COMMANDS.keys()
    with TemporaryDirectory() as folder, surroundings(Path(folder)) as mirror:
        attempt = partial(_try, Trials(Path(folder), mirror, names))
        endings = run_jobs(attempt, jobs, workers or cores(), "faults")
        for (case, _), ending in zip(jobs, endings, strict=True):
            _, name, fault = CASES[case]
            counts[f"{name.partition(':')[0]}, {fault}"][ending] += 1
    total = sum(counts.values(), Counter())
    rows = [
        (kind, *(found[e] for e in ENDINGS)) for kind, found in (counts | {"all": total}).items()
    ]
    print(table([(f"{len(jobs)} faults", *ENDINGS), *rows]))
    raise SystemExit(total["WRONG"] > 0)


def _prepare() -> None:
    torch.set_num_threads(1)
    for module in ("av", "jinja2", "matplotlib.figure", "torch.onnx"):
        import_module(module)  # once here, and not in each fork


def _try(trials: Trials, job: tuple[int, str]) -> str:
    _prepare()
    (trial, name, fault), seed = CASES[job[0]], job[1]
    with TemporaryDirectory() as folder, shortened():
        try:
            return trial(trials, name, fault, Path(folder) / "out", Random(seed))
        except Wrong as wrong:
            print(f"{name}, {fault}: {wrong} (seed {seed!r})", flush=True)
            return "WRONG"


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
