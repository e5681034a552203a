"""A run under its name in the report, with its dataset if that can still be found."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lfd.errors import LfdError
from lfd.runs.run import Run
from lfd.store.dataset import Dataset


@dataclass(frozen=True)
class Studied:
    name: str
    run: Run
    dataset: Dataset | None
    metrics: list[dict[str, Any]]

    @classmethod
    def of(cls, name: str, run: Run, datasets: Sequence[Dataset]) -> "Studied":
        """A dataset that has moved is known by its fingerprint among `datasets`."""
        trained_on = run.config["dataset"]
        with suppress(LfdError):
            datasets = [*datasets, Dataset(trained_on["path"])]
        same = (data for data in datasets if data.fingerprint == trained_on["fingerprint"])
        return cls(name, run, next(same, None), run.metrics())

    def curves(self) -> pd.DataFrame:
        """Columns: figure, line (`training` or `held out`), step, value."""
        rows = [
            (name, "training" if line["split"] == "train" else "held out", line["step"], value)
            for line in self.metrics
            for name, value in line.items()
            if isinstance(value, float) and name != "seconds"
        ]
        return pd.DataFrame(rows, columns=["figure", "line", "step", "value"])
