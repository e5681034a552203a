"""Try seeded faults on a tiny scripted dataset, and count how they end. Needs Linux.

`recovered`: the result, after a rerun if need be, equals an unbroken one. `refused`: exit status 2
and no traceback. `unaffected`: the fault changed nothing. `WRONG` is anything else.
"""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import torch
import tyro

from benchmarks.faults.trials import CASES, Trials, Wrong
from lfd.parallel import run_jobs
from lfd.reporting.text import table

ENDINGS = ("recovered", "refused", "unaffected", "WRONG")


def main(rounds: int = 4, seed: int = 0, only: str = "", workers: int | None = None) -> None:
    """Try every kind of fault.

    Args:
        rounds: How often to try each kind; interruptions, which have many moments, twice as often.
        seed: Of the moments and the places.
        only: Keep the kinds whose description holds these words, such as `full disk`.
        workers: Trials at once; one for each core by default.
    """
    torch.set_num_threads(1)
    jobs = [
        (case, f"{seed} {name}, {fault} {turn}")
        for case, (trial, name, fault) in enumerate(CASES)
        for turn in range(rounds * (2 if trial is Trials.interrupt else 1))
        if only in f"{name}, {fault}"
    ]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with TemporaryDirectory() as folder:
        endings = run_jobs(partial(_try, Trials(Path(folder))), jobs, workers, "faults")
        for (case, _), ending in zip(jobs, endings, strict=True):
            _, name, fault = CASES[case]
            counts[f"{name.partition(':')[0]}, {fault}"][ending] += 1
    total = sum(counts.values(), Counter())
    rows = [
        (kind, *(found[e] for e in ENDINGS)) for kind, found in (counts | {"all": total}).items()
    ]
    print(table([(f"{len(jobs)} faults", *ENDINGS), *rows]))
    raise SystemExit(total["WRONG"] > 0)


def _try(trials: Trials, job: tuple[int, str]) -> str:
    (trial, name, fault), seed = CASES[job[0]], job[1]
    with TemporaryDirectory() as folder:
        try:
            return trial(trials, name, fault, Path(folder) / "out", Random(seed))
        except Wrong as wrong:
            print(f"{name}, {fault}: {wrong}", flush=True)
            return "WRONG"


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
