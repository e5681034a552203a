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
from lfd.results.compare import differing, open_baseline, shown_games, tabulate
from lfd.results.layout import TEMPLATES, blocks, figures
from lfd.results.protocols import not_evaluated
from lfd.results.report_dataset import dataset_section
from lfd.results.report_run import run_section
from lfd.results.scales import SCALES
from lfd.results.scores import Choice, Datasets, Given, Opener, Result
from lfd.results.statistics import improvement, mean_over_games, paired
from lfd.results.table import games_table, without_copies
from lfd.runs.config import CONFIG
from lfd.store.dataset import MANIFEST, Dataset

MARK = b'<meta name="generator" content="lfd'
FIGURE_FORMATS = ("pdf", "png", "csv")


def report(
    paths: Sequence[Given],
    *,
    out: str | Path,
    against: Given | None = None,
    figures: str | Path | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    agent: type[Agent] | None = None,
) -> dict[str, Any]:
    """Show datasets and runs in one HTML file that opens offline. Several runs are compared.

    Args:
        paths: Runs, sweeps, datasets, and results of `evaluate` as JSON files. A run's scores are
            its saved evaluations.
        out: The HTML file.
        against: A baseline for paired differences: RUN, RUN:PLAYER, or the name of a row.
        figures: A folder for each plot as PDF and PNG, with its numbers as CSV.
        overwrite: Replace an earlier report and its figures.
        trust_code: Run the Python files that the runs keep, to show how they play.
        agent: The class of your own that the runs were trained with.
    """
    _, _, style = (import_extra(name, "report") for name in ("av", "jinja2", "matplotlib.style"))
    out, folder = Path(out), None if figures is None else Path(figures)
    if folder and folder.is_file():
        raise LfdError(f"{figures}: is a file; give --figures a folder")
    if out.is_dir():
        raise LfdError(f"{out}: is a folder; give --out a file, such as {out / 'report.html'}")
    if out.exists():
        with out.open("rb") as file:
            if MARK not in file.read(200):
                raise LfdError(f"{out}: exists, and is not an lfd report; choose another --out")
        if not overwrite:
            raise LfdError(f"{out}: holds a report; add --overwrite to replace it")
    with style.context(["default", TEMPLATES / "plots.mplstyle"]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page, files = _render(_content(paths, against, agent, trust_code), folder)
    for path in (path for path in files if path.exists() and not overwrite):
        raise LfdError(f"{path}: exists; add --overwrite, or choose another --figures")
    for path, written in (files | {out: page}).items():
        with atomic(path) as temporary:
            temporary.write_bytes(written)
    return {"path": str(out), "figures": list(map(str, files))}


def _content(
    paths: Sequence[Given], against: Given | None, own: type[Agent] | None, trust_code: bool
) -> Result:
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
    baselines = open_baseline(against, opener)
    if baselines and not any(choice.results for choice in baselines):
        raise not_evaluated(baselines[0], {}, None, Datasets([]))
    datasets = Datasets(sources := opener.sources.values(), named.values())
    # A run that was found in a folder, such as a sweep's, gets no section of its own.
    runs = {run.path.resolve(): run for c in choices if (run := c.source.run) and not c.optional}
    if own and not any(run.config["own_agent"] for run in runs.values()):
        log.warning("agent= has no effect, as no run was trained with a class of your own")
    # Folders go by the shortest ending of their paths that tells them all apart.
    folders = {*runs, *named}
    depth = next(n for n in count(1) if len({path.parts[-n:] for path in folders}) == len(folders))
    names = {path: Path(*path.parts[-depth:]).as_posix() for path in folders}
    sections, curves = {}, []
    for path, run in progress_bar(runs.items(), desc="runs"):
        run.trusted = set(run.code if trust_code else ())
        section = sections[names[path]] = run_section(run, datasets.of(run), own)
        curves.append(section["held_out_curves"].assign(label=names[path]))
    scored = {source: source.results for source in sources if source.results}
    boards = _boards(games_table(scored, datasets), baselines, datasets) if scored else ()
    return {
        "boards": list(boards),
        "unscored": [source for source in sources if not Choice(source).results],
        "differing": list(differing(sources, datasets)),
        "held_out": plots.curves("Held-out curves", pd.concat(curves)) if len(curves) > 1 else None,
        "runs": sections,
        "datasets": {names[path]: dataset_section(data) for path, data in named.items()},
    }


def _boards(table: pd.DataFrame, baselines: list[Choice], datasets: Datasets) -> Iterator[Result]:
    """A comparison for each protocol. Games share one, unless a game has starts of two origins."""
    variant = table.groupby(["rules", "game"])["origin"].transform(lambda x: pd.factorize(x)[0])
    for _, board in table.groupby(["rules", variant], sort=False):
        result = tabulate(board := shown_games(board, baselines, None), datasets)
        raw = [x for x in figures(result) if x["scale"] == "raw"]
        games = {}
        for game, played in without_copies(board).groupby("game"):
            shown = [x for x in raw if x["game"] == game and not x["apart"]]
            where = f" in {game}" * (len(result["games"]) > 1)
            plot = _scores_plot(shown, result["protocol"], where)
            rows = [x for x in raw if (x["game"], x["statistic"]) == (game, "mean") and x["player"]]
            games[game] = _findings(rows, played) | {"plot": plot}
        study = list(study_plots(result, without_copies(board)))
        yield result | {"blocks": list(blocks(result)), "by_game": games, "study": study}


def _findings(rows: list[Result], table: pd.DataFrame) -> Result:
    """The rows by rank, and the best one less the next best and the best reference."""
    ranked = sorted((x for x in rows if x["ranked"] and not x["apart"]), key=lambda x: -x["value"])
    own, blind = ([row for row in ranked if row["reference"] == x] for x in (False, True))
    games, rivals = table.groupby(["name", "label"]), []
    for row in own[1:2] + blind[:1] if own else ():
        if found := paired(*(games.get_group(tuple(x["label"])) for x in (own[0], row))):
            low, high = found["ci95"] or (0, 0)
            verdict = "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"
            rivals.append((row, found | {"verdict": verdict}))
    apart = [row for row in rows if not (row["reference"] or row in own)]
    return {"own": own, "blind": blind, "rivals": rivals, "apart": apart}


def _scores_plot(figures: list[Result], rules: Result, where: str) -> plots.Plot | None:
    if not any(x["player"] for x in figures):
        return None
    numbers = pd.DataFrame([x | {"label": x["name"]} for x in figures if x["value"] is not None])
    if rules["takeover"]:
        curve = numbers.dropna(subset="curve")[["label", "human_fraction", "value", "low", "high"]]
        units = "handover, as a share of the demonstration", "points from there on"
        return plots.lines(f"Takeover curve{where}", curve, *units)
    means = numbers.query("statistic == 'mean'")[["label", "value", "low", "high"]]
    return plots.intervals(f"Scores from {rules['starts']} starts{where}", means, "score")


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
    pages = jinja2.Environment(autoescape=True, loader=jinja2.FileSystemLoader(TEMPLATES))
    pages.trim_blocks = pages.lstrip_blocks = True
    pages.filters |= {"svg": svg, "base64": lambda x: b64encode(x).decode(), "quoted": shlex.quote}
    pages.filters |= {"number": text.number, "signed": text.signed, "grouped": text.count}
    pages.filters |= {"percent": "{:.0%}".format, "in_words": in_words}
    page = pages.get_template("page.html").render(content, version=__version__)
    return page.encode(errors="replace"), files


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
    """Numbers by size, also within words, and `all` or an unset value last."""
    parts = re.split(r"(-?\d+\.?\d*(?:e-?\d+)?)", value)
    return [
        value in ("None", "all"),
        *(float(x) if index % 2 else x for index, x in enumerate(parts)),
    ]
