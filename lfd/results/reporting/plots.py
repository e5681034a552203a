"""Each function draws a table of numbers on a figure."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lfd.results.panel import FULL_SWAY, MIN_SWAY, SWAY_COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a919c"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255")
"""From Okabe and Ito's and Tol's palettes, which suit colour-blind readers."""
FIXED = {"demonstrator": ORANGE, "random": GREY, "noop": "#c2c7cf", "tape": "#444a54"}
FIXED["majority baseline"] = GREY
FEW = 60
FAR = 1.0
"""A demonstrator that leads by more than this, in spans of the others, gets an axis of its own."""


def per_episode(figure: "Figure", numbers: pd.DataFrame) -> None:
    """Columns: episode, and one more. Many episodes become a histogram."""
    axes, name = figure.subplots(), numbers.columns[1]
    if len(numbers) <= FEW:
        axes.bar(numbers["episode"], numbers[name], color=BLUE)
        axes.set(xlabel="episode", ylabel=name)
        axes.locator_params("x", integer=True, min_n_ticks=1)
    else:
        axes.hist(numbers[name], bins=30, color=BLUE, rwidth=0.9)
        axes.set(xlabel=name, ylabel="episodes")


def shares(figure: "Figure", numbers: pd.DataFrame) -> None:
    """Columns: a label, and its percentage."""
    axes, (label, share) = figure.subplots(), numbers.columns
    bars = axes.barh(numbers[label], numbers[share], color=BLUE)
    axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set(xlabel=share, ylabel=label, ylim=(len(numbers) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.grid(False, axis="y")


def screens(figure: "Figure", numbers: pd.DataFrame, pictures: list[np.ndarray]) -> None:
    panels = figure.subplots(1, len(pictures), squeeze=False)[0]
    for axes, step, picture in zip(panels, numbers["step"], pictures, strict=True):
        axes.imshow(picture, cmap="gray", vmin=0, interpolation="none")
        axes.set_title(f"step {step:,}", fontsize=9)
        axes.set_axis_off()


def stills(figure: "Figure", numbers: pd.DataFrame, pictures: list[tuple[str, np.ndarray]]) -> None:
    """Titled pictures from `boxed`, and the scale of their colours."""
    from matplotlib import cm, colors  # an optional dependency

    panels = figure.subplots(1, len(pictures), squeeze=False)[0]
    for axes, (title, picture) in zip(panels, pictures, strict=True):
        axes.imshow(picture)
        axes.set_title(title)
        axes.set_axis_off()
    shades = colors.LinearSegmentedColormap.from_list("sway", SWAY_COLOURS / 255)
    scale = cm.ScalarMappable(colors.Normalize(MIN_SWAY, FULL_SWAY), shades)
    bar = figure.colorbar(scale, ax=panels, shrink=0.8, pad=0.015, extend="max", format="{x:.0%}")
    bar.set_label("sway")


def gaze(figure: "Figure", numbers: pd.DataFrame, screen: np.ndarray) -> None:
    """Columns: x and y, the centres of a grid's cells, and steps."""
    axes, grid = figure.subplots(), numbers.pivot(index="y", columns="x", values="steps")
    x, y = grid.columns, grid.index
    extent = (0, x[-1] + x[0], y[-1] + y[0], 0)
    heat = grid.to_numpy() / max(1, grid.to_numpy().max())
    axes.imshow(screen, cmap="gray", vmin=0, vmax=300, extent=extent)
    axes.imshow(heat, cmap="autumn", alpha=0.9 * heat**0.6, extent=extent, interpolation="bicubic")
    axes.set_aspect(0.75 * extent[1] / extent[2])
    axes.set_axis_off()


def curves(figure: "Figure", numbers: pd.DataFrame, columns: int = 2) -> None:
    """Columns: figure, line, step, value. A panel for each figure."""
    styles = _styles(numbers["line"])
    groups = numbers.groupby("figure", sort=False)
    drawn = {}
    for place, (name, rows) in enumerate(groups, start=1):
        axes = figure.add_subplot(math.ceil(len(groups) / columns), columns, place)
        for line, points in rows.groupby("line", sort=False):
            marker = "o" if len(points) < 20 and not _fixed(line) else ""
            (drawn[line],) = axes.plot(
                points["step"], points["value"], marker=marker, **styles[line]
            )
        axes.set_title(name.replace("_", " "), loc="left")
        axes.set(xlabel="gradient steps")
        axes.locator_params("x", nbins=4, integer=True)
    _legend(figure, drawn)


