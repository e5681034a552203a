"""Average the loss's figures without stalling the device, and write rows down."""

import io
import json
import math
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfd.agents.base import LossOutput
from lfd.batch import Batch
from lfd.common.files import atomic, file_checksum
from lfd.parallel import progress_bar
from lfd.runs.run import checked_metrics
from lfd.training.callbacks.base import Callback, Row, Stateful
from lfd.training.loop import Diverged, Trainer

BAR = "{l_bar}{bar}| {remaining}{postfix}"


class Averages:
    """Means of what a loss reports, over several batches."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor | float] = defaultdict(float)
        self.counts: dict[str, int] = defaultdict(int)

    def add(self, output: LossOutput, batch: Batch) -> None:
        figures = {"loss": output.per_sample, **output.metrics}
        if output.predictions is not None:
            figures["accuracy"] = output.predictions == batch.labels
        for name, values in figures.items():
            self.sums[name] += values.detach().sum(dtype=torch.float32)
            self.counts[name] += values.numel()

    def take(self) -> dict[str, float]:
        """The means so far; then start again."""
        means = {
            name: float(total) / max(1, self.counts[name]) for name, total in self.sums.items()
        }
        self.sums.clear()
        self.counts.clear()
        return means


class TrainingFigures(Callback):
    """Makes the rows of the split `train`, and draws the progress bar."""

    def __init__(self) -> None:
        self.averages = Averages()
        self.bar: Any = None

    def on_start(self, trainer: Trainer) -> None:
        screen = sys.stderr if trainer.ranks.writes else io.StringIO()  # one bar for all ranks
        self.bar = progress_bar(total=100, desc="train", bar_format=BAR, file=screen)

    def on_step(self, trainer: Trainer) -> None:
        self.averages.add(trainer.output, trainer.batch)
        if not (trainer.at_interval or trainer.interrupted):
            return
        figures = trainer.ranks.mean(self.averages.take())
        if not math.isfinite(figures["loss"]):
            raise Diverged(f"the loss became NaN or infinite by step {trainer.step}")
        figures["gradient_norm"] = trainer.learner.gradient_norm()
        figures["learning_rate"] = trainer.learner.learning_rate(trainer.progress)
        figures |= trainer.source.take_figures()
        trainer.ranks.by_writer(partial(trainer.log, "train", figures))
        self.bar.set_postfix(step=trainer.step, loss=figures["loss"], refresh=False)
        self.bar.update(100 * trainer.progress - self.bar.n)

    def on_end(self, trainer: Trainer) -> None:
        self.bar.close()


class MetricsFile(Stateful):
    """`metrics.jsonl`. A resumed run drops what was logged after its checkpoint."""

    saved = ("logged",)

    def __init__(self, path: Path) -> None:
        self.path = path
        self._extent: dict[str, Any] = {}

    @property
    def logged(self) -> dict[str, Any]:
        """How much of the file belongs to the present state."""
        return {"bytes": self.path.stat().st_size, "sha256": file_checksum(self.path)}

    @logged.setter
    def logged(self, extent: dict[str, Any]) -> None:
        self._extent = extent

    def on_start(self, trainer: Trainer) -> None:
        trainer.ranks.by_writer(self._open)

    def on_metrics(self, trainer: Trainer, row: Row) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(row, default=float) + "\n")

    def _open(self) -> None:
        kept = checked_metrics(self.path, self._extent) if self._extent else b""
        with atomic(self.path) as temporary:
            temporary.write_bytes(kept)
