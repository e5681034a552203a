"""Turn a plot into files."""

import io
import warnings
from collections.abc import Sequence

from lfd.common.errors import import_extra
from lfd.common.text import inert
from lfd.results.reporting.parts import Plot

STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ab",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "text.parse_math": False,  # a name may hold dollar signs
}


def render(plot: Plot, formats: Sequence[str]) -> dict[str, bytes]:
    """The plot in each of `formats`: `csv`, or any that matplotlib writes."""
    style = import_extra("matplotlib.style", "report")
    files = {}
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = import_extra("matplotlib.figure", "report").Figure(plot.size, layout="constrained")
        plot.draw(figure, plot.numbers)
        for format in formats:
            content = io.BytesIO()
            if format == "csv":
                plot.numbers.map(inert).rename(columns=inert).to_csv(content, index=False)
            else:
                figure.savefig(content, format=format)
                figure.set_layout_engine("none")  # it is slow, and once is enough
            files[format] = content.getvalue()
    return files
