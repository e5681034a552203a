"""Take gradient steps until the budget is spent. A run can stop, and resume exactly."""

import math
import signal
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from lfd.agents.base import Agent, LossOutput
from lfd.common.errors import LfdError
from lfd.training.config import LOG_STEPS, TrainConfig
from lfd.training.learner import Learner, Update
from lfd.training.machine import find_device
from lfd.training.ranks import Ranks

Row = dict[str, Any]
"""A line of `metrics.jsonl`: `step`, `seconds`, `split`, and that split's metrics."""


class Diverged(LfdError):
    """The loss or the weights have become NaN or infinite."""


class Callback:
    """Override any of these, and pass it in `lfd.train(..., callbacks=[...])`.

    `trainer` has `agent`, `step`, `seconds`, `progress`, `log(split, metrics)` and `stop()`.
    """

    _saved: tuple[str, ...] = ()
    """Attributes that go into checkpoints, under their own names."""

    def on_start(self, trainer: "Trainer") -> None:
        """Training begins, or goes on after `--resume`."""

    def on_step(self, trainer: "Trainer") -> None:
        """A gradient step has been made."""

    def on_metrics(self, trainer: "Trainer", row: Row) -> None:
        """A row goes to `metrics.jsonl`."""

    def on_end(self, trainer: "Trainer") -> None:
        """Training has finished, been interrupted or failed."""

    def _on_online(self, trainer: "Trainer") -> None:
        """The offline phase is over, and the first frame is about to be played."""


class Loop(Protocol):
    """A way of learning: `OfflineLoop`, `ReplayLoop` or `OnPolicyLoop`."""

    frames: int
    """The online frames that this loop has played, over all ranks."""

    def steps(self, trainer: "Trainer") -> Generator[None, None, None]:
        """Call `trainer.update` repeatedly, and yield after each call."""

    def progress(self, trainer: "Trainer") -> float: ...

    def take_metrics(self) -> dict[str, float]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Trainer:
    """Runs a loop, and tells the callbacks of each step, in their order."""

    batch: Any
    output: LossOutput
    """The last step's batch, and its loss."""

    def __init__(
        self,
        agent: Agent,
        loop: Loop,
        callbacks: Sequence[Callback],
        config: TrainConfig,
        ranks: Ranks,
    ) -> None:
        self.agent, self.loop, self.callbacks = agent, loop, callbacks
        self.config, self.ranks, self.device = config, ranks, find_device(config.device)
        self.learner = Learner(agent, config, self.device, ranks)
        self.step = 0
        self.seconds = 0.0
        """The training time so far, including that before a resume."""
        self.interrupted = self.stopped = False
        self._interrupt_asked = self._stop_asked = False
        self._origin = 0.0

    @property
    def progress(self) -> float:
        """The share of the budget that is used, from 0 to 1."""
        return self.loop.progress(self)

    @property
    def finished(self) -> bool:
        return self.progress == 1 or self.stopped

    @property
    def at_interval(self) -> bool:
        """Whether this is a logging step. Only those may synchronise with a GPU."""
        return self.step % LOG_STEPS == 0 or self.finished

    def spent(self, ahead: int = 0) -> float:
        """The share of `--steps` or `--minutes` that is used `ahead` steps from now."""
        if self.config.steps is not None:
            return min(1.0, (self.step + ahead) / self.config.steps)
        return min(1.0, self.seconds / (60 * self.config.minutes)) if self.config.minutes else 0.0

    def run(self, started: float) -> None:
        """Train until finished or interrupted. The clock has been running since `started`."""
        self._origin = started - self.seconds
        with ExitStack() as stack:
            stack.enter_context(self._deferring_interrupts())
            for callback in self.callbacks:
                stack.callback(callback.on_end, self)
                callback.on_start(self)
            steps = stack.enter_context(closing(self.loop.steps(self)))
            while not (self.finished or self.interrupted):
                next(steps)
                for callback in self.callbacks:
                    callback.on_step(self)

    def update(self, update: Update) -> Tensor:
        """Make a gradient step. Gives every rank's errors [ranks, B], for the priorities."""
        self.batch, self.output = self.learner.update(update, self.step + 1)
        priorities = self.output.priorities
        errors = (self.output.per_sample if priorities is None else priorities).detach()[None]
        seconds, stops = time.monotonic() - self._origin, [self._interrupt_asked, self._stop_asked]
        if self.ranks.size > 1:  # all must agree on the clock, on stopping, and on priorities
            shared = self.ranks.joined(
                torch.cat([torch.tensor([seconds, *stops]), errors[0].cpu()])
            )
            seconds, stops = shared[0, 0].item(), shared[:, 1:3].any(0).tolist()
            errors = shared[:, 3:]
        self.step, self.seconds = self.step + 1, seconds
        self.interrupted, self.stopped = stops
        return errors

    def stop(self) -> None:
        """Finish the run early, after one more step."""
        self._stop_asked = True

    def log(self, split: str, metrics: Mapping[str, Any]) -> None:
        """Add a row to the run's metrics."""
        row = {"step": self.step, "seconds": round(self.seconds, 2), "split": split, **metrics}
        row |= {k: None for k, x in row.items() if isinstance(x, float) and not math.isfinite(x)}
        for callback in self.callbacks if self.ranks.writes else ():
            callback.on_metrics(self, row)

    def check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.agent.state_dict().values()):
            raise Diverged(f"the weights became NaN or infinite by step {self.step}")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Exclude the enclosed work from the time that `--minutes` counts."""
        began = time.monotonic()
        yield
        self._origin += time.monotonic() - began

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "feed": self.loop.state_dict(),
            "agent": self.agent.state_dict(),
            "optimizers": self.learner.optimizers.state_dict(),
            **{name: getattr(each, name) for each in self.callbacks for name in each._saved},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
        self.loop.load_state_dict(state["feed"])
        self.agent.load_state_dict(state["agent"])
        self.learner.optimizers.load_state_dict(state["optimizers"])
        for callback in self.callbacks:
            for name in callback._saved:
                setattr(callback, name, state[name])

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """Turn Ctrl-C and a scheduler's SIGTERM into a request to stop after this step."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {
            number: signal.signal(number, lambda *_: setattr(self, "_interrupt_asked", True))
            for number in ((signal.SIGINT, signal.SIGTERM) if on_main_thread else ())
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
