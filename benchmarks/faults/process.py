"""Run a command in a fork of this process, which spares the imports, and strike at a set moment.

A moment is the n-th change that the command or its workers make to the file system. That repeats
from run to run, and lands between the very writes whose order matters.
"""

import faulthandler
import gc
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from tempfile import NamedTemporaryFile

import lfd
from benchmarks.faults.faults import Watch
from lfd.commands import COMMANDS, main
from lfd.parallel import workers

PATIENCE_SECONDS = 120

for module, *_ in COMMANDS.values():  # once here, and not in each fork
    import_module(f"lfd.commands.{module}")
for command in COMMANDS:
    getattr(lfd, command)


class Process:
    """`strike(main_id)` is called before each change from the `moment`-th on, in whichever of the
    command's processes makes it, until it returns True."""

    def __init__(
        self, *words: object, moment: int = 0, strike: Callable[[int], object] = lambda _: False
    ) -> None:
        self._counters = NamedTemporaryFile(buffering=0)  # noqa: SIM115
        self._counters.write(bytes(8))
        self._moment, self._strike = moment, strike
        self._output, writer = os.pipe()
        self.id = os.fork()
        if not self.id:
            self._run(list(map(str, words)), writer)
        os.close(writer)

    @property
    def changes(self) -> int:
        return int.from_bytes(os.pread(self._counters.fileno(), 4, 0), sys.byteorder)

    def wait(self) -> tuple[int, str]:
        """The exit status and what was printed, once every worker has left too."""
        output = b""
        while select.select([self._output], [], [], PATIENCE_SECONDS)[0]:
            if not (more := os.read(self._output, 2**16)):
                break
            output += more
        else:
            os.killpg(self.id, signal.SIGUSR1)
            time.sleep(1)
            os.killpg(self.id, signal.SIGKILL)
            output += b"Traceback, as it hung:\n" + os.read(self._output, 2**16)
        os.close(self._output)
        return os.waitstatus_to_exitcode(os.waitpid(self.id, 0)[1]), output.decode()

    def _run(self, argv: list[str], output: int) -> None:
        status = 1
        try:
            os.setpgid(0, 0)
            gc.freeze()  # a collection would copy every page
            self.id = os.getpid()
            for stream in (1, 2):  # what C libraries print counts too
                os.dup2(output, stream)
            sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a worker ignores it
            faulthandler.register(signal.SIGUSR1, output)
            trains = argv[0] in ("train", "sweep", "demo")
            watch = Watch(self._counters.name, self.id, self._moment, self._strike, trains)
            watch.install()
            workers._serve = watch.serve
            status = main(argv)
            signal.setitimer(signal.ITIMER_REAL, 0)  # a Ctrl-C that comes too late
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not status:  # just as it had finished
                os._exit(130)
            with suppress(OSError):
                traceback.print_exc()
        finally:
            os._exit(status)
