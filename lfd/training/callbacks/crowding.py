"""Stop torch's threads from spinning against other work that has some of their cores.

OpenMP threads busy-wait for each other. That is fastest on idle cores, but on busy ones it keeps
the awaited thread from running. Using fewer threads cures that, but changes how sums round. So a
run under `--steps`, which must be repeatable, keeps its threads and makes them sleep instead.
"""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from lfd.common.threads import torch_threads
from lfd.parallel import allowed_cpus, available_seconds
from lfd.training.trainer import Callback, Trainer

CHECK_SECONDS = 0.5
SLACK = 0.3
"""The share of a core that other work may use before the core counts as taken."""


class Crowding(Callback):
    def __init__(self) -> None:
        self._cpus = sorted(allowed_cpus())
        self._threads = self._room = torch.get_num_threads()
        self._undo = ExitStack()
        self._checked, self._available = -math.inf, 0.0

    def on_step(self, trainer: Trainer) -> None:
        now = time.monotonic()
        if (
            self._threads == 1
            or trainer.device.type != "cpu"
            or now - self._checked < CHECK_SECONDS
        ):
            return
        with suppress(OSError, AttributeError):  # another system, or torch without OpenMP
            available, first = available_seconds(self._cpus), self._checked == -math.inf
            free = (available - self._available) / (now - self._checked)
            self._checked, self._available = now, available
            if not first:
                self._fit(max(1, min(self._threads, int(free + SLACK))), trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._undo.close()

    def _fit(self, room: int, trainer: Trainer) -> None:
        """Adapt to there being cores for `room` threads."""
        if room == self._room:
            return
        self._room = room
        self._undo.close()
        if room == self._threads:
            return
        if trainer.config.minutes is not None:
            self._undo.enter_context(torch_threads(room))
            return
        self._undo.enter_context(_parked_team(len(self._cpus) - self._threads + 2))
        if trainer.learner.in_bfloat16 and self._threads <= len(self._cpus):
            self._undo.enter_context(_kept_apart(self._threads, self._cpus))


@contextmanager
def _parked_team(count: int) -> Iterator[None]:
    """Keep a team of idle OpenMP threads.

    GNU OpenMP reads its settings only once, but barely spins while it has more threads than CPUs
    (its manual, under GOMP_SPINCOUNT).
    """
    library, release = ctypes.CDLL(None), threading.Event()
    run_team, nothing = library.GOMP_parallel, library.getpid

    def hold() -> None:
        run_team(nothing, None, max(2, count), 0)
        release.wait()  # the team ends with the thread that began it

    threading.Thread(target=hold, daemon=True).start()
    try:
        yield
    finally:
        release.set()


@contextmanager
def _kept_apart(threads: int, cpus: list[int]) -> Iterator[None]:
    """Give each thread CPUs of its own.

    oneDNN's bfloat16 convolutions spin whatever OpenMP does, so two threads on one CPU waste a
    whole time slice on every frame.
    """
    library = ctypes.CDLL(None)

    def pin(groups: int) -> None:
        def take(_: int | None) -> None:
            os.sched_setaffinity(0, cpus[library.omp_get_thread_num() % groups :: groups])

        library.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(take), None, threads, 0)

    pin(threads)
    try:
        yield
    finally:
        pin(1)
