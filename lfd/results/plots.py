"""A report's plots: the figure with its numbers, and the kinds that several sections share."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.errors import import_extra
from lfd.common.text import inert

HALF, FULL = 5.7, 11.7
"""Widths in inches, for half of the page and for all of it."""
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a919c"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255")
"""From Okabe and Ito's and Tol's palettes, which suit colour-blind readers."""
FIXED = {"demonstrator": ORANGE, "random": GREY, "noop": "#c2c7cf", "tape": "#444a54"}
FIXED["majority baseline"] = GREY


class Plot:
    def __init__(
        self, title: str, numbers: pd.DataFrame, width: float = HALF, height: float = 3.2
    ) -> None:
        self.title, self.numbers, self.wide = title, numbers, width == FULL
        figures = import_extra("matplotlib.figure", "report")
        self.figure = figures.Figure((width, height), layout="constrained")

    def render(self, format: str) -> bytes:
        """As `csv`, or in any format that matplotlib writes."""
        content = io.BytesIO()
        if format == "csv":
            self.numbers.map(inert).rename(columns=inert).to_csv(content, index=False)
        else:
            self.figure.savefig(content, format=format)
            self.figure.set_layout_engine("none")  # it is slow, and once is enough
        return content.getvalue()

    def legend(self, drawn: dict[str, Any]) -> "Plot":
        labels = [*map(_short, drawn)]
        room, widths = self.figure.get_figwidth() * 13, [len(x) + 8 for x in labels]  # in letters
        columns = len(labels) if sum(widths) < room else max(1, int(room // max(widths)))
        self.figure.legend(drawn.values(), labels, loc="outside upper left", ncols=columns)
        return self


def intervals(title: str, numbers: pd.DataFrame, unit: str) -> Plot:
    """Columns: a label, a mean, low and high."""
    numbers = numbers.set_axis(["label", "mean", "low", "high"], axis=1).astype(
        {"low": float, "high": float}
    )
    plot = Plot(title, numbers, height=max(2.0, 0.8 + 0.3 * len(numbers)))
    near, far = _broken_axis(plot, numbers, "mean", upright=False)
    for index, row in enumerate(numbers.itertuples()):
        axes, colour = far if row.label == "demonstrator" else near, FIXED.get(row.label, BLUE)
        axes.plot([row.low, row.high], [index, index], color=colour, linewidth=2.5)
        axes.plot(row.mean, index, "o", color=colour, markersize=6)
    near.set_yticks(range(len(numbers)), numbers["label"].map(_short))
    near.set(xlabel=f"{unit}, with its 95% interval", ylim=(len(numbers) - 0.5, -0.5))
    return plot


def lines(title: str, numbers: pd.DataFrame, xlabel: str, ylabel: str) -> Plot:
    """Columns: label, x, y, and perhaps low and high."""
    plot, styles = Plot(title, numbers, height=3.6), _styles(numbers["label"])
    near, far = _broken_axis(plot, numbers, numbers.columns[2], upright=True)
    near.set(xlabel=xlabel, ylabel=ylabel)
    groups = numbers.groupby("label", sort=False)
    return plot.legend(
        {x: _line(far if x == "demonstrator" else near, points, styles[x]) for x, points in groups}
    )


def curves(title: str, numbers: pd.DataFrame, columns: int = 2) -> Plot | None:
    """Columns: label, step, value, metric. A panel for each metric; None if there is none."""
    if not (rows := math.ceil(numbers["metric"].nunique() / columns)):
        return None
    styles, drawn = _styles(numbers["label"]), {}
    plot = Plot(
        title, numbers, FULL, 0.8 + rows * (2.4 if columns == 2 else 1.9) + len(styles) / 16
    )
    for index, (metric, panel) in enumerate(numbers.groupby("metric", sort=False), start=1):
        axes = plot.figure.add_subplot(rows, columns, index, xlabel="gradient steps")
        axes.set_title(metric.replace("_", " "), loc="left")
        axes.locator_params("x", nbins=4, integer=True)
        drawn |= {
            x: _line(axes, points, styles[x]) for x, points in panel.groupby("label", sort=False)
        }
    return plot.legend(drawn)


def images(title: str, numbers: pd.DataFrame, titled: dict[str, np.ndarray], height: float) -> Plot:
    plot = Plot(title, numbers, FULL, height)
    for index, (name, image) in enumerate(titled.items(), start=1):
        axes = plot.figure.add_subplot(1, len(titled), index, title=name)
        axes.imshow(image, cmap="gray", vmin=0)
        axes.set_axis_off()
    return plot


def _line(axes: Any, points: pd.DataFrame, style: dict[str, str]) -> Any:
    x, y = points.iloc[:, 1], points.iloc[:, 2]
    if "low" in points:
        axes.fill_between(x, points["low"], points["high"], color=style["color"], alpha=0.15, lw=0)
    return axes.plot(x, y, marker="o" if len(points) < 20 else "", **style)[0]


def _broken_axis(plot: Plot, numbers: pd.DataFrame, column: str, upright: bool) -> tuple[Any, Any]:
    """Axes for the players, and for the demonstrator: the same, unless it leads by more than the
    players' whole range, and would squeeze them into one spot."""
    theirs = numbers["label"] == "demonstrator"
    rest = numbers[~theirs].filter([column, "low", "high"]).stack()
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


def _styles(labels: pd.Series) -> dict[str, dict[str, str]]:
    """The references keep their colours everywhere. Dashes tell a repeated colour apart."""
    styles = {label: {"color": colour} for label, colour in FIXED.items()}
    for index, label in enumerate(labels[~labels.isin(FIXED)].unique()):
        turn, colour = divmod(index, len(COLOURS))
        styles[label] = {"color": COLOURS[colour], "linestyle": ("-", "--", ":")[turn % 3]}
    return styles


def _short(label: str) -> str:
    return label if len(label) <= 36 else f"{label[:14]}…{label[-21:]}"
