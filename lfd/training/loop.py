"""Take gradient steps until the budget is spent, in a way that can stop and go on exactly."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lfd.agents.base import Agent
from lfd.batch import Batch, Needs
from lfd.data.transitions import Transitions
from lfd.errors import LfdError
from lfd.parallel import progress_bar
from lfd.runs.run import CHECKPOINT, MODEL
from lfd.runs.tensors import save_state
from lfd.training.config import TrainConfig
from lfd.training.feed import Feed, Request, loader_faults
from lfd.training.learner import Learner
from lfd.training.machine import find_device
from lfd.training.metrics import Averages, MetricsLog
from lfd.training.ranks import Ranks
from lfd.training.validation import validate

LOG_STEPS = 50
VALIDATIONS = 10
CHECKPOINT_SECONDS = 30
BAR = "{l_bar}{bar}| {remaining}{postfix}"


class Trainer:
    def __init__(
        self,
        agent: Agent,
        config: TrainConfig,
        train: Transitions,
        held_out: Transitions,
        ranks: Ranks,
    ) -> None:
        self.agent, self.config, self.held_out, self.ranks = agent, config, held_out, ranks
        self.device = find_device(config.device)
        self.learner = Learner(agent, config, self.device, ranks)
        self.feed = Feed(train, config, self._plan, ranks.slice(config.batch_size))
        self.averages = Averages()
        self.step, self.validations = 0, 0
        self.seconds = 0.0
        """Spent so far, over all the sittings of this run."""
        self.latest: dict[str, Any] = {}
        """The last held-out figures."""
        self.best: dict[str, Any] = {}
        """Under `--keep best`: the lowest held-out loss, and its weights."""
        self.logged: dict[str, Any] = {}
        """How much of `metrics.jsonl` belongs to this state."""
        self._saved_at = -math.inf

    def progress(self, ahead: int = 0) -> float:
        if self.config.steps is not None:
            return min(1.0, (self.step + ahead) / self.config.steps)
        return min(1.0, self.seconds / (60 * (self.config.minutes or 1)))

    def run(self, folder: Path, started: float) -> None:
        """Train into `folder`. The clock has been running since `started`."""
        origin, stop = started - self.seconds, False
        with (
            loader_faults(),
            closing(MetricsLog(folder, self.config.tensorboard)) as log,
            closing(self.feed.batches(self.device)) as batches,
            progress_bar(total=100, desc="train", bar_format=BAR) as bar,
            _deferred_interrupt() as interrupted,
        ):
            self.ranks.by_writer(lambda: log.open(self.step, self.logged))
            self.ranks.by_writer(lambda: self._save(folder, log))
            while self.progress() < 1 and not stop:
                stop = self._update(*next(batches), origin, interrupted)
                last = stop or self.progress() == 1
                if last or self.step % LOG_STEPS == 0:
                    figures = self.ranks.mean(self.averages.take())
                    self.ranks.by_writer(partial(self._record, folder, log, figures, last))
                    bar.set_postfix(step=self.step, loss=figures["loss"], refresh=False)
                    bar.update(100 * self.progress() - bar.n)
        if stop:
            raise KeyboardInterrupt(f"{folder}: saved at step {self.step}; go on with --resume")

    def _plan(self, ahead: int) -> tuple[float, Needs]:
        return self.progress(ahead), self.agent.needs(self.progress(ahead))

    def _update(
        self, request: Request, batch: Batch, origin: float, interrupted: threading.Event
    ) -> bool:
        """Make a step, and say whether to stop."""
        weights = request.weights[self.feed.share]
        output = self.learner.update(batch, weights, self.step + 1, request.progress)
        self.averages.add(output, batch)
        errors = (output.per_sample if output.priorities is None else output.priorities).detach()
        seconds, stop = time.monotonic() - origin, interrupted.is_set()
        if self.ranks.size > 1:  # all must agree on the clock, on stopping, and on priorities
            mine = torch.cat([torch.tensor([seconds, stop]), errors.cpu()])
            shared = self.ranks.joined(mine)
            seconds, stop, errors = shared[0, 0].item(), bool(shared[:, 1].any()), shared[:, 2:]
        self.step, self.seconds = self.step + 1, seconds
        self.agent.after_update(self.step, self.progress())
        self.feed.done(errors.flatten())
        return stop

    def _record(self, folder: Path, log: MetricsLog, figures: dict[str, float], last: bool) -> None:
        """Log; and validate and save when they are due."""
        if not math.isfinite(figures["loss"]):
            raise self._diverged(folder)
        progress = self.progress()
        figures["gradient_norm"] = self.learner.gradient_norm()
        figures["learning_rate"] = self.learner.learning_rate(progress)
        log.write(self.step, self.seconds, "train", figures)
        due = int(progress * VALIDATIONS) > self.validations and self.step % LOG_STEPS == 0
        if len(self.held_out) and (due or progress == 1):
            self.validations = int(progress * VALIDATIONS)
            self._validate(log)
        if last or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._save(folder, log)

    def _validate(self, log: MetricsLog) -> None:
        # At most a few percent of the time that training takes.
        samples = min(4096, max(256, self.step * self.config.batch_size // (16 * self.validations)))
        self.latest = validate(self.agent, self.held_out, self.progress(), samples, self.device)
        log.write(self.step, self.seconds, "validation", self.latest)
        if self.config.keep == "best" and self.latest["loss"] < self.best.get("loss", math.inf):
            weights = {name: tensor.clone() for name, tensor in self.agent.state_dict().items()}
            self.best = {"loss": self.latest["loss"], "weights": weights}

    def _diverged(self, folder: Path) -> LfdError:
        return LfdError(
            f"{folder}: the loss or the weights became NaN or infinite by step {self.step}; the "
            "last good checkpoint is kept; train again with a lower --learning-rate"
        )

    def _save(self, folder: Path, log: MetricsLog) -> None:
        weights = self.agent.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise self._diverged(folder)
        self.logged = log.extent()
        save_state(folder / CHECKPOINT, self.state_dict())
        save_state(folder / MODEL, self.best.get("weights", weights))
        self._saved_at = time.monotonic()

    _COUNTERS = ("step", "seconds", "validations", "logged", "latest", "best")

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in self._COUNTERS}
        return {**counters, **self.learner.state_dict(), "feed": self.feed.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._COUNTERS:
            setattr(self, name, state[name])
        self.validations = min(self.validations, int(self.progress() * VALIDATIONS))  # budgets grow
        self.learner.load_state_dict(state)
        self.feed.load_state_dict(state["feed"])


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
