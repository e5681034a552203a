"""Several runs side by side."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from lfd.results.reporting.parts import Note, Part, Plot, Section, Table
from lfd.results.reporting.run_section import HEADLINE, curve_plots
from lfd.results.reporting.scores import boards, score_parts
from lfd.results.reporting.studied import Studied
from lfd.results.scored import Scored, dataset_names
from lfd.training.config import MACHINE_SETTINGS


def comparison(scored: Mapping[str, Scored], runs: Sequence[Studied]) -> Section:
    """`scored` holds the `runs`, and the outside policies."""
    parts: list[Part] = [_differences(runs)] if len(runs) > 1 else []
    parts += [part for board in boards(scored, runs, name_runs=True) for part in score_parts(board)]
    if unscored := [name for name, each in scored.items() if not each.results]:
        parts.append(Note(f"Not evaluated yet: {', '.join(unscored)}."))
    if len(runs) > 1:
        parts += _held_out_curves(runs)
    return Section("Comparison", "", parts=parts)


def _held_out_curves(runs: Sequence[Studied]) -> Iterator[Plot]:
    curves = pd.concat(
        studied.curves().query("line == 'held out'").assign(line=studied.name) for studied in runs
    )
    caption = "Losses compare only between runs of one agent, and accuracies under one --label."
    return curve_plots("Held-out curves", caption, curves[curves["figure"].isin(HEADLINE)])


def _differences(runs: Sequence[Studied]) -> Table:
    """A setting that one agent alone has is no difference between runs."""
    facts = [studied.run.config["dataset"] for studied in runs]
    names = dataset_names({each["fingerprint"]: each["path"] for each in facts})
    settings = pd.DataFrame(
        {"dataset": names[studied.run.config["dataset"]["fingerprint"]]}
        | {name: str(value) for name, value in studied.run.settings.items()}
        for studied in runs
    )
    differing = settings.loc[:, (settings.nunique() > 1) & ~settings.columns.isin(MACHINE_SETTINGS)]
    cells = {
        "run": [studied.name for studied in runs],
        "agent": [studied.run.config["agent"] for studied in runs],
        "game": [studied.run.stats.game for studied in runs],
        "observation": [studied.run.stats.observation for studied in runs],
        "settings that differ": [
            ", ".join(f"{name}={value}" for name, value in row.dropna().items()) or "none"
            for _, row in differing.iterrows()
        ],
    }
    return Table("Runs", "", pd.DataFrame(cells), left=len(cells))
