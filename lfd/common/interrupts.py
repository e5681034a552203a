"""Ctrl-C in code that is not ready for it."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C back until the block ends, or calls the function that this gives."""
    pressed: list[bool] = []

    def check() -> None:
        if pressed:
            raise KeyboardInterrupt

    with _handled_by(lambda *_: pressed.append(True)):
        yield check
    check()


@contextmanager
def insistent_interrupt() -> Iterator[None]:
    """Ctrl-C leaves the block as KeyboardInterrupt, whatever a library makes of it.

    C code turns one into errors of its own, and Python drops one that falls in a finaliser, which
    h5py runs all the time.
    """
    pressed, usual_hook = [], sys.unraisablehook
    retries: list[threading.Timer] = []

    def interrupt(*_: Any) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    def retry(dropped: Any) -> None:
        if not isinstance(dropped.exc_value, KeyboardInterrupt):
            return usual_hook(dropped)
        retries.append(threading.Timer(0.01, _thread.interrupt_main))  # once this hook is over
        return retries[-1].start()

    sys.unraisablehook = retry
    try:
        with _handled_by(interrupt):
            yield
    except Exception as error:
        if pressed:
            raise KeyboardInterrupt from error
        raise
    finally:
        sys.unraisablehook = usual_hook
        for timer in retries:
            timer.cancel()
    if retries:
        raise KeyboardInterrupt


@contextmanager
def _handled_by(handler: Callable[..., object]) -> Iterator[None]:
    """Only the main thread gets signals, and a process that ignores Ctrl-C goes on doing so."""
    before = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(before):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
