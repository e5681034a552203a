"""Several runs side by side."""

from collections.abc import Sequence

import pandas as pd

from lfd.reporting.parts import Note, Part, Section, Table
from lfd.reporting.run_section import HEADLINE, curve_plots
from lfd.reporting.scores import score_parts
from lfd.reporting.studied import Studied
from lfd.training.config import MACHINE_SETTINGS


def comparison(runs: Sequence[Studied]) -> Section:
    parts: list[Part] = [_differences(runs), *score_parts(runs)]
    if unscored := [studied.name for studied in runs if not studied.run.evaluations()]:
        parts.append(Note(f"Not evaluated yet: {', '.join(unscored)}."))
    curves = pd.concat(
        studied.curves().query("line == 'held out'").assign(line=studied.name) for studied in runs
    )
    caption = "Losses compare only between runs of one agent."
    parts += curve_plots("Held-out curves", caption, curves[curves["figure"].isin(HEADLINE)])
    return Section("Comparison", f"{len(runs)} runs", parts=parts)


def _differences(runs: Sequence[Studied]) -> Table:
    """A setting that one agent alone has is no difference between runs."""
    settings = pd.DataFrame(
        {"dataset": studied.run.config["dataset"]["fingerprint"][:8]}
        | {name: str(value) for name, value in studied.run.settings.items()}
        for studied in runs
    )
    differing = settings.loc[:, (settings.nunique() > 1) & ~settings.columns.isin(MACHINE_SETTINGS)]
    cells = {
        "run": [studied.name for studied in runs],
        "agent": [studied.run.config["agent"] for studied in runs],
        "game": [studied.run.stats.game for studied in runs],
        "settings that differ": [
            ", ".join(f"{name}={value}" for name, value in row.dropna().items()) or "none"
            for _, row in differing.iterrows()
        ],
    }
    return Table("Runs", "", pd.DataFrame(cells), left=len(cells))
