"""Average figures without stalling the device, and write them down."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfd.agents.base import LossOutput
from lfd.batch import Batch
from lfd.errors import import_extra
from lfd.files import atomic, file_checksum
from lfd.runs.run import METRICS, TENSORBOARD, checked_metrics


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


class MetricsLog:
    """`metrics.jsonl`, and TensorBoard if asked."""

    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self.folder, self.path, self.tensorboard = folder, folder / METRICS, tensorboard
        self.board: Any = None

    def open(self, step: int, extent: dict[str, Any]) -> None:
        """Go on from a checkpoint's `extent`, dropping what was logged after it."""
        kept = checked_metrics(self.path, extent) if extent else b""
        with atomic(self.path) as temporary:
            temporary.write_bytes(kept)
        if self.tensorboard:
            writers = import_extra("torch.utils.tensorboard", "tensorboard")
            self.board = writers.SummaryWriter(str(self.folder / TENSORBOARD), purge_step=step + 1)

    def extent(self) -> dict[str, Any]:
        return {"bytes": self.path.stat().st_size, "sha256": file_checksum(self.path)}

    def write(self, step: int, seconds: float, split: str, figures: dict[str, Any]) -> None:
        scalars = {name: value for name, value in figures.items() if isinstance(value, float)}
        undefined = {name: None for name, value in scalars.items() if not math.isfinite(value)}
        line = {"step": step, "seconds": round(seconds, 2), "split": split} | figures | undefined
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        if self.board:
            for name, value in scalars.items():
                self.board.add_scalar(f"{split}/{name}", value, step)

    def close(self) -> None:
        if self.board:
            self.board.close()
