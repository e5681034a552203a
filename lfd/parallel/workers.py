"""Worker processes: new interpreters, started by loky alike on every system, and never forks.

Each has a pipe of its own, and no executor: that would fail every job when one worker dies, and
replace a worker whose memory has grown, along with the object that it holds.
"""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.util import Finalize
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

from cloudpickle import dumps, loads
from loky.backend import get_context
from loky.backend import resource_tracker as loky_tracker

from lfd.common.errors import LfdError, log, short_of_memory

IDLE_SECONDS = 120
"""How long a worker waits to be used again. A new one takes seconds to import torch."""
KILLED = (
    "a worker process was killed, perhaps for lack of memory; "
    "run the command again, with fewer --workers or --threads"
)


class WorkerKilled(LfdError):
    """A worker died without an answer."""


@dataclass(frozen=True)
class Outcome:
    """The result or error of a call, with the warnings that it logged."""

    result: Any = None
    error: Exception | None = None
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], *args: Any) -> "Outcome":
        result, error = None, None
        with captured_warnings() as warnings:
            try:
                result = function(*args)
            except Exception as raised:
                error = raised
                if not isinstance(error, LfdError | OSError) and short_of_memory():
                    error = MemoryError(f"in a worker, where it showed as {raised!r}")
                if not isinstance(error, LfdError):  # a traceback does not pickle
                    error.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
        return cls(result, error, warnings)

    def unwrap(self) -> Any:
        """Log the call's warnings in this process; then return or raise as the call did."""
        for warning in self.warnings:
            log.warning("%s", warning)
        if self.error:
            raise self.error
        return self.result


@contextmanager
def captured_warnings() -> Iterator[list[str]]:
    """Keep lfd's warnings from the log, and list them."""
    warnings: list[str] = []

    def capture(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return False

    before, log.filters = log.filters, [capture]
    try:
        yield warnings
    finally:
        log.filters = before


class Remote:
    """`make()`, built in a worker process of its own. Use it in `with`, from one thread.

    Calls run in the order of `submit`. Leaving the block ends one that is still under way.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __enter__(self) -> Self:
        request = dumps(self._make), Path.cwd(), dict(os.environ), sys.path
        self._worker = _Worker.take()
        self.built = self._last = self._worker.send(_build, *request)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        worker, busy = self._worker, self._last is not self.built and not self._last.outcome
        if error or busy or not worker.reusable:  # Ctrl-C may have cut a message short
            worker.stop()
        else:
            worker.released = time.monotonic()
            worker.send(_release)
            _idle.append(worker)

    def submit(self, method: str, *args: Any) -> "Reply":
        """Call a method of the object, without waiting."""
        self._last = self._worker.send(_call, method, *args)
        return self._last


@dataclass
class Reply:
    worker: "_Worker"
    outcome: Outcome | None = None

    def wait(self, cancelled: threading.Event | None = None) -> Outcome | None:
        """The call's outcome, or None if `cancelled` is set first."""
        while not (self.outcome or (cancelled and cancelled.is_set())):
            self.worker.receive(timeout=0.02 if cancelled else None)
        return self.outcome

    def result(self) -> Any:
        """Wait, log the call's warnings, and return or raise as it did."""
        return (self.wait() or Outcome()).unwrap()


class _Worker:
    def __init__(self) -> None:
        context = get_context("loky")
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        self.pending: deque[Reply] = deque()
        self.owner, self.reusable, self.released = os.getpid(), True, 0.0
        with theirs, _interrupts_blocked():
            process.start()
            # It also runs at exit, before multiprocessing waits for its children.
            self.stop = Finalize(self, _stop, (process, self.pipe, self.pending), exitpriority=0)
        self.process = process

    @classmethod
    def take(cls) -> "_Worker":
        """An idle worker, or else a new one."""
        with suppress(IndexError):
            while worker := _idle.pop():
                recent = time.monotonic() - worker.released < IDLE_SECONDS / 2
                if worker.owner == os.getpid() and recent and worker.process.is_alive():
                    return worker
                worker.stop()
        return cls()

    def send(self, function: Callable[..., Any], *args: Any) -> Reply:
        message = dumps(partial(function, *args))
        self.pending.append(reply := Reply(self))
        with suppress(ConnectionError):  # its death shows when the reply is read
            self.pipe.send_bytes(message)
        return reply

    def receive(self, timeout: float | None) -> None:
        """Read the oldest pending reply, if it comes in time."""
        try:
            if self.pipe.poll(timeout):
                self.pending[0].outcome, self.reusable = loads(self.pipe.recv_bytes())
                self.pending.popleft()
        except (EOFError, OSError):
            self.pending.popleft().outcome = Outcome(error=WorkerKilled(KILLED))
            self.reusable = False


_idle: list[_Worker] = []


def _stop(process: Any, pipe: Any, pending: deque[Reply]) -> None:
    if pending:
        process.terminate()  # SIGTERM, so that a training saves its run
    with pipe, suppress(EOFError, OSError):
        pipe.send_bytes(b"")
        while True:
            pipe.recv_bytes()
    process.join()


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A new interpreter inherits the mask, so Ctrl-C cannot make it print a traceback."""
    if sys.platform == "win32":
        yield
        return
    for tracker in (resource_tracker, loky_tracker):
        tracker.ensure_running()  # its start would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# The rest runs in the worker.

_built: Outcome | None = None


def _serve(pipe: Any) -> None:
    """Answer calls until an empty message comes. Ctrl-C is the parent's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
    try:
        with suppress(Empty, KeyboardInterrupt, ConnectionError):
            while message := inbox.get(timeout=None if _built else IDLE_SECONDS):
                outcome = Outcome.of(lambda call: loads(call)(), message)
                torch = sys.modules.get("torch")
                reusable = not (torch and torch.cuda.is_initialized())  # or it would hold a GPU
                packed = Outcome.of(dumps, (outcome, reusable))
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                pipe.send_bytes(packed.result or dumps((packed, reusable)))
    finally:
        os._exit(0)  # on an orderly exit, ale-py prints a line for each emulator still open


def _listen(pipe: Any, inbox: SimpleQueue[bytes]) -> None:
    """Always reading, so that the parent never waits to send, and its death is seen at once."""
    try:
        while True:
            inbox.put(pipe.recv_bytes())
    finally:
        os._exit(1)


def _build(make: bytes, folder: Path, environment: dict[str, str], path: list[str]) -> None:
    global _built
    os.chdir(folder)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    sys.path[:] = path
    _built = Outcome.of(lambda: loads(make)())
    if _built.error:
        raise _built.error


def _call(method: str, *args: Any) -> Any:
    """The first call also passes on the warnings of `make`, and every call its error."""
    global _built
    made = (_built or Outcome()).unwrap()
    _built = Outcome(made)
    return getattr(made, method)(*args)


def _release() -> None:
    global _built
    _built = None
    os.chdir(Path(sys.executable).anchor)  # Windows cannot delete a folder that is in use
