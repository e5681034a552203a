"""What can go wrong: strikes at a running command, and damage to a stored file."""

import mmap
import multiprocessing
import os
import resource
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfd.parallel import workers

CTRL_C_SENT = "(Ctrl-C)\n"
CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate"}
LOG_STEPS = 5


@dataclass(frozen=True)
class Watch:
    """Counts the changes that a command's processes make to files, and strikes at the set one."""

    counters: str
    """A file of two integers: the changes so far, and whether the strike has landed."""
    main: int
    moment: int
    strike: Callable[[int], object]
    trains: bool

    def install(self) -> None:
        if self.trains:  # a long run's saves, in a short one
            from lfd.training import trainer
            from lfd.training.callbacks import checkpoints

            trainer.LOG_STEPS, checkpoints.CHECKPOINT_SECONDS = LOG_STEPS, 0
        with Path(self.counters).open("r+b") as file:
            shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")

        def watch(event: str, arguments: tuple[Any, ...]) -> None:
            if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                shared[0] += 1
                if shared[0] > self.moment and not shared[1]:
                    shared[1] = 1  # first, as the strike may be this process's end
                    shared[1] = bool(self.strike(self.main))

        sys.addaudithook(watch)

    def serve(self, pipe: Any) -> None:
        """In place of a worker's own loop."""
        self.install()
        workers._serve(pipe)


def kill_all(main: int, size: int = 0) -> bool:
    os.killpg(main, signal.SIGKILL)
    return True


def _kill_parent(main: int, size: int) -> bool:
    os.kill(main, signal.SIGKILL)
    return True


def _kill_worker(main: int, size: int) -> bool:
    """A worker dies at its own write, or at its parent's."""
    if os.getpid() != main:
        os.kill(os.getpid(), signal.SIGKILL)
    for worker in multiprocessing.active_children():
        if worker.pid and os.getpgid(worker.pid) == main:  # a fork also lists its parent's
            os.kill(worker.pid, signal.SIGKILL)
            return True
    return False


def _fill_disk(main: int, size: int) -> bool:
    """From now on no file grows past `size` bytes: a write stops part of the way, and fails."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return False


def _fill_memory(main: int, size: int) -> bool:
    """From now on the process may grow by 256 times `size` bytes: 16 kB to 64 MB."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 256 * size, resource.RLIM_INFINITY))
    return True


def _ctrl_c(main: int, size: int) -> bool:
    """Up to 26 ms later, as the work between two writes must heed it too."""

    def press(*_: object) -> None:
        os.write(2, CTRL_C_SENT.encode())
        os.killpg(main, signal.SIGINT)

    signal.signal(signal.SIGALRM, press)
    signal.setitimer(signal.ITIMER_REAL, size / 10**7)
    return True


def _pause(main: int, size: int) -> bool:
    os.kill(main, signal.SIGSTOP)
    return True


def _flip(file: Path, place: float) -> None:
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= 1
    file.write_bytes(content)


INTERRUPTIONS: dict[str, Callable[..., bool]] = {
    "kill": kill_all,
    "kill the parent alone": _kill_parent,
    "kill a worker": _kill_worker,
    "full disk": _fill_disk,
    "no memory": _fill_memory,
    "Ctrl-C": _ctrl_c,
    "two writers": _pause,
}
DAMAGES: dict[str, Callable[[Path, float], None]] = {
    "cut": lambda file, place: os.truncate(file, int(place * file.stat().st_size)),
    "delete": lambda file, _: file.unlink(),
    "flip": _flip,
}
