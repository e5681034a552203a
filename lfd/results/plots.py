"""A report's plots: the figure with its numbers, and the kinds that several sections share."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.errors import import_extra
from lfd.common.text import inert

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a919c"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255")
"""From Okabe and Ito's and Tol's palettes, which suit colour-blind readers."""
FIXED = {"demonstrator": ORANGE, "random": GREY, "noop": "#c2c7cf", "tape": "#444a54"}
FIXED["majority baseline"] = GREY


class Plot:
    def __init__(self, title: str, numbers: pd.DataFrame, height: float = 3.2, wide: bool = False):
        self.title, self.numbers, self.wide = title, numbers, wide
        figures = import_extra("matplotlib.figure", "report")
        self.figure = figures.Figure((11.7 if wide else 5.7, height), layout="constrained")
        self.drawn: dict[str, Any] = {}
        """The legend's entries."""

    def render(self, format: str) -> bytes:
        """As `csv`, or in any format that matplotlib writes."""
        content = io.BytesIO()
        if format == "csv":
            self.numbers.map(inert).rename(columns=inert).to_csv(content, index=False)
        else:
            self.figure.savefig(content, format=format)
            self.figure.set_layout_engine("none")  # layout is slow, and the first one holds
        return content.getvalue()

    def line(self, axes: Any, points: pd.DataFrame, label: str) -> None:
        """Columns: label, x, y, and perhaps low and high. A label keeps its colour and dashes."""
        labels = [x for x in self.numbers["label"].unique() if x not in FIXED]
        turn, index = (0, 0) if label in FIXED else divmod(labels.index(label), len(COLOURS))
        x, y, colour = points.iloc[:, 1], points.iloc[:, 2], FIXED.get(label, COLOURS[index])
        if "low" in points:
            low, high = points[["low", "high"]].astype(float).to_numpy().T
            axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
        style = "o" * (len(points) < 20) + ("-", "--", ":")[turn % 3]
        (self.drawn[label],) = axes.plot(x, y, style, color=colour)

    def legend(self) -> "Plot":
        labels = [*map(_short, self.drawn)]
        columns = int(self.figure.get_figwidth() * 13 // (max(map(len, labels)) + 8))  # in letters
        self.figure.legend(self.drawn.values(), labels, loc="outside upper left", ncols=columns)
        return self


def intervals(title: str, numbers: pd.DataFrame, unit: str) -> Plot:
    """Columns: a label, a mean, low and high."""
    numbers = numbers.set_axis(["label", "mean", "low", "high", *numbers.columns[4:]], axis=1)
    plot = Plot(title, numbers, height=max(2.0, 0.8 + 0.3 * len(numbers)))
    near, far = _broken_axis(plot, numbers, "mean", upright=False)
    for index, row in enumerate(numbers.itertuples()):
        axes, colour = far if row.label == "demonstrator" else near, FIXED.get(row.label, BLUE)
        axes.plot(np.array([row.low, row.high], float), [index] * 2, color=colour, linewidth=2.5)
        axes.plot(row.mean, index, "o", color=colour, markersize=6)
    near.set_yticks(range(len(numbers)), numbers["label"].map(_short))
    near.set(xlabel=f"{unit}, with its 95% interval", ylim=(len(numbers) - 0.5, -0.5))
    return plot


def lines(title: str, numbers: pd.DataFrame, xlabel: str, ylabel: str) -> Plot:
    """Columns: label, x, y, and perhaps low and high."""
    plot = Plot(title, numbers, height=3.6)
    near, far = _broken_axis(plot, numbers, numbers.columns[2], upright=True)
    near.set(xlabel=xlabel, ylabel=ylabel)
    for label, points in numbers.groupby("label", sort=False):
        plot.line(far if label == "demonstrator" else near, points, label)
    return plot.legend()


def curves(title: str, numbers: pd.DataFrame, columns: int = 2) -> Plot | None:
    """Columns: label, step, value, metric. A panel for each metric; None if there is none."""
    if not (rows := math.ceil(numbers["metric"].nunique() / columns)):
        return None
    plot = Plot(title, numbers, 1 + rows * (2.4 if columns == 2 else 1.9), wide=True)
    for index, (metric, panel) in enumerate(numbers.groupby("metric", sort=False), start=1):
        axes = plot.figure.add_subplot(rows, columns, index, xlabel="gradient steps")
        axes.set_title(metric.replace("_", " "), loc="left")
        axes.locator_params("x", nbins=4, integer=True)
        for label, points in panel.groupby("label", sort=False):
            plot.line(axes, points, label)
    return plot.legend()


def images(title: str, numbers: pd.DataFrame, titled: dict[str, np.ndarray], height: float) -> Plot:
    plot = Plot(title, numbers, height, wide=True)
    for index, (name, image) in enumerate(titled.items(), start=1):
        axes = plot.figure.add_subplot(1, len(titled), index, title=name)
        axes.imshow(image, cmap="gray", vmin=0)
        axes.set_axis_off()
    return plot


def _broken_axis(plot: Plot, numbers: pd.DataFrame, column: str, upright: bool) -> tuple[Any, Any]:
    """Axes for the players, and for the demonstrator: the same, unless it leads by more than the
    players' whole range, and would squeeze them into one spot."""
    theirs = numbers["label"] == "demonstrator"
    rest = numbers[~theirs].filter([column, "low", "high"]).astype(float).stack()
    if not numbers[column][theirs].max() - rest.max() > rest.max() - rest.min():
        return (axes := plot.figure.subplots()), axes
    if upright:
        far, near = plot.figure.subplots(2, sharex=True, height_ratios=[0.5, 1])
    else:
        near, far = plot.figure.subplots(1, 2, sharey=True, width_ratios=[1, 0.3])
        far.locator_params("x", nbins=2)
        far.set_xlabel("(another scale)")
    far.set_facecolor("#fdf4ee")
    return near, far


def _short(label: str) -> str:
    return label if len(label) <= 36 else f"{label[:14]}…{label[-21:]}"
