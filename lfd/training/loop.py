"""Take gradient steps until the budget is spent, in a way that can stop and go on exactly."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.batch import Batch, Needs
from lfd.data.transitions import Transitions
from lfd.errors import LfdError
from lfd.parallel import progress_bar
from lfd.runs.run import CHECKPOINT, MODEL
from lfd.runs.tensors import save_state
from lfd.training.augment import shifted
from lfd.training.config import TrainConfig
from lfd.training.feed import Feed, Request
from lfd.training.metrics import Averages, MetricsLog
from lfd.training.validation import validate

LOG_STEPS = 50
VALIDATIONS = 10
CHECKPOINT_SECONDS = 30
WARMUP = 0.05


class Trainer:
    def __init__(
        self, agent: Agent, config: TrainConfig, train: Transitions, held_out: Transitions
    ) -> None:
        self.config, self.held_out = config, held_out
        self.device = config.torch_device()
        self.agent = agent.to(self.device).train()
        groups = [
            {"params": [p for p in parameters if p.requires_grad], "multiple": multiple}
            for parameters, multiple in agent.parameter_groups()
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
        self.feed = Feed(train, config, self._plan)
        self.averages = Averages()
        self.step, self.validations, self.log_size = 0, 0, 0
        self.seconds = 0.0
        """Spent so far, over all the sittings of this run."""
        self.latest: dict[str, Any] = {}
        """The last held-out figures."""
        self.best: dict[str, Any] = {}
        """Under `--keep best`: the lowest held-out loss, and its weights."""

    def progress(self, ahead: int = 0) -> float:
        if self.config.steps is not None:
            return min(1.0, (self.step + ahead) / self.config.steps)
        return min(1.0, self.seconds / (60 * (self.config.minutes or 1)))

    def run(self, folder: Path, started: float) -> None:
        """Train into `folder`. The clock has been running since `started`."""
        origin, saved = started - self.seconds, time.monotonic()
        with (
            closing(MetricsLog(folder, self.step, self.log_size, self.config.tensorboard)) as log,
            closing(self.feed.batches(self.device)) as batches,
            progress_bar(
                total=100, desc="train", bar_format="{l_bar}{bar}| {remaining}{postfix}"
            ) as bar,
            _deferred_interrupt() as interrupted,
        ):
            self._save(folder, log)
            while self.progress() < 1 and not interrupted.is_set():
                self._update(*next(batches), origin)
                if self.step % LOG_STEPS == 0 or self.progress() == 1 or interrupted.is_set():
                    loss = self._log(folder, log)
                    bar.set_postfix(step=self.step, loss=loss, refresh=False)
                    bar.update(100 * self.progress() - bar.n)
                    if time.monotonic() - saved > CHECKPOINT_SECONDS:
                        self._save(folder, log)
                        saved = time.monotonic()
            self.seconds = time.monotonic() - origin
            self._save(folder, log)
        if interrupted.is_set():
            raise KeyboardInterrupt(f"{folder}: saved at step {self.step}; go on with --resume")

    def _plan(self, ahead: int) -> tuple[float, Needs]:
        return self.progress(ahead), self.agent.needs(self.progress(ahead))

    def _update(self, request: Request, batch: Batch, origin: float) -> None:
        # Seeded by the step, so that dropout and augmentation have no state to save.
        seed_generators(self.device, self.config.seed, self.step + 1)
        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate(request.progress) * group["multiple"]
        output = self.agent(shifted(batch, self.config.random_shift), request.progress)
        self.optimizer.zero_grad()
        (output.per_sample * request.weights.to(self.device)).mean().backward()
        self.optimizer.step()
        self.averages.add(output, batch)
        self.step, self.seconds = self.step + 1, time.monotonic() - origin
        self.agent.after_update(self.step, self.progress())
        self.feed.done(output.per_sample if output.priorities is None else output.priorities)

    def _learning_rate(self, progress: float) -> float:
        if self.config.schedule == "constant":
            return self.config.learning_rate
        rise = min(1.0, 0.05 + progress / WARMUP)
        return self.config.learning_rate * rise * (1 + math.cos(math.pi * progress)) / 2

    def _log(self, folder: Path, log: MetricsLog) -> float:
        figures, progress = self.averages.take(), self.progress()
        gradients = [p.grad for p in self.agent.parameters() if p.grad is not None]
        figures["gradient_norm"] = float(torch.nn.utils.get_total_norm(gradients))
        figures["learning_rate"] = float(self._learning_rate(progress))
        if not math.isfinite(figures["loss"]):
            raise self._diverged(folder)
        log.write(self.step, self.seconds, "train", figures)
        if int(progress * VALIDATIONS) > self.validations or progress == 1:
            self.validations = int(progress * VALIDATIONS)
            self._validate(log)
        return figures["loss"]

    def _validate(self, log: MetricsLog) -> None:
        if not len(self.held_out):
            return
        # At most a few percent of the time that training takes.
        samples = min(4096, max(256, self.step * self.config.batch_size // (8 * self.validations)))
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
        weights: dict[str, Tensor] = self.agent.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise self._diverged(folder)
        self.log_size = log.size()
        save_state(folder / CHECKPOINT, self.state_dict())
        save_state(folder / MODEL, self.best.get("weights", weights))

    _COUNTERS = ("step", "seconds", "validations", "log_size", "latest", "best")

    def state_dict(self) -> dict[str, Any]:
        moments = self.optimizer.state_dict()["state"]
        return {
            **{name: getattr(self, name) for name in self._COUNTERS},
            "agent": self.agent.state_dict(),
            "optimizer": {str(place): state for place, state in moments.items()},
            "feed": self.feed.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._COUNTERS:
            setattr(self, name, state[name])
        self.agent.load_state_dict(state["agent"])
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        # The fused optimiser needs each moment laid out in memory as its parameter is.
        moments = {
            int(place): {
                name: torch.empty_like(parameters[int(place)]).copy_(value) if value.ndim else value
                for name, value in saved.items()
            }
            for place, saved in state["optimizer"].items()
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.feed.load_state_dict(state["feed"])


def seed_generators(device: torch.device, *numbers: int) -> None:
    seed = hash(numbers) % 2**63  # the same in every process, for integers
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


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
