"""Run independent jobs on several processes or a Ray cluster, with a progress bar."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from typing import Any, TypeVar

from tqdm import tqdm

from lfd.errors import LfdError, import_extra, reading
from lfd.settings import check_value

Job = TypeVar("Job")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # in a worker: what it runs


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr, drawn only on a terminal."""
    return tqdm(items, disable=None, leave=False, dynamic_ncols=True, **options)


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    workers: int | None,
    label: str,
    ray: str | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(job)` in the order of `jobs`. None means a worker for each core.

    With `ray`, the address of a cluster, the jobs run there, and every path in them must be
    absolute and the same on each node.
    """
    check_value("workers", workers, 0)
    workers = min(cores() if workers is None else workers, len(jobs))
    if ray is not None:
        results = _on_ray(function, jobs, ray)
    elif workers > 1:
        results = _on_processes(function, jobs, workers)
    else:
        results = (function(job) for job in jobs)
    with closing(results):
        yield from progress_bar(results, total=len(jobs), desc=label)


def _on_processes(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Generator[Result, None, None]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(function,)) as pool:
        try:
            yield from pool.map(_work, jobs)
        except BrokenProcessPool:
            raise LfdError(
                "a worker process was killed, perhaps for lack of memory; "
                "run the command again, with fewer --workers"
            ) from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()  # or leaving the pool would wait for jobs that nobody wants
            raise


def _on_ray(
    function: Callable[[Job], Result], jobs: Sequence[Job], address: str
) -> Generator[Result, None, None]:
    ray = import_extra("ray", "ray")
    if connect := not ray.is_initialized():
        _check_reachable(address)
        with reading(f"the Ray cluster at {address}", "check --ray, and `ray status`"):
            ray.init(address, logging_level="ERROR", log_to_driver=False)
    pending = []
    try:
        remote, shared = ray.remote(_call), ray.put(function)
        pending = [remote.remote(shared, job) for job in jobs]
        for result in pending:
            yield ray.get(result)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise LfdError(
            f"the Ray cluster at {address} lost a job ({type(error).__name__}); "
            "check `ray status`, and run the command again"
        ) from None
    finally:
        for result in pending:
            ray.cancel(result)
        if connect:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition("//")[2].rpartition(":")
    if port.isdigit():
        with reading(f"the Ray cluster at {address}", "check --ray, and that its head is up"):
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


def _call(function: Callable[[Job], Result], job: Job) -> Result:
    return function(job)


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
