"""Take gradient steps until the budget is spent, in a way that can stop and go on exactly."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch

from lfd.agents.base import Agent, LossOutput
from lfd.batch import Batch, Needs
from lfd.common.errors import LfdError, log
from lfd.training.auxiliary import whole_needs
from lfd.training.callbacks.base import Callback, Stateful
from lfd.training.config import LOG_STEPS, TrainConfig
from lfd.training.learner import Learner
from lfd.training.machine import find_device
from lfd.training.ranks import Ranks
from lfd.training.sources.base import Draw, Source


class Diverged(LfdError):
    """The loss or the weights are no longer numbers."""


class Trainer:
    """Feeds a source's batches to an agent, and tells the callbacks, in their order."""

    batch: Batch
    output: LossOutput
    """The last step's batch, and its loss."""

    def __init__(
        self,
        agent: Agent,
        source: Source,
        callbacks: Sequence[Callback] = (),
        config: TrainConfig | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.agent, self.source, self.callbacks = agent, source, callbacks
        self.config, self.ranks = config or TrainConfig(), ranks or Ranks()
        self.device = find_device(self.config.device)
        self.learner = Learner(agent, self.config, self.device, self.ranks)
        self.step = 0
        self.seconds = 0.0
        """Spent so far, over all the sittings of this run."""
        self.interrupted = False
        self._stop_asked = self._stopped = False
        self._origin = 0.0

    @property
    def progress(self) -> float:
        """The share of the budget that is used, from 0 to 1."""
        return self._progress(ahead=0)

    @property
    def finished(self) -> bool:
        return self.progress == 1 or self._stopped

    @property
    def at_interval(self) -> bool:
        """Whether this is one of the steps at which the device may be waited for."""
        return self.step % LOG_STEPS == 0 or self.finished

    def run(self, started: float | None = None) -> None:
        """Train until finished or interrupted. The clock has been running since `started`."""
        self._origin = (started or time.monotonic()) - self.seconds
        if not self.finished:
            self.source.prepare()  # while Ctrl-C still acts at once
        with ExitStack() as stack:
            interrupt = stack.enter_context(_deferred_interrupt())
            draws = stack.enter_context(closing(self.source.draws(self._plan, self.device)))
            for callback in self.callbacks:
                stack.callback(callback.on_end, self)
                callback.on_start(self)
            self._warn_of_slow_start()
            while not (self.finished or self.interrupted):
                self._update(next(draws), interrupt)
                for callback in self.callbacks:
                    callback.on_step(self)

    def stop(self) -> None:
        """Finish the run early, after one more step."""
        self._stop_asked = True

    def log(self, split: str, figures: Mapping[str, Any]) -> None:
        """Add a row to the run's metrics."""
        row = {"step": self.step, "seconds": round(self.seconds, 2), "split": split, **figures}
        row |= {k: None for k, x in row.items() if isinstance(x, float) and not math.isfinite(x)}
        for callback in self.callbacks if self.ranks.writes else ():
            callback.on_metrics(self, row)

    def check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.agent.state_dict().values()):
            raise Diverged(f"the weights became NaN or infinite by step {self.step}")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For work that should not shorten the training under `--minutes`."""
        began = time.monotonic()
        yield
        self._origin += time.monotonic() - began

    def state_dict(self) -> dict[str, Any]:
        state = {"step": self.step, "seconds": self.seconds, "feed": self.source.state_dict()}
        state |= {name: getattr(callback, name) for callback, name in self._saved()}
        return state | self.learner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
        self.source.load_state_dict(state["feed"])
        self.learner.load_state_dict(state)
        for callback, name in self._saved():
            if name in state:  # an older checkpoint lacks some
                setattr(callback, name, state[name])

    def _warn_of_slow_start(self) -> None:
        seconds = time.monotonic() - self._origin
        if not self.step and self.config.spent(0, seconds) > 0.5:
            log.warning(
                "starting up took %.1f s, and leaves little or nothing of --minutes %g to train "
                "in; give more time, or use --steps",
                seconds,
                self.config.minutes,
            )

    def _saved(self) -> list[tuple[Stateful, str]]:
        return [(c, name) for c in self.callbacks if isinstance(c, Stateful) for name in c.saved]

    def _progress(self, ahead: int) -> float:
        return self.source.progress(self.config.spent(self.step + ahead, self.seconds))

    def _plan(self, ahead: int) -> tuple[float, Needs]:
        return self._progress(ahead), whole_needs(self.agent, self._progress(ahead))

    def _update(self, draw: Draw, interrupt: threading.Event) -> None:
        self.output = output = self.learner.update(*draw, self.step + 1)
        self.batch = self.learner.batch
        errors = (output.per_sample if output.priorities is None else output.priorities).detach()
        seconds, stops = time.monotonic() - self._origin, [interrupt.is_set(), self._stop_asked]
        if self.ranks.size > 1:  # all must agree on the clock, on stopping, and on priorities
            shared = self.ranks.joined(torch.cat([torch.tensor([seconds, *stops]), errors.cpu()]))
            seconds, stops = shared[0, 0].item(), shared[:, 1:3].any(0).tolist()
            errors = shared[:, 3:]
        self.step, self.seconds = self.step + 1, seconds
        self.interrupted, self._stopped = stops
        self.agent.after_update(self.step, self.progress)
        self.source.update(errors.reshape(self.ranks.size, -1))


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C and a scheduler's SIGTERM into a request to stop after this step."""
    interrupted = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda *_: interrupted.set())
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main_thread else ())
    }
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
