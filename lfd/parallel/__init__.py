"""Run independent jobs on several processes or a Ray cluster, with a progress bar."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from cloudpickle import dumps, loads
from tqdm import tqdm

from lfd.common.errors import LfdError, log
from lfd.common.settings import check_value
from lfd.parallel import cluster
from lfd.parallel.capacity import cores as cores
from lfd.parallel.workers import Outcome, WorkerKilled
from lfd.parallel.workers import Remote as Remote
from lfd.parallel.workers import captured_warnings as captured_warnings
from lfd.parallel.workers import follow_parent as follow_parent

Job = TypeVar("Job")
Result = TypeVar("Result")
Ended = Generator[tuple[int, Outcome], None, None]

ALONE_SECONDS = 0.25
"""Work that is done by then starts no worker, unless their number was given."""
_seat, _seats = 0, 1

# tqdm's own lock is shared between processes, and its monitor thread takes it: one that is killed
# at the wrong moment would leave the others waiting for ever.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr, drawn only on a terminal, and not by one of several workers."""
    return tqdm(items, disable=_seats > 1 or None, leave=False, dynamic_ncols=True, **options)


def seat() -> int:
    """In a worker: a number below their count, which no other one has."""
    return _seat


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    workers: int | None,
    label: str | None,
    ray: str | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(job)` in the order of `jobs`.

    With `workers` of None, this process begins at once, and a worker for each further core joins
    in when it is ready. With `ray`, the address of a cluster, the jobs run there, and every path
    in them must be absolute and the same on each node.
    """
    check_value("workers", workers, 0)
    count = min(cores() if workers is None else workers, len(jobs))
    if ray is not None:
        results = _in_order(cluster.in_order(partial(Outcome.of, function), jobs, ray))
    elif count > 1 and (packed := _packed(function, jobs, warn=workers is not None)):
        here = function if workers is None else None
        results = _in_order(_share_out(packed, jobs, count, here))
    else:
        results = (function(job) for job in jobs)
    with closing(results):
        yield from progress_bar(results, total=len(jobs), desc=label) if label else results


def as_they_end(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Run long jobs, none of them in this process. One whose worker dies yields an error."""
    with closing(_share_out(_pack(function, jobs), jobs, min(workers, len(jobs)))) as ended:
        for index, outcome in ended:
            error = outcome.error
            yield jobs[index], error if isinstance(error, WorkerKilled) else outcome.unwrap()


def _pack(function: Callable[[Any], Any], jobs: Sequence[Any]) -> bytes:
    """Pickled before any job runs, since one in this process may change what they share."""
    return dumps((function, jobs))


def _packed(function: Callable[[Any], Any], jobs: Sequence[Any], warn: bool) -> bytes | None:
    packed = Outcome.of(_pack, function, jobs)
    if packed.error and warn:
        log.warning("--workers has no effect: the work cannot be pickled (%s)", packed.error)
    return packed.result


class _Jobs:
    """What a worker holds."""

    def __init__(self, packed: bytes, seat: int, seats: int) -> None:
        global _seat, _seats
        _seat, _seats = seat, seats
        self.function, self.jobs = loads(packed)

    def run(self, index: int) -> Any:
        return self.function(self.jobs[index])


def _share_out(
    packed: bytes, jobs: Sequence[Any], count: int, here: Callable[[Any], Any] | None = None
) -> Ended:
    """Each job's index and outcome, as they end. With `here`, this process is one of `count`."""
    waiting, over = deque(range(len(jobs))), threading.Event()
    ended: SimpleQueue[tuple[int, Outcome] | BaseException] = SimpleQueue()

    def feed(seat: int, index: int | None) -> None:
        """A thread for each worker, which is replaced if it dies."""
        while not over.wait(ALONE_SECONDS if here else 0) and (waiting or index is not None):
            with Remote(partial(_Jobs, packed, seat, count)) as remote, suppress(IndexError):
                if here and ((built := remote.built.wait(over)) is None or built.error):
                    return  # this process can do its share
                while not over.is_set():
                    turn, index = waiting.popleft() if index is None else index, None
                    if outcome := remote.submit("run", turn).wait(over):
                        ended.put((turn, outcome))
                        if isinstance(outcome.error, WorkerKilled):
                            break

    def report(feeding: Future[None]) -> None:
        if error := feeding.exception():
            ended.put(error)

    firsts = [None] * (count - 1) if here else [waiting.popleft() for _ in range(count)]
    with ThreadPoolExecutor(max(1, count)) as threads:
        try:
            for seat, first in enumerate(firsts):
                threads.submit(feed, seat, first).add_done_callback(report)
            for _ in jobs:
                if here and ended.empty():
                    with suppress(IndexError):
                        index = waiting.popleft()
                        ended.put((index, Outcome.of(here, jobs[index])))
                if isinstance(result := ended.get(), BaseException):
                    raise result
                yield result
        finally:
            over.set()


def _in_order(ended: Ended) -> Generator[Any, None, None]:
    """Errors keep their turn too, so the first is the same on any number of workers."""
    early: dict[int, Outcome] = {}
    turn = 0
    with closing(ended):
        for index, outcome in ended:
            if isinstance(outcome.error, WorkerKilled):
                raise outcome.error
            early[index] = outcome
            while turn in early:
                yield early.pop(turn).unwrap()
                turn += 1
