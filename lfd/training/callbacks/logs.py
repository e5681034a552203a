"""Average the loss's metrics without stalling the device, and write the rows down."""

import io
import json
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfd.agents.base import LossOutput
from lfd.batch import Batch
from lfd.common.errors import import_extra
from lfd.common.files import atomic, file_checksum
from lfd.parallel import progress_bar
from lfd.runs.run import checked_metrics
from lfd.training.trainer import Callback, Diverged, Row, Trainer

BAR = "{l_bar}{bar}| {remaining}{postfix}"


class Averages:
    """Means of what a loss reports, over several batches."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor | float] = defaultdict(float)
        self.counts: dict[str, int] = defaultdict(int)

    def add(self, output: LossOutput, batch: Batch) -> None:
        metrics = {"loss": output.per_sample, **output.metrics}
        if output.predictions is not None:
            metrics["accuracy"] = output.predictions == batch.labels
        for name, values in metrics.items():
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


class TrainingMetrics(Callback):
    """Makes the rows of the split `train`, and draws the progress bar."""

    def __init__(self) -> None:
        self.averages = Averages()
        self.bar: Any = None

    def on_start(self, trainer: Trainer) -> None:
        screen = sys.stderr if trainer.ranks.writes else io.StringIO()  # one bar for all ranks
        self.bar = progress_bar(total=100, desc="train", bar_format=BAR, file=screen)

    def on_step(self, trainer: Trainer) -> None:
        logs = trainer.at_interval or trainer.interrupted
        # Averaging takes longer than a CUDA graph's step, so under a graph it skips most steps.
        if logs or not trainer.learner.graph or trainer.step % 10 == 0:
            self.averages.add(trainer.output, trainer.batch)
        if not logs:
            return
        metrics = trainer.ranks.mean(self.averages.take())
        if not math.isfinite(metrics["loss"]):
            raise Diverged(f"the loss became NaN or infinite by step {trainer.step}")
        metrics["gradient_norm"] = trainer.learner.gradient_norm()
        metrics["learning_rate"] = trainer.learner.learning_rate
        metrics |= trainer.loop.take_metrics()
        trainer.ranks.by_writer(partial(trainer.log, "train", metrics))
        self.bar.set_postfix(step=trainer.step, loss=metrics["loss"], refresh=False)
        self.bar.update(100 * trainer.progress - self.bar.n)

    def on_end(self, trainer: Trainer) -> None:
        self.bar.close()


class RowFunction(Callback):
    """A plain function, called with each row."""

    def __init__(self, function: Callable[[Row], object]) -> None:
        self.function = function

    def on_metrics(self, trainer: Trainer, row: Row) -> None:
        self.function(dict(row))


class MetricsFile(Callback):
    """`metrics.jsonl`. A resumed run drops what was logged after its checkpoint."""

    _saved = ("logged",)

    def __init__(self, path: Path) -> None:
        self.path = path
        self._extent: dict[str, Any] = {}

    @property
    def logged(self) -> dict[str, Any]:
        """The file's size and checksum, which a checkpoint stores."""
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


class TensorBoard(Callback):
    """Writes in the loop's own thread: that of `SummaryWriter` prints its errors as tracebacks."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self.protocol = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        self.records = import_extra("tensorboard.summary.writer.record_writer", "tensorboard")

    def on_start(self, trainer: Trainer) -> None:
        trainer.ranks.by_writer(lambda: self._open(trainer.step))

    def on_metrics(self, trainer: Trainer, row: Row) -> None:
        scalars = [
            {"tag": f"{row['split']}/{name}", "simple_value": value}
            for name, value in row.items()
            if isinstance(value, float | int) and name not in ("step", "seconds")
        ]
        self._write(step=row["step"], summary={"value": scalars})

    def _open(self, step: int) -> None:
        self.path.parent.mkdir(exist_ok=True)
        self._write(file_version="brain.Event:2")
        self._write(step=step + 1, session_log={"status": "START"})  # hides what a kill left

    def _write(self, **fields: Any) -> None:
        event = self.protocol.Event(wall_time=time.time(), **fields)
        with self.path.open("ab") as file:
            self.records.RecordWriter(file).write(event.SerializeToString())
