"""Save what plays, and what `--resume` needs."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lfd.common.files import remove
from lfd.runs.run import CHECKPOINT, METRICS, MODEL, SNAPSHOTS, TAPE, write_config
from lfd.runs.tensors import save_state
from lfd.training.callbacks.base import Periodic, Row, Stateful
from lfd.training.loop import Trainer

CHECKPOINT_SECONDS = 30

Describe = Callable[[Trainer], dict[str, Any]]
"""Gives the run's config as it stands."""


class Checkpoints(Stateful):
    """Comes last, so that a checkpoint holds all that the others did in its step."""

    saved = ("best",)

    def __init__(self, folder: Path, describe: Describe) -> None:
        self.folder, self.describe = folder, describe
        self.best: dict[str, Any] = {}
        """What `--keep` has chosen: its `weights`, their `step`, and their `loss` or `score`."""
        self._saved_at = 0.0

    def on_start(self, trainer: Trainer) -> None:
        self._save(trainer)

    def on_step(self, trainer: Trainer) -> None:
        due = trainer.at_interval and trainer.seconds - self._saved_at > CHECKPOINT_SECONDS
        if due or trainer.finished or trainer.interrupted:
            self._save(trainer)

    def on_metrics(self, trainer: Trainer, row: Row) -> None:
        match trainer.config.keep, row:
            case "best", {"split": "validation", "loss": float(loss)}:
                if loss < self.best.get("loss", math.inf):
                    self._keep(trainer, loss=loss)
            case "score", {"split": "play", "score": float(score)}:
                if score >= self.best.get("score", -math.inf):
                    self._keep(trainer, score=score)

    def _keep(self, trainer: Trainer, **figure: float) -> None:
        weights = {name: tensor.clone() for name, tensor in trainer.agent.state_dict().items()}
        self.best = {**figure, "step": trainer.step, "weights": weights}

    def _save(self, trainer: Trainer) -> None:
        trainer.check_weights()
        trainer.ranks.by_writer(lambda: self._write(trainer))
        self._saved_at = trainer.seconds

    def _write(self, trainer: Trainer) -> None:
        # Older checkpoints hold the best weights without their step.
        kept = {"kept_step": self.best["step"]} if "step" in self.best else {}
        # First, so that no frame goes uncounted.
        write_config(self.folder, self.describe(trainer) | kept)
        save_state(self.folder / CHECKPOINT, trainer.state_dict())
        if trainer.step:  # untrained weights must never pass for a run
            save_state(self.folder / MODEL, self.best.get("weights") or trainer.agent.state_dict())


class Snapshots(Periodic):
    """Keeps the weights along the way, each as a run of its own: RUN/snapshots/step-N."""

    def __init__(self, folder: Path, describe: Describe, times: int) -> None:
        super().__init__(times)
        self.folder, self.describe = folder, describe

    def on_start(self, trainer: Trainer) -> None:
        super().on_start(trainer)
        for snapshot in (self.folder / SNAPSHOTS).glob("step-*") if trainer.ranks.writes else ():
            step = snapshot.name.removeprefix("step-")
            if step.isdecimal() and int(step) > trainer.step:  # of steps that a kill undid
                remove(snapshot)

    def act(self, trainer: Trainer) -> None:
        snapshot = self.folder / SNAPSHOTS / f"step-{trainer.step}"
        save_state(snapshot / MODEL, trainer.agent.state_dict())
        for name in (TAPE, METRICS):
            shutil.copyfile(self.folder / name, snapshot / name)
        write_config(
            snapshot, self.describe(trainer) | {"finished": True, "snapshot": trainer.step}
        )
