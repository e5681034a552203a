"""A report's figures across games and seeds, after Agarwal et al. 2021."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lfd.results import plots
from lfd.results.layout import figures
from lfd.results.scales import SCALES
from lfd.results.scores import Result
from lfd.results.statistics import improvement, mean_over_games

ENDS = {
    "normalized": ("random", "demonstrators"),
    "published": ("published_random", "published_human"),
}
INTERVAL = ["name", "value", "low", "high"]


def study_plots(result: Result, table: pd.DataFrame) -> Iterator[tuple[str, plots.Plot]]:
    """Each plot with its kind, from a comparison and its distinct games."""
    every = pd.DataFrame(x for x in figures(result) if x["player"] and not x["apart"])
    if every.empty or (every := every[~every["reference"].astype(bool)]).empty:
        return
    # The scale on which the most rows have a score in every game.
    scale = max(SCALES, key=lambda x: len(every[(every["scale"] == x) & (every["game"] == "all")]))
    scaled = every[every["scale"] == scale]
    overall, unit = scaled[scaled["game"] == "all"], f"{scale} score"
    if len(overall) and every["runs"].max() > 1:
        for statistic, name in (("mean", "Mean"), ("iqm", "IQM")):
            numbers = overall[overall["statistic"] == statistic][INTERVAL]
            yield statistic, plots.intervals(f"{name} over games", numbers, unit)
        yield "profile", _profiles(scaled[scaled["name"].isin(overall["name"])], result, scale)
    means = every[every["statistic"] == "mean"]
    if len(numbers := _improvements(means[means["scale"] == "raw"], overall, table)):
        yield "improvement", plots.intervals("Probability of improvement", numbers, "probability")
    for (game, kind), rows in means.groupby(["game", "scale"], sort=False):
        if kind == (scale if game == "all" else "raw"):
            where, ylabel = ("all games", unit) if game == "all" else (game, "score")
            yield from (("setting", plot) for plot in _by_setting(rows, where, ylabel))


def _profiles(rows: pd.DataFrame, result: Result, scale: str) -> plots.Plot:
    """For each threshold, the share of a row's runs that score more. Games weigh alike."""
    runs = []
    for row in rows[rows["game"] != "all"].itertuples():
        zero, one = (result["games"][row.game][end] for end in ENDS[scale])
        runs += [(row.name, row.game, (score - zero) / (one - zero)) for score in row.seed_means]
    scores = pd.DataFrame(runs, columns=["label", "game", "score"])
    grid = np.linspace(min(0, scores["score"].min()) - 1e-9, scores["score"].max(), 200)
    above = pd.DataFrame(scores[["score"]].to_numpy() > grid, columns=grid)
    shares = above.groupby([scores["label"], scores["game"]], sort=False).mean()
    numbers = shares.groupby("label", sort=False).mean().stack().reset_index()
    numbers.columns = ["label", "threshold", "share"]
    return plots.lines("Performance profiles", numbers, f"{scale} score", "share of runs above it")


def _improvements(rows: pd.DataFrame, overall: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Each row over the baseline, or else over the row of the highest mean, in all games."""
    games, baseline = table.groupby(["name", "label"]), table[table["baseline"]]
    if baseline.empty and len(means := overall[overall["statistic"] == "mean"]):
        baseline = games.get_group(tuple(means.loc[means["value"].idxmax(), "label"]))
    found = []
    for name, row in rows.groupby("name", sort=False):
        ours = games.get_group(tuple(row["label"].iloc[0]))
        ours = ours[~ours["evaluation"].isin(baseline["evaluation"])]
        each = [improvement(ours[ours["game"] == g], x) for g, x in baseline.groupby("game")]
        if each and all(each) and row["ranked"].all() and not baseline["unranked"].any():
            total = mean_over_games([x for x in each if x])
            found.append((name, total.value, *np.clip(total.ci95 or [np.nan] * 2, 0, 1)))
    over = " ".join(baseline[["name", "label"]].iloc[0]) if found else ""
    return pd.DataFrame(found, columns=INTERVAL).assign(over=over)


def _by_setting(rows: pd.DataFrame, where: str, ylabel: str) -> Iterator[plots.Plot]:
    """For each setting that varies, a line for each combination of all else."""
    for setting in dict.fromkeys(name for settings in rows["settings"] for name in settings):
        having = rows[[setting in settings for settings in rows["settings"]]]
        values = sorted({str(settings[setting]) for settings in having["settings"]}, key=_order)
        points = []
        for row in having.itertuples():
            value = str(row.settings[setting])
            label = row.name.replace(f" {setting}={value}", "", 1)
            points.append((label, values.index(value), row.value, row.low, row.high, value))
        numbers = pd.DataFrame(points, columns=["label", "x", "mean", "low", "high", setting])
        if numbers["label"].duplicated().any():
            numbers = numbers.sort_values("x", kind="stable")
            plot = plots.lines(f"Score by {setting} in {where}", numbers, setting, ylabel)
            plot.figure.axes[0].set_xticks(range(len(values)), values)
            yield plot


def _order(value: str) -> list[Any]:
    """Numbers by size, also within words, and an unset value last."""
    parts = re.split(r"(-?\d+\.?\d*(?:e-?\d+)?)", value)
    return [value == "None", *(float(x) if index % 2 else x for index, x in enumerate(parts))]
