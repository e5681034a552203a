"""Differences between players that played the same starts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lfd.results.statistics import RESAMPLES, resampled_means

Results = Sequence[Mapping[str, Any]]
"""Of one player in one game: a result for each run."""


def paired(theirs: Results, baseline: Results) -> dict[str, Any] | None:
    """Theirs less the baseline's, on the starts that both played; None if there are none.

    The interval resamples demonstrations, the starts within them, and each side's runs. The
    probability of improvement is that of Agarwal et al. 2021, taken within a start: how often a
    run of theirs beats one of the baseline's, with ties as halves.
    """
    first, second = _by_start(theirs), _by_start(baseline)
    if (shared := first.index.intersection(second.index, sort=False)).empty:
        return None
    a, b = (side.loc[shared].dropna(axis=1, how="all").to_numpy() for side in (first, second))
    differences = np.nanmean(a, axis=1) - np.nanmean(b, axis=1)
    demonstrations = [start[1] for start in shared]
    random = np.random.default_rng(0)
    draws = resampled_means(differences.tolist(), demonstrations, random)
    draws += _run_noise(a, random) - _run_noise(b, random)
    wins = (np.sign(a[:, :, None] - b[:, None, :]) + 1) / 2
    return {
        "mean": float(differences.mean()),
        "ci95": np.percentile(draws, [2.5, 97.5]).tolist(),
        "probability_of_improvement": float(np.nanmean(wins, axis=(1, 2)).mean()),
        "starts": len(shared),
        "demonstrations": len(set(demonstrations) - {-1}),
    }


def _by_start(results: Results) -> pd.DataFrame:
    """Scores [starts, runs]. Runs that held out other demonstrations leave gaps."""
    columns = [
        {_start(place, episode): episode["score"] for place, episode in enumerate(r["episodes"])}
        for r in results
    ]
    return pd.DataFrame(dict(enumerate(columns)), dtype=float)


def _start(place: int, episode: Mapping[str, Any]) -> tuple[int, int, int]:
    """Its seed, its demonstration or -1, and the length of its opening."""
    demonstration = -1 if episode.get("demonstration") is None else episode["demonstration"]
    return episode.get("seed", place), demonstration, episode.get("human_frames", 0)


def _run_noise(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[RESAMPLES]: how far the mean moves when the runs are drawn again. 0 for a lone run."""
    leads = np.nanmean(scores - np.nanmean(scores, axis=1, keepdims=True), axis=0)
    return random.choice(leads - leads.mean(), (RESAMPLES, len(leads))).mean(1)
