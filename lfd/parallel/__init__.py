"""Run independent jobs on several processes or a Ray cluster, with a progress bar."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any, TypeVar

from tqdm import tqdm

from lfd.errors import LfdError, log
from lfd.parallel import cluster
from lfd.settings import check_value

Job = TypeVar("Job")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # in a worker: what it runs

# tqdm's own lock is shared between processes, and its monitor thread takes it: one that is killed
# or forked at the wrong moment would leave the others waiting for ever.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
            remote = cluster.in_order(partial(_heard, function), jobs, ray)
            results = _said_here(stack.enter_context(closing(remote)))
        yield from progress_bar(results, total=len(jobs), desc=label) if label else results


@contextmanager
def pool(
    function: Callable[[Job], Result], workers: int
) -> Iterator[Callable[[Sequence[Job]], Iterator[Result]]]:
    """Gives a `map` of `function`, on processes that stay from one call to the next."""
    if workers <= 1:
        yield partial(map, function)
        return
    others, heard = set(multiprocessing.active_children()), partial(_heard, function)
    with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(heard,)) as processes:
        try:
            yield lambda jobs: _said_here(_in_order(processes, jobs))
        except BrokenProcessPool:
            raise killed(
                "a worker process was killed, perhaps for lack of memory; "
                "run the command again, with fewer --workers (auto: --resume, and fewer --threads)"
            ) from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()  # or leaving the pool would wait for jobs that nobody wants
            raise


def _in_order(processes: ProcessPoolExecutor, jobs: Sequence[Job]) -> Iterator[Any]:
    """Not `map`, which cancels: Python 3.11 then prints a traceback when the workers are killed."""
    futures = deque(processes.submit(_work, job) for job in jobs)
    while futures:
        yield futures.popleft().result()


def _heard(function: Callable[[Job], Result], job: Job) -> tuple[Result, list[str]]:
    """In a worker, which lacks the caller's log handlers unless it was forked."""
    heard = BufferingHandler(capacity=10**6)
    heard.setLevel(logging.WARNING)
    log.handlers, log.propagate = [heard], False
    return function(job), [record.getMessage() for record in heard.buffer]


def _said_here(results: Iterable[tuple[Result, list[str]]]) -> Iterator[Result]:
    for result, warnings in results:
        for warning in warnings:
            log.warning("%s", warning)
        yield result


def killed(message: str) -> LfdError:
    """The error for a worker that died without a word. A spawned one runs the script again."""
    if multiprocessing.get_start_method() != "fork":
        message += '; a script must call lfd under `if __name__ == "__main__":`'
    return LfdError(message)


def follow_parent() -> None:
    """In a worker: leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def watch() -> None:
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    follow_parent()


def _work(job: Any) -> Any:
    return _function(job)
