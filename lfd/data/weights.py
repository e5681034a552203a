"""What `--sampler weighted` weighs by."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lfd.data.transitions import Transitions
from lfd.errors import LfdError, reading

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
    with reading(file, f"give it one row for each episode or step, and columns episode, {column}"):
        if file.endswith(".parquet"):
            table = pd.read_parquet(file)
        else:
            table = pd.read_csv(file, sep=None, engine="python", encoding="utf-8-sig")
        samples = pd.DataFrame({"episode": transitions.column("episode")})
        if "step" in table:
            samples["step"] = transitions.column("step")
        joined = samples.merge(table, how="left", on=list(samples), validate="many_to_one")
        weights = joined[column].to_numpy(np.float64)
    if not (good := np.isfinite(weights) & (weights >= 0)).all():
        place = ", ".join(f"{key} {value}" for key, value in samples.iloc[good.argmin()].items())
        raise LfdError(f"{file}: {column} of {place} is {weights[good.argmin()]}; use 0 or more")
    return weights
