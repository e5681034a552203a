"""Worker processes. Each has a pipe of its own, so one's death harms no other."""

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError, log, short_of_memory

STOPPING = {signal.SIGINT, signal.SIGTERM}


@dataclass(frozen=True)
class Outcome:
    """What became of a job in another process, which lacks the caller's log handlers."""

    result: Any = None
    error: Exception | None = None
    warnings: Sequence[str] = ()
    killed: LfdError | None = None
    """What to say if the process died without an answer."""

    @classmethod
    def of(cls, function: Callable[[Any], Any], job: Any) -> "Outcome":
        result, error = None, None
        with captured_warnings() as warnings:
            try:
                result = function(job)
            except Exception as raised:
                error = raised
                if not isinstance(error, LfdError | OSError) and short_of_memory():
                    error = MemoryError(f"in a worker, where it showed as {raised!r}")
                if not isinstance(error, LfdError):  # a traceback does not pickle
                    error.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
        return cls(result, error, warnings)

    def unwrap(self) -> Any:
        """Forward the job's warnings to this process's log; then return or raise as it did."""
        for warning in self.warnings:
            log.warning("%s", warning)
        if self.error:
            raise self.error
        return self.result


@contextmanager
def captured_warnings() -> Iterator[list[str]]:
    """Keep lfd's warnings from the log. The list holds them once the block ends."""
    handler, warnings = BufferingHandler(capacity=10**6), list[str]()
    handler.setLevel(logging.WARNING)
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [handler], False
    try:
        yield warnings
    finally:
        log.handlers, log.propagate = before
        warnings += [record.getMessage() for record in handler.buffer]


class Workers:
    """Up to `count` processes that run `function`. They start when needed, and stay until `close`.

    With `isolated`, for long jobs such as trainings, each job gets a new process. `spawn` starts
    new interpreters, whatever the platform's default.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        count: int,
        isolated: bool = False,
        spawn: bool = False,
    ) -> None:
        self.function, self.count, self.isolated = function, count, isolated
        self.context: Any = multiprocessing.get_context("spawn" if spawn else None)
        self.processes: dict[Any, Any] = {}
        """By the pipe to each."""
        self.busy: dict[Any, int] = {}
        """The index of the job that each pipe will answer."""

    def run(self, jobs: Sequence[Any]) -> Iterator[tuple[int, Outcome]]:
        """Each job's index and outcome, as they end."""
        for pipe in list(self.busy):  # from a call that was not read to its end
            self._stop(pipe)
        waiting = deque(enumerate(jobs))
        while waiting or self.busy:
            while len(self.processes) < min(self.count, len(waiting) + len(self.busy)):
                self._start()
            for pipe in [pipe for pipe in self.processes if pipe not in self.busy][: len(waiting)]:
                self.busy[pipe], job = waiting.popleft()
                with suppress(ConnectionError):  # its death shows when the answer is read
                    pipe.send([job])
            for pipe in wait(list(self.busy)):
                outcome = self._receive(pipe)
                index = self.busy.pop(pipe)
                if self.isolated or outcome.killed:
                    self._stop(pipe)
                yield index, outcome

    def close(self) -> None:
        for pipe in list(self.busy):
            self.processes[pipe].terminate()  # on which a training saves its run
        self.busy.clear()
        for pipe in list(self.processes):
            self._stop(pipe)

    def _start(self) -> None:
        pipe, theirs = self.context.Pipe()
        quiet = self.isolated and self.count > 1
        taken = {process.name for process in self.processes.values()}
        name = next(name for name in map(str, range(self.count)) if name not in taken)
        process = self.context.Process(
            target=_serve, args=(self.function, theirs, quiet), name=name
        )
        if self.isolated:
            _stop_openmp_threads()
        _mask_signals(block=True)  # until the worker has its own handlers
        try:
            process.start()
            self.processes[pipe] = process
        finally:
            theirs.close()
            _mask_signals(block=False)

    def _receive(self, pipe: Any) -> Outcome:
        with suppress(EOFError, OSError):
            return pipe.recv()
        message = (
            f"{'its' if self.isolated else 'a worker'} process was killed, perhaps for lack of "
            "memory; run the command again, with fewer --workers"
        )
        if not self.isolated:
            message += " (auto: --resume, and fewer --threads)"
        if self.context.get_start_method() != "fork":  # a spawned worker runs the script again
            message += '; a script must call lfd under `if __name__ == "__main__":`'
        return Outcome(killed=LfdError(message))

    def _stop(self, pipe: Any) -> None:
        process = self.processes.pop(pipe)
        if self.busy.pop(pipe, None) is not None:
            process.terminate()
        with pipe, suppress(OSError):
            pipe.send([])
        process.join()


def seat() -> int:
    """In a worker: a number below their count, which no other one has at the moment."""
    return int(multiprocessing.current_process().name)


def follow_parent() -> None:
    """In a worker: leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def watch() -> None:
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _serve(function: Callable[[Any], Any], pipe: Any, quiet: bool) -> None:
    """A worker's life. Each message is a list of one job, or an empty one to stop."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork inherits the caller's handler
    follow_parent()
    _mask_signals(block=False)
    if quiet and sys.stderr.isatty():  # several progress bars would draw over each other
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        while message := pipe.recv():
            outcome = Outcome.of(function, *message)
            if failure := Outcome.of(pipe.send, outcome).error:  # it does not pickle
                pipe.send(Outcome(error=failure))


def _mask_signals(block: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if block else signal.SIG_UNBLOCK, STOPPING)


def _stop_openmp_threads() -> None:
    """A forked child would wait for them for ever. They start again when needed."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # OpenMP is not loaded
            ctypes.CDLL(None).omp_pause_resource_all(1)
