"""The mean of a metric that is measured along recordings, with its interval."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from lfd.common.errors import LfdError

BATCHES = 20


class Interval(NamedTuple):
    """It prints to the digits that its width warrants."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        width = self.high - self.low
        digits = min(max(1 - math.floor(math.log10(width)), 0), 6) if width > 0 else 2
        return "{:,.{n}f} ({:,.{n}f} to {:,.{n}f})".format(*self, n=digits)


class Intervals(dict[str, Interval]):
    def __str__(self) -> str:
        return "\n".join(f"{name:{max(map(len, self))}}  {each}" for name, each in self.items())


def serial_mean(values: ArrayLike) -> Interval:
    """The mean of values [N] in the order of play, and its 95% interval.

    Neighbours are alike, so this is Student's interval over the means of 20 consecutive batches
    (the method of batch means). Up to 20 values count as independent.
    """
    numbers = np.asarray(values).astype(float)
    if numbers.ndim != 1 or len(numbers) < 2 or not np.isfinite(numbers).all():
        raise LfdError(
            f"values has the shape {list(numbers.shape)}, and {(~np.isfinite(numbers)).sum()} "
            "that are not finite; an interval needs a row of two or more finite numbers"
        )
    means = [some.mean() for some in np.array_split(numbers, min(BATCHES, len(numbers)))]
    margin = stdtrit(len(means) - 1, 0.975) * np.std(means, ddof=1) / math.sqrt(len(means))
    return Interval(*(float(numbers.mean() + side * margin) for side in (0, -1, 1)))


def serial_means(values: Mapping[str, ArrayLike], *pairs: tuple[str, str]) -> Intervals:
    """A dict of each `serial_mean`, which prints as a table. A pair of names adds `A less B`."""
    rows = {name: np.asarray(row).astype(float) for name, row in values.items()}
    for a, b in pairs:
        if not {a, b} <= rows.keys() or rows[a].shape != rows[b].shape:
            raise LfdError(f"cannot pair {a} with {b}; name two of {[*rows]} that are equally long")
        rows[f"{a} less {b}"] = rows[a] - rows[b]
    return Intervals({name: serial_mean(row) for name, row in rows.items()})
