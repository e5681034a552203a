"""Means with 95% intervals that cover the luck of seeds, demonstrations and starts together.

Every seed plays every start, and the starts of one demonstration are alike. That is the design of
multi-reader studies, so this follows Hillis 2007: jackknife each source of variance, and use
Student's t. A percentile bootstrap over three seeds would cover the truth only 75% of the time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

SKEW_TERM = (2 * 1.96**2 + 1) / 6
"""From the Cornish-Fisher expansion of the t statistic (Johnson 1978)."""
RESAMPLES = 2000
START = ["demonstration", "start", "human_frames"]
"""The columns that identify a start."""


@dataclass(frozen=True)
class Estimate:
    value: float
    seeds: np.ndarray
    """Each seed's mean."""
    variances: np.ndarray
    """[3, parts]: three ways to split the variance of `value` into parts. NaN for one sample."""
    freedom: np.ndarray
    """[3, parts]: each part's degrees of freedom."""
    third_moment: float

    @property
    def ci95(self) -> list[float] | None:
        """The widest of the three Welch intervals, extended on the side of the long tail."""
        total = self.variances.sum(1)
        if np.isnan(total).any():
            return None
        shares = self.variances / np.maximum(total[:, None], 1e-300)
        freedom = 1 / np.maximum((shares**2 / self.freedom).sum(1), 1e-9)
        half = float((stdtrit(freedom, 0.975) * total**0.5).max())
        tail = SKEW_TERM * self.third_moment / float(total.max()) if half else 0.0
        return [self.value - half + min(tail, 0), self.value + half + max(tail, 0)]

    def scaled(self, zero: float, one: float) -> "Estimate":
        unit = one - zero
        value, seeds = (self.value - zero) / unit, (self.seeds - zero) / unit
        variances, third_moment = self.variances / unit**2, self.third_moment / unit**3
        return Estimate(value, seeds, variances, self.freedom, third_moment)


def estimate(games: pd.DataFrame) -> Estimate:
    """The mean score of one player in one game."""
    scores = _by_start(games)
    return mean(_filled(scores), scores.index.get_level_values(0))


def paired(games: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, Any] | None:
    """One player less another, on the starts that both played; None if there are none."""
    if not (wins := improvement(games, baseline)):
        return None
    ours, theirs, groups = _shared_starts(games, baseline)
    # Two players of the same runs share the luck of each seed.
    same_runs = set(games["source"]) == set(baseline["source"]) and ours.shape == theirs.shape
    difference = mean(ours - theirs, groups) if same_runs else mean(ours, groups, theirs)
    return {
        "mean": difference.value,
        "ci95": difference.ci95,
        "probability_of_improvement": round(wins.value, 12),
        "starts": len(groups),
        "demonstrations": len(set(groups) - {-1}),
    }


def improvement(games: pd.DataFrame, baseline: pd.DataFrame) -> Estimate | None:
    """How often a seed beats one of the baseline's from the same start (Agarwal et al. 2021)."""
    if games[START].merge(baseline[START]).empty:
        return None
    ours, theirs, groups = _shared_starts(games, baseline)
    wins = (np.sign(ours[:, :, None] - theirs[:, None, :]) + 1) / 2
    # The second side has a mean of 0, and adds only the luck of the baseline's seeds.
    return mean(wins.mean(2), groups, wins.mean((1, 2))[:, None] - wins.mean(1))


