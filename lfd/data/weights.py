"""What `--sampler weighted` weighs by."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError
from lfd.data.transitions import Transitions
from lfd.formats.columns import WeightTable

BALANCE = 0.03
"""Added to an action's frequency, so that the rarest do not swamp the rest."""
FAILURE = 0.2
"""The weight of a step after which a life or points are lost before any are won."""


def sample_weights(transitions: Transitions, by: Sequence[str]) -> np.ndarray:
    """The product of the named weights, for each sample."""
    weights = np.ones(len(transitions))
    for name in by:
        if name == "actions":
            labels = transitions.column("label")
            weights /= (np.bincount(labels) / len(labels) + BALANCE)[labels]
        elif name == "score":
            weights *= _positive(transitions.column("score"))
        elif name == "return":
            weights *= _positive(transitions.column("return"))
        elif name == "success":
            weights *= np.where(transitions.column("success"), 1, FAILURE)
        elif name == "early":
            steps = transitions.column("step")
            weights /= steps + steps.mean() / 4 + 1
        elif name == "recency":
            weights *= transitions.column("episode") + 1
        else:
            weights *= _users_column(transitions, name)
    return weights


def _positive(values: np.ndarray) -> np.ndarray:
    """Positive values as they are; others shifted until the lowest is 1% of their range."""
    if values.min() > 0:
        return values
    return values - values.min() + (np.ptp(values) / 100 or 1)


def _users_column(transitions: Transitions, name: str) -> np.ndarray:
    """`FILE:COLUMN` of a table keyed by `episode`, or by `episode` and `step`."""
    file, _, column = (name, "", "weight") if Path(name).is_file() else name.rpartition(":")
    if not Path(file).is_file():
        raise LfdError(
            f"--weigh-by is {name!r}; use actions, score, return, success, early, recency, or "
            "FILE:COLUMN of a CSV or Parquet table that exists"
        )
    table = WeightTable(Path(file), column, transitions._table.dataset.episodes["steps"].to_numpy())
    return table.weights(transitions.column("episode"), transitions.column("step"))
