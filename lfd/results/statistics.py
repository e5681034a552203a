"""Intervals for scores."""

from collections.abc import Hashable, Sequence

import numpy as np

RESAMPLES = 4000


def mean_interval(
    scores: Sequence[float], groups: Sequence[Hashable] | None = None
) -> tuple[float, float]:
    """A 95% percentile bootstrap interval of the mean."""
    low, high = np.percentile(
        resampled_means(scores, groups, np.random.default_rng(0)), [2.5, 97.5]
    )
    return float(low), float(high)


def resampled_means(
    scores: Sequence[float], groups: Sequence[Hashable] | None, random: np.random.Generator
) -> np.ndarray:
    """[RESAMPLES].

    Scores of one group, such as starts from one demonstration, are not independent: groups are
    resampled first, and then the scores within each.
    """
    members: dict[Hashable, list[float]] = {}
    for score, group in zip(scores, groups or [None] * len(scores), strict=True):
        members.setdefault(group, []).append(score)
    picks = random.multinomial(len(members), [1 / len(members)] * len(members), size=RESAMPLES)
    sums, counts = np.zeros(RESAMPLES), np.zeros(RESAMPLES)
    for times, values in zip(picks.T, members.values(), strict=True):
        distinct, shares = np.unique(values, return_counts=True)
        sums += random.multinomial(times * len(values), shares / len(values)) @ distinct
        counts += times * len(values)
    return sums / counts