def _shared_starts(*sides: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides' scores [starts, seeds], and the starts' demonstrations."""
    ours, theirs = _by_start(sides[0]).align(_by_start(sides[1]), "inner", axis=0)
    return _filled(ours), _filled(theirs), ours.index.get_level_values(0)


def _by_start(games: pd.DataFrame) -> pd.DataFrame:
    """Scores [starts, seeds]."""
    return games.groupby([*START, "seed"])["score"].mean().unstack()


def _filled(scores: pd.DataFrame) -> np.ndarray:
    """Where a seed did not play a start: that start's mean, plus the seed's lead elsewhere."""
    values = scores.dropna(axis=1, how="all").to_numpy()
    by_start = np.nanmean(values, axis=1, keepdims=True)
    return np.where(np.isnan(values), by_start + np.nanmean(values - by_start, axis=0), values)


def mean(
    scores: np.ndarray, demonstrations: np.ndarray, baseline: np.ndarray | None = None
) -> Estimate:
    """The mean score, or its difference from a baseline that has seeds of its own.

    Shapes: scores and baseline [starts, seeds]; demonstrations [starts], equal if there are none.
    """
    sides = [scores] if baseline is None else [scores, -baseline]
    by_start = np.sum([side.mean(1) for side in sides], axis=0)
    starts, groups = np.arange(len(by_start)), np.unique(demonstrations, return_inverse=True)[1]
    groups = groups if groups.any() else starts
    of_groups, seeds = _jackknife(by_start, groups), np.array([side.shape[1] for side in sides])
    of_seeds = np.array([_jackknife(side.mean(0), np.arange(side.shape[1])) for side in sides])
    # Noise that belongs to one seed in one group shows in both variances, and must count once.
    noise = [_jackknife(side - side.mean(1, keepdims=True), groups).sum() for side in sides]
    shared = noise / np.maximum(seeds * (seeds - 1), 1)
    parts = [
        [of_groups, *(of_seeds - shared)],
        [of_groups - shared.sum(), *of_seeds],
        [_jackknife(by_start, starts), *0 * seeds],  # a floor, if a few groups agree by chance
    ]
    variances = np.maximum(parts, 0 if min(side.size for side in sides) > 1 else np.nan)
    freedom = np.maximum([[x.max(), *(seeds - 1)] for x in (groups, groups, starts)], 1)
    value = float(by_start.mean())
    third_moment = float(((by_start - value) ** 3).mean() / len(starts) ** 2)
    return Estimate(value, scores.mean(0), variances, freedom, third_moment)


def mean_over_games(games: Sequence[Estimate], weights: np.ndarray | None = None) -> Estimate:
    """By default the games weigh alike."""
    shares = np.full(len(games), 1 / len(games)) if weights is None else weights / weights.sum()
    pairs = list(zip(shares.tolist(), games, strict=True))
    return Estimate(
        sum(share * game.value for share, game in pairs),
        np.concatenate([game.seeds for game in games]),
        np.hstack([share**2 * game.variances for share, game in pairs]),
        np.hstack([game.freedom for game in games]),
        sum(share**3 * game.third_moment for share, game in pairs),
    )


def interquartile_mean(games: Sequence[Estimate]) -> Estimate:
    """Of all games' seeds (Agarwal et al. 2021). A stratified bootstrap gives its variance."""
    from scipy.stats import trim_mean  # slow to import, and `evaluate` does without

    random, draws = np.random.default_rng(0), []
    for game in games:
        count = len(game.seeds)
        spread = (game.seeds - game.value) * (count / max(count - 1, 1)) ** 0.5
        # The luck of the starts is the same for all of a game's seeds.
        of_starts = np.maximum(game.variances.sum(1).max() - spread.var() / count, 0)
        shift = of_starts**0.5 * random.normal(size=(RESAMPLES, 1))
        draws.append(game.value + shift + random.choice(spread, (RESAMPLES, count)))
    # The degrees of freedom are those of the games that the trimming keeps.
    seeds = np.concatenate([game.seeds for game in games])
    low, high = np.sort(seeds)[[len(seeds) // 4, -1 - len(seeds) // 4]]
    kept = np.array([((low <= game.seeds) & (game.seeds <= high)).sum() for game in games])
    middle, variance = mean_over_games(games, kept), trim_mean(np.hstack(draws), 0.25, axis=1).var()
    ratio = variance / max(middle.variances.sum(1).max(), 1e-300)
    return replace(middle, value=float(trim_mean(seeds, 0.25)), variances=ratio * middle.variances)


def _jackknife(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The variance of `values.mean(0)`, from leaving out one group of rows at a time."""
    sizes = np.bincount(groups)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, groups, values)
    without = (values.sum(0) - sums).T / np.maximum(len(values) - sizes, 1)
    return (len(sizes) - 1) * without.var(-1)
