"""Scores over several runs and games, with stratified intervals (Agarwal et al. 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import trim_mean

from lfd.results.statistics import RESAMPLES, resampled_means


@dataclass(frozen=True)
class Stratum:
    """One game's scores."""

    means: np.ndarray
    """[runs]."""
    resampled: np.ndarray
    """[RESAMPLES, runs]."""


def stratum(
    evaluations: Sequence[Mapping[str, Any]],
    scale: tuple[float, float],
    random: np.random.Generator,
) -> Stratum:
    """Resample the runs, or a lone run's episodes. `scale` holds the scores for 0 and 1."""
    zero, one = scale
    means = (np.array([evaluation["mean"] for evaluation in evaluations]) - zero) / (one - zero)
    if len(means) > 1:
        return Stratum(means, random.choice(means, (RESAMPLES, len(means))))
    episodes = evaluations[0]["episodes"]
    groups = [episode.get("demonstration") for episode in episodes]
    resampled = resampled_means([episode["score"] for episode in episodes], groups, random)
    return Stratum(means, (resampled[:, None] - zero) / (one - zero))


def aggregate(games: Sequence[Stratum]) -> dict[str, Any]:
    """The mean, in which games weigh alike, and the interquartile mean of all runs."""
    point = _statistics([game.means for game in games])
    draws = _statistics([game.resampled for game in games])
    return {
        name: {"value": float(value), "ci95": np.percentile(draws[name], [2.5, 97.5]).tolist()}
        for name, value in point.items()
    }


def _statistics(games: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {
        "mean": np.mean([runs.mean(-1) for runs in games], axis=0),
        "iqm": trim_mean(np.concatenate(games, axis=-1), 0.25, axis=-1),
    }
