"""Long jobs, each in a process of its own, so that one's death harms no other."""

import ctypes
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from lfd.errors import LfdError
from lfd.parallel import follow_parent, killed

Job = TypeVar("Job")
Result = TypeVar("Result")


def as_they_end(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int, spawn: bool = False
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Run `workers` jobs at once. One whose process dies yields an error.

    `spawn` starts each in a new interpreter, whatever the platform's default.
    """
    context: Any = multiprocessing.get_context("spawn" if spawn else None)
    waiting = deque(jobs)
    running: dict[Any, tuple[Job, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                job, (answer, sender) = waiting.popleft(), context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(function, job, sender, workers > 1))
                _stop_openmp_threads()
                process.start()
                sender.close()
                running[answer] = job, process
            for answer in wait(list(running)):
                job, process = running.pop(answer)
                result = _receive(answer)
                process.join()
                yield job, result
    finally:
        for _, process in running.values():
            process.terminate()  # on which training saves its run
        for answer, (_, process) in running.items():
            _receive(answer)
            process.join()


def _stop_openmp_threads() -> None:
    """A forked child would wait for them for ever. They start again when needed."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # OpenMP is not loaded
            ctypes.CDLL(None).omp_pause_resource_all(1)


def _receive(answer: Any) -> Any:
    with answer, suppress(EOFError, OSError):
        return answer.recv()
    return killed("its process was killed, perhaps for lack of memory; use fewer --workers")


def _work(function: Callable[[Any], Any], job: Any, sender: Connection, quiet: bool) -> None:
    follow_parent()
    if quiet and sys.stderr.isatty():  # several progress bars would draw over each other
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    with suppress(KeyboardInterrupt):
        sender.send(function(job))