def confusion(figure: "Figure", numbers: pd.DataFrame, truth: str) -> None:
    """Columns: the true action, then a count for each prediction."""
    axes, names, counts = figure.subplots(), numbers.columns[1:], numbers.iloc[:, 1:].to_numpy()
    rates = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(rates, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    size = 9 if len(names) < 10 else 6.5
    for row, column in zip(*np.nonzero(rates >= 0.005), strict=True):
        rate = rates[row, column]
        colour = "white" if rate > 0.55 else "black"
        axes.text(column, row, f"{100 * rate:.0f}", ha="center", va="center", c=colour, size=size)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(names) > 4 else {}
    axes.set_xticks(range(len(names)), names, size=size, **slant)
    rows = [f"{name} ({total:,})" for name, total in zip(names, counts.sum(1), strict=True)]
    axes.set_yticks(range(len(names)), rows, size=size)
    axes.set(xlabel="the agent's likeliest action", ylabel=f"the {truth}")
    axes.grid(False)


def returns(figure: "Figure", numbers: pd.DataFrame, unit: str) -> None:
    """Columns: step, real, predicted, and for a distribution its quantiles q10 to q90."""
    axes, steps = figure.subplots(), numbers["step"]
    drawn: dict[str, Any] = {}
    if numbers["real"].notna().any():
        (drawn["real"],) = axes.plot(steps, numbers["real"], color=ORANGE, zorder=3)
    (drawn["predicted"],) = axes.plot(steps, numbers["predicted"], color=BLUE, linewidth=1.2)
    for low, high, alpha in ((25, 75, 0.3), (10, 90, 0.15)) if "q10" in numbers else ():
        drawn[f"{low}–{high}%"] = axes.fill_between(
            steps, numbers[f"q{low}"], numbers[f"q{high}"], color=BLUE, alpha=alpha, linewidth=0
        )
    axes.set(xlabel="step of the episode", ylabel=unit)
    _legend(figure, drawn)


def scores(figure: "Figure", numbers: pd.DataFrame) -> None:
    """Columns: label, mean, low, high."""
    places, theirs = np.arange(len(numbers)), _demonstrators(numbers)
    colours = np.array([_fixed(label) or BLUE for label in numbers["label"]])
    ours, far = _broken_axis(figure, numbers[theirs], numbers[~theirs], upright=False)
    for axes, rows in ((ours, ~theirs), (far, theirs)):
        axes.hlines(
            places[rows], numbers["low"][rows], numbers["high"][rows], colours[rows], lw=2.5
        )
        axes.scatter(numbers["mean"][rows], places[rows], c=colours[rows], s=40, zorder=3)
    ours.set_yticks(places, numbers["label"].map(_short))
    ours.set(xlabel="score, with its 95% interval", ylim=(len(numbers) - 0.5, -0.5))


def score_curve(figure: "Figure", numbers: pd.DataFrame) -> None:
    """Columns: step or frames, score, and perhaps the demonstrator's."""
    along, theirs = numbers.columns[0], numbers.filter(["demonstrator"])
    ours, far = _broken_axis(figure, theirs, numbers[["score"]], upright=True)
    marker = "o" if len(numbers) < FEW else ""
    drawn = {"score": ours.plot(numbers[along], numbers["score"], color=BLUE, marker=marker)[0]}
    for mean in np.unique(theirs):
        drawn["demonstrators' mean"] = far.axhline(mean, color=ORANGE, linestyle="--")
        if far is not ours:
            far.set_yticks([round(mean)])
    ours.set(xlabel="online frames" if along == "frames" else "gradient steps", ylabel="score")
    ours.xaxis.set_major_formatter("{x:,.0f}")
    _legend(figure, drawn)


def takeover(figure: "Figure", numbers: pd.DataFrame) -> None:
    """Columns: label, human_fraction, mean, low, high."""
    styles, theirs, drawn = _styles(numbers["label"]), _demonstrators(numbers), {}
    figures = numbers[["mean", "low", "high"]]
    ours, far = _broken_axis(figure, figures[theirs], figures[~theirs], upright=True, share=0.6)
    for label, points in numbers.groupby("label", sort=False):
        axes = far if label == "demonstrator" else ours
        x, style = 100 * points["human_fraction"], styles[label]
        (drawn[label],) = axes.plot(x, points["mean"], marker="o", **style)
        axes.fill_between(x, points["low"], points["high"], color=style["color"], alpha=0.15, lw=0)
    ours.set(xlabel="handover, in % of the demonstration", ylabel="points from there on")
    _legend(figure, drawn)


def _demonstrators(numbers: pd.DataFrame) -> np.ndarray:
    return numbers["label"].str.fullmatch(r"demonstrator( \(.*)?").to_numpy(bool)


def _broken_axis(
    figure: "Figure", theirs: pd.DataFrame, ours: pd.DataFrame, upright: bool, share: float = 0.3
) -> tuple["Axes", "Axes"]:
    """Axes for the players' scores, and for the demonstrator's: the same, unless it is far ahead.

    It would then squeeze the others into one spot, so it gets a scale of its own.
    """
    columns = ["mean", "score", "demonstrator"]
    best = theirs.filter(columns).max().max()
    rest = ours.filter([*columns, "low", "high"]).stack().dropna()
    if not best - rest.max() > FAR * (rest.max() - rest.min()):
        axes = figure.subplots()
        return axes, axes
    if upright:
        far, near = figure.subplots(2, sharex=True, height_ratios=[share, 1])
    else:
        near, far = figure.subplots(1, 2, sharey=True, width_ratios=[1, share])
        far.locator_params("x", nbins=2)
        far.set_xlabel("(another scale)")
    far.set_facecolor("#fdf4ee")
    far.spines["bottom" if upright else "left"].set_visible(False)
    far.tick_params("x" if upright else "y", length=0)
    return near, far


def _fixed(label: str) -> str | None:
    return FIXED.get(label.partition(" (")[0])


def _styles(labels: pd.Series) -> dict[str, dict[str, Any]]:
    """The references keep their colours everywhere. Dashes tell a repeated colour apart."""
    styles = {label: {"color": _fixed(label)} for label in labels.unique()}
    for place, label in enumerate([label for label in styles if not _fixed(label)]):
        turn, colour = divmod(place, len(COLOURS))
        styles[label] = {"color": COLOURS[colour], "linestyle": ("-", "--", ":")[turn % 3]}
    return styles


def _legend(figure: "Figure", drawn: dict[str, Any]) -> None:
    labels = [*map(_short, drawn)]
    room, widths = figure.get_figwidth() * 13, [len(label) + 8 for label in labels]  # in letters
    columns = len(labels) if sum(widths) < room else max(1, int(room // max(widths)))
    figure.legend(drawn.values(), labels, loc="outside upper left", ncols=columns)


def _short(label: str) -> str:
    return label if len(label) <= 36 else f"{label[:14]}…{label[-21:]}"
