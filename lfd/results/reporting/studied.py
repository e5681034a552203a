"""A run under its name in the report, with its dataset if that can still be found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lfd.results.scored import training_dataset
from lfd.runs.run import Run
from lfd.store.dataset import Dataset

LINES = {"train": "training", "validation": "held out"}


@dataclass(frozen=True)
class Studied:
    name: str
    run: Run
    dataset: Dataset | None
    metrics: list[dict[str, Any]]

    @classmethod
    def of(cls, name: str, run: Run, datasets: Sequence[Dataset]) -> "Studied":
        return cls(name, run, training_dataset(run, datasets), run.metrics())

    @property
    def held_out(self) -> dict[str, Any]:
        """Each held-out figure, as of the weights that play."""
        kept = self.run.config.get("kept_step", math.inf)
        rows = (row for row in self.metrics if row["split"] == "validation" and row["step"] <= kept)
        return {name: value for row in rows for name, value in row.items()}

    @property
    def majority_baseline(self) -> float | None:
        """The held-out accuracy of always guessing the commonest label."""
        counts = self.held_out.get("label_counts")
        return max(counts) / sum(counts) if counts else None

    def curves(self) -> pd.DataFrame:
        """Columns: figure, line (`training` or `held out`), step, value."""
        rows = [
            (name, LINES[line["split"]], line["step"], value)
            for line in self.metrics
            for name, value in line.items()
            if line["split"] in LINES and isinstance(value, float) and name != "seconds"
        ]
        return pd.DataFrame(rows, columns=["figure", "line", "step", "value"])
