"""Each row's numbers, as TensorBoard's scalars SPLIT/NAME."""

import os
import time
from pathlib import Path
from typing import Any

from lfd.common.errors import import_extra
from lfd.training.callbacks.base import Callback, Row
from lfd.training.loop import Trainer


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
