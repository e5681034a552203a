"""One HTML file about datasets and runs. Its layout and prose are in `templates/`."""

import re
import shlex
import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd import __version__
from lfd.agents.base import Agent
from lfd.common import text
from lfd.common.errors import LfdError, import_extra, log
from lfd.common.files import atomic, is_record
from lfd.parallel import progress_bar
from lfd.play.protocol import in_words
from lfd.results import plots
from lfd.results.layout import blocks
from lfd.results.report_dataset import dataset_section
from lfd.results.report_run import run_section
from lfd.results.scores import Result
from lfd.results.sources import Datasets, Given, Opener
from lfd.results.table import games_table, once, paired
from lfd.results.tabulate import tabulate
from lfd.runs.run import CONFIG
from lfd.store.dataset import Dataset
from lfd.store.schema import MANIFEST

TEMPLATES = Path(__file__).with_name("templates")
MARK = b'<meta name="generator" content="lfd'
FIGURE_FORMATS = ("pdf", "png", "csv")


def report(
    paths: Sequence[Given],
    *,
    out: str | Path,
    figures: str | Path | None = None,
    overwrite: bool = False,
    agent: type[Agent] | None = None,
) -> dict[str, Any]:
    """Show datasets and runs in one HTML file that opens offline. Several runs are compared.

    Args:
        paths: Folders of runs and of datasets, and results of `evaluate` as JSON files. A run's
            scores are its saved evaluations.
        out: The HTML file.
        figures: A folder for each plot as PDF and PNG, with its numbers as CSV.
        overwrite: Replace an earlier report and its figures.
        agent: The class of your own that the runs were trained with.
    """
    _, _, style = (import_extra(name, "report") for name in ("av", "jinja2", "matplotlib.style"))
    out, folder = Path(out), None if figures is None else Path(figures)
    _check_out(out, folder, overwrite)
    with style.context(["default", TEMPLATES / "plots.mplstyle"]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        content = _content([paths] if isinstance(paths, str | Path | Mapping) else paths, agent)
        page, files = _render(content, folder)
    for path in (path for path in files if path.exists() and not overwrite):
        raise LfdError(f"{path}: exists; add --overwrite, or choose another --figures")
    for path, written in (files | {out: page}).items():
        with atomic(path) as temporary:
            temporary.write_bytes(written)
    return {"path": str(out), "figures": list(map(str, files))}


def _check_out(out: Path, figures: Path | None, overwrite: bool) -> None:
    if figures and figures.is_file():
        raise LfdError(f"{figures}: is a file; give --figures a folder")
    if out.is_dir():
        raise LfdError(f"{out}: is a folder; give --out a file, such as {out / 'report.html'}")
    if out.exists():
        with out.open("rb") as file:
            if MARK not in file.read(200):
                raise LfdError(f"{out}: exists, and is not an lfd report; choose another --out")
        if not overwrite:
            raise LfdError(f"{out}: holds a report; add --overwrite to replace it")


def _content(paths: Sequence[Given], own: type[Agent] | None) -> dict[str, Any]:
    """What `page.html` shows."""
    if not paths:
        raise LfdError("there is nothing to report on; name a run or a dataset")
    opener, choices, named = Opener(), [], {}
    for given in paths:
        path = None if isinstance(given, Mapping) else Path(given)
        if path and not path.exists():
            raise LfdError(f"{path}: no such run or dataset; check the path")
        if path and (path / MANIFEST).exists() and not is_record(path / CONFIG, "run"):
            named[path.resolve()] = Dataset(path)
        else:
            choices += opener.open(given)
    datasets = Datasets(opener.sources.values(), named.values())
    # A run that was found in a folder, such as a sweep's, gets no section of its own.
    runs = {
        c.source.run.path.resolve(): c.source for c in choices if c.source.run and not c.optional
    }
    if own and not any(source.run and source.run.config["own_agent"] for source in runs.values()):
        log.warning("agent= has no effect, as no run was trained with a class of your own")
    # Folders go by the shortest ending of their paths that tells them all apart.
    folders = {*runs, *named}
    depth = next(n for n in count(1) if len({path.parts[-n:] for path in folders}) == len(folders))
    names = {path: Path(*path.parts[-depth:]).as_posix() for path in folders}
    sections = {
        names[path]: run_section(x.run, datasets.of(x), own)
        for path, x in progress_bar(runs.items(), desc="runs")
    }
    curves = [
        x["curves"].numbers.query("label == 'held out'").assign(label=name)
        for name, x in sections.items()
        if x["curves"]
    ]
    scored = {source: source.results for source in opener.sources.values() if source.results}
    return {
        "boards": list(_boards(games_table(scored, datasets), datasets)) if scored else [],
        "unscored": [c.source for c in dict.fromkeys(choices) if not c.results],
        "held_out": plots.curves("Held-out curves", pd.concat(curves)) if len(curves) > 1 else None,
        "runs": sections,
        "datasets": {names[path]: dataset_section(data) for path, data in named.items()},
    }


def _boards(table: pd.DataFrame, datasets: Datasets) -> Iterator[dict[str, Any]]:
    """A comparison for each protocol. Games share one, unless a game has starts of two origins."""
    variant = table.groupby(["rules", "game"])["origin"].transform(lambda x: pd.factorize(x)[0])
    for _, board in table.groupby(["rules", variant], sort=False):
        result = tabulate(board, datasets)
        games = {game: _game(game, result, once(x)) for game, x in board.groupby("game")}
        yield result | {"blocks": list(blocks(result)), "by_game": games}


def _game(game: str, result: Result, table: pd.DataFrame) -> dict[str, Any]:
    """One game's plot, and what the conclusion rests on: the best row, less its nearest rivals."""
    rows = [
        row | row["games"][game] | {"name": _name(row)}
        for row in result["rows"]
        if row["games"][game]
    ]
    plain = [row for row in rows if not (row["lookahead"] or row["from_ram"])]
    ranked = sorted((row for row in plain if row["ranked"]), key=lambda row: -row["mean"])
    own, blind = ([row for row in ranked if row["reference"] == x] for x in (False, True))

    def games(row: Result) -> pd.DataFrame:
        return table[(table["name"] == row["label"][0]) & (table["label"] == row["label"][1])]

    rivals = [(row, paired(games(own[0]), games(row))) for row in own[1:2] + blind[:1] if own]
    return {
        "own": own,
        "rivals": [(row, x | {"verdict": _verdict(x["ci95"])}) for row, x in rivals if x],
        "apart": [row for row in rows if not (row["reference"] or row in own)],
        "has_tape": any(row["player"] == "tape" for row in blind),
        "plot": _scores_plot(game, result, plain) if plain else None,
    }


def _verdict(ci95: list[float] | None) -> str:
    low, high = ci95 or (0, 0)
    return "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"


def _scores_plot(game: str, result: Result, rows: list[Result]) -> plots.Plot:
    where, none = f" in {game}" * (len(result["games"]) > 1), (np.nan, np.nan)
    if result["protocol"]["takeover"]:
        curve = rows[0]["takeover"]
        points = [
            ("demonstrator", p["human_fraction"], p["human_further_score"], *none) for p in curve
        ]
        points += [
            (row["name"], p["human_fraction"], p["mean"], *(p["ci95"] or none))
            for row in rows
            for p in row["takeover"]
        ]
        numbers = pd.DataFrame(points, columns=["label", "human_fraction", "mean", "low", "high"])
        units = "handover, as a share of the demonstration", "points from there on"
        return plots.lines(f"Takeover curve{where}", numbers, *units)
    means = [(row["name"], row["mean"], *(row["ci95"] or none)) for row in rows]
    if (theirs := result["games"][game]["demonstrators"]) is not None:
        means.append(("demonstrator", theirs, *none))
    numbers = pd.DataFrame(means, columns=["label", "mean", "low", "high"])
    return plots.intervals(
        f"Scores from {result['protocol']['starts']} starts{where}", numbers, "score"
    )


def _name(row: Result) -> str:
    return row["player"] if row["reference"] else ": ".join(row["label"])


def _render(content: dict[str, Any], folder: Path | None) -> tuple[bytes, dict[Path, bytes]]:
    """The page and, with a `folder`, the files of each plot that it shows."""
    files: dict[Path, bytes] = {}

    def svg(plot: plots.Plot, section: str) -> bytes:
        stem = "-".join(re.findall(r"\w+", f"{section[-60:]} {plot.title}".lower()))
        for kind in FIGURE_FORMATS if folder else ():
            paths = (Path(folder or "", f"{stem}{f'-{n}' * (n > 1)}.{kind}") for n in count(1))
            files[next(path for path in paths if path not in files)] = plot.render(kind)
        return plot.render("svg")

    jinja2 = import_extra("jinja2", "report")
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"svg": svg, "base64": lambda x: b64encode(x).decode(), "quoted": shlex.quote}
    pages.filters |= {"number": text.number, "signed": text.signed, "grouped": text.count}
    pages.filters |= {"percent": "{:.0%}".format, "in_words": in_words}
    page = pages.get_template("page.html").render(content, version=__version__)
    return page.encode(errors="replace"), files
