"""Run independent jobs on several processes or a Ray cluster, with a progress bar."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from cloudpickle import dumps, loads
from tqdm import tqdm

from lfd.common.errors import LfdError, log
from lfd.common.settings import check_value
from lfd.parallel import cluster
from lfd.parallel.workers import Outcome, WorkerKilled
from lfd.parallel.workers import Remote as Remote
from lfd.parallel.workers import captured_warnings as captured_warnings

Job = TypeVar("Job")
Result = TypeVar("Result")

ALONE_SECONDS = 0.25
"""Work that is done by then starts no worker, unless their number was given."""
_worker_index, _worker_count = 0, 1

# tqdm's own lock is shared between processes, and its monitor thread takes it: one that is killed
# at the wrong moment would leave the others waiting for ever.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr, drawn only on a terminal, and not by one of several workers."""
    disable = _worker_count > 1 or None
    return tqdm(items, disable=disable, leave=False, dynamic_ncols=True, **options)


def worker_index() -> int:
    """In a worker: a number below their count, which no other one has."""
    return _worker_index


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

    def run(index: int) -> Result:
        return function(jobs[index])

    # Pickled before any job runs, since one in this process may change what they share.
    packed = Outcome.of(dumps, run) if count > 1 and ray is None else Outcome()
    if packed.error and workers:
        log.warning("--workers has no effect: the work cannot be pickled (%s)", packed.error)
    if ray is not None:
        results = _in_order(cluster.as_they_end(partial(Outcome.of, run), range(len(jobs)), ray))
    elif packed.result:
        results = _in_order(_share_out(packed.result, len(jobs), count, None if workers else run))
    else:
        results = (function(job) for job in jobs)
    with closing(results):
        yield from progress_bar(results, total=len(jobs), desc=label) if label else results


def as_they_end(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Run long jobs, none of them in this process. One whose worker dies yields an error."""
    packed = dumps(lambda index: function(jobs[index]))
    with closing(_share_out(packed, len(jobs), min(workers, len(jobs)))) as ended:
        for index, outcome in ended:
            error = outcome.error
            yield jobs[index], error if isinstance(error, WorkerKilled) else outcome.unwrap()


def _become_worker(packed: bytes, number: int, count: int) -> Callable[[int], Any]:
    global _worker_index, _worker_count
    _worker_index, _worker_count = number, count
    return loads(packed)


def _share_out(
    packed: bytes, jobs: int, count: int, here: Callable[[int], Any] | None = None
) -> Generator[tuple[int, Outcome], None, None]:
    """Each job's index and outcome, as they end. `packed` is a pickled function of the index.

    With that function as `here`, this process is one of the `count` that work.
    """
    waiting, over = deque(range(jobs)), threading.Event()
    ended: SimpleQueue[tuple[int, Outcome] | BaseException] = SimpleQueue()

    def feed(number: int, index: int | None) -> None:
        """A thread for each worker, which is replaced if it dies."""
        make = partial(_become_worker, packed, number, count)
        while not over.wait(ALONE_SECONDS if here else 0) and (waiting or index is not None):
            with Remote(make) as remote, suppress(IndexError):
                if here and ((built := remote.built.wait(over)) is None or built.error):
                    return  # this process can do its share
                while not over.is_set():
                    turn, index = waiting.popleft() if index is None else index, None
                    if outcome := remote.submit("__call__", turn).wait(over):
                        ended.put((turn, outcome))
                        if isinstance(outcome.error, WorkerKilled):
                            break

    def report(feeding: Future[None]) -> None:
        if error := feeding.exception():
            ended.put(error)

    firsts = [None] * (count - 1) if here else [waiting.popleft() for _ in range(count)]
    with ThreadPoolExecutor(max(1, count)) as threads:
        try:
            for number, first in enumerate(firsts):
                threads.submit(feed, number, first).add_done_callback(report)
            for _ in range(jobs):
                if here and ended.empty():
                    with suppress(IndexError):
                        index = waiting.popleft()
                        ended.put((index, Outcome.of(here, index)))
                while ended.empty():
                    time.sleep(0.002)  # on Windows, Ctrl-C cannot end the wait of `get`
                if isinstance(result := ended.get(), BaseException):
                    raise result
                yield result
        finally:
            over.set()


def _in_order(ended: Generator[tuple[int, Any], None, None]) -> Generator[Any, None, None]:
    """Errors keep their turn too, so the first is the same on any number of workers."""
    early: dict[int, Outcome] = {}
    turn = 0
    with closing(ended):
        for index, outcome in ended:
            if isinstance(error := getattr(outcome, "error", outcome), WorkerKilled):
                raise error
            early[index] = outcome
            while turn in early:
                yield early.pop(turn).unwrap()
                turn += 1


def cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer if a control group limits its time."""
    return min([len(allowed_cpus()), *map(math.ceil, _quotas(root))])


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def available_seconds(cpus: Iterable[int]) -> float:
    """A clock of the time that `cpus` have spent on this process, or idle. Linux only."""
    names = {f"cpu{number}" for number in cpus}
    rows = [line.split() for line in Path("/proc/stat").read_text(encoding="ascii").splitlines()]
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in names)
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of its control group and those above it, in cgroups v1 or v2."""
    groups = [Path("/")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, own = line.split(":", 2)
            if {"", "cpu"} & set(controllers.split(",")):
                groups += [Path(own), *Path(own).parents]
    for group in set(groups):
        for mount, names in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # no such group, or a quota of "max"
                text = " ".join((folder / name).read_text(encoding="ascii") for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
