"""Run independent jobs on several processes or a Ray cluster, with a progress bar."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from lfd.common.errors import LfdError
from lfd.common.settings import check_value
from lfd.parallel import cluster
from lfd.parallel.capacity import cores as cores
from lfd.parallel.workers import Outcome, Workers
from lfd.parallel.workers import captured_warnings as captured_warnings
from lfd.parallel.workers import follow_parent as follow_parent
from lfd.parallel.workers import seat as seat

Job = TypeVar("Job")
Result = TypeVar("Result")

# tqdm's own lock is shared between processes, and its monitor thread takes it: one that is killed
# or forked at the wrong moment would leave the others waiting for ever.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr, drawn only on a terminal."""
    return tqdm(items, disable=None, leave=False, dynamic_ncols=True, **options)


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    workers: int | None,
    label: str | None,
    ray: str | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(job)` in the order of `jobs`. None means a worker for each core.

    With `ray`, the address of a cluster, the jobs run there, and every path in them must be
    absolute and the same on each node.
    """
    check_value("workers", workers, 0)
    workers = min(cores() if workers is None else workers, len(jobs))
    with ExitStack() as stack:
        if ray is None:
            results = stack.enter_context(pool(function, workers))(jobs)
        else:
            remote = cluster.in_order(partial(Outcome.of, function), jobs, ray)
            results = map(Outcome.unwrap, stack.enter_context(closing(remote)))
        yield from progress_bar(results, total=len(jobs), desc=label) if label else results


@contextmanager
def pool(
    function: Callable[[Job], Result], workers: int
) -> Iterator[Callable[[Sequence[Job]], Iterator[Result]]]:
    """Gives a `map` of `function`, on processes that stay from one call to the next."""
    if workers <= 1:
        yield partial(map, function)
        return
    with closing(Workers(function, workers)) as processes:
        yield lambda jobs: _in_order(processes.run(jobs))


def as_they_end(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int, spawn: bool = False
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Run long jobs, each in a process of its own. One whose process dies yields an error."""
    with closing(Workers(function, workers, isolated=True, spawn=spawn)) as processes:
        for index, outcome in processes.run(jobs):
            yield jobs[index], outcome.killed or outcome.unwrap()


def _in_order(ended: Iterable[tuple[int, Outcome]]) -> Iterator[Any]:
    """Errors keep their turn too, so the first is the same on any number of workers."""
    early: dict[int, Outcome] = {}
    turn = 0
    for index, outcome in ended:
        if outcome.killed:
            raise outcome.killed
        early[index] = outcome
        while turn in early:
            yield early.pop(turn).unwrap()
            turn += 1
