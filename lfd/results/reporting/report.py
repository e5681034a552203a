"""One HTML file about datasets and runs."""

import re
from base64 import b64encode
from collections.abc import Container, Mapping, Sequence
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

from lfd import __version__
from lfd.agents.base import Agent
from lfd.common.errors import LfdError, import_extra, log
from lfd.common.files import atomic, is_record
from lfd.parallel import progress_bar
from lfd.results.reporting.comparison import comparison
from lfd.results.reporting.conclusion import conclusion
from lfd.results.reporting.dataset_section import dataset_section
from lfd.results.reporting.figures import render
from lfd.results.reporting.parts import FULL, Plot, Section
from lfd.results.reporting.run_section import run_section
from lfd.results.reporting.studied import Studied
from lfd.results.scored import Scored, Source, saved_in
from lfd.runs.config import CONFIG
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.store.schema import MANIFEST

MARK = b'<meta name="generator" content="lfd'
FIGURE_FORMATS = ("pdf", "png", "csv")


def report(
    paths: Sequence[Source],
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
    for module in ("av", "jinja2", "matplotlib"):
        import_extra(module, "report")
    out = Path(out)
    opened = _open([paths] if isinstance(paths, str | Path | Mapping) else paths)
    _check_out(out, overwrite)
    if figures is not None and Path(figures).is_file():
        raise LfdError(f"{figures}: is a file; give --figures a folder")

    datasets = {name: item for name, item in opened.items() if isinstance(item, Dataset)}
    runs = [
        Studied.of(name, item, list(datasets.values()))
        for name, item in opened.items()
        if isinstance(item, Run)
    ]
    if agent and not any(studied.run.config["own_agent"] for studied in runs):
        log.warning("agent= has no effect, as no run was trained with a class of your own")
    scored = {
        name: Scored.of_run(item) if isinstance(item, Run) else item
        for name, item in opened.items()
        if not isinstance(item, Dataset)
    }
    sections = [conclusion(scored, runs, datasets)]
    if len(scored) > 1 or len(scored) > len(runs):
        sections.append(comparison(scored, runs))
    sections += [run_section(s, scored[s.name], agent) for s in progress_bar(runs, desc="runs")]
    sections += [dataset_section(name, data) for name, data in datasets.items()]

    plots, pictures = _named_plots(sections), {}
    folder, formats = Path(figures or ""), FIGURE_FORMATS if figures is not None else ()
    for path in (folder / f"{name}.{kind}" for name in plots for kind in formats):
        if path.exists() and not overwrite:
            raise LfdError(f"{path}: exists; add --overwrite, or choose another --figures")
    written: dict[Path, bytes] = {}
    for name, plot in progress_bar(plots.items(), desc="plots"):
        rendered = render(plot, ["svg", *formats])
        pictures[id(plot)] = rendered["svg"]
        written |= {folder / f"{name}.{kind}": rendered[kind] for kind in formats}
    for path, content in (written | {out: _page(sections, pictures)}).items():
        with atomic(path) as temporary:
            temporary.write_bytes(content)
    return {"path": str(out), "figures": list(map(str, written))}


def _open(sources: Sequence[Source]) -> dict[str, Run | Dataset | Scored]:
    """Folders go by the shortest ending of their paths that tells them all apart."""
    if not sources:
        raise LfdError("there is nothing to report on; name a run or a dataset")
    folders: dict[Path, Run | Dataset] = {}
    outside = []
    for place, source in enumerate(sources, start=1):
        if isinstance(source, Mapping) or Path(source).is_file():
            outside.append(Scored.of_result(source, place))
        elif saved := _only_results(Path(source)):
            outside += saved
        else:
            folders[Path(source).resolve()] = _open_folder(Path(source))
    depth = next(n for n in count(1) if len({path.parts[-n:] for path in folders}) == len(folders))
    opened: dict[str, Run | Dataset | Scored] = {
        Path(*path.parts[-depth:]).as_posix(): item for path, item in folders.items()
    }
    for each in outside:
        opened[_free_name(each.agent or Path(each.name).stem, " ", opened)] = each
    return opened


def _only_results(folder: Path) -> list[Scored]:
    """Those of a folder that holds no run or dataset."""
    return [] if (folder / MANIFEST).exists() or any(folder.rglob(CONFIG)) else saved_in(folder)


def _open_folder(path: Path) -> Run | Dataset:
    if not path.exists():
        raise LfdError(f"{path}: no such run or dataset; check the path")
    if (path / MANIFEST).exists() and not is_record(path / CONFIG, "run"):
        return Dataset(path)
    if (path / CONFIG).exists():
        return Run(path)
    if inner := next(path.rglob(CONFIG), None):
        raise LfdError(f"{path}: is no run itself; name those in it, such as {inner.parent}")
    return Dataset(path)  # which says why it is none


def _check_out(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise LfdError(f"{out}: is a folder; give --out a file, such as {out / 'report.html'}")
    if not out.exists():
        return
    with out.open("rb") as file:
        if MARK not in file.read(200):
            raise LfdError(f"{out}: exists, and is not an lfd report; choose another --out")
    if not overwrite:
        raise LfdError(f"{out}: holds a report; add --overwrite to replace it")


def _named_plots(sections: Sequence[Section]) -> dict[str, Plot]:
    """By the stems of their files."""
    plots: dict[str, Plot] = {}
    for section in sections:
        for plot in (part for part in section.parts if isinstance(part, Plot)):
            stem = "-".join(re.findall(r"\w+", f"{section.name[-60:]} {plot.title}".lower()))
            plots[_free_name(stem, "-", plots)] = plot
    return plots


def _free_name(stem: str, separator: str, taken: Container[str]) -> str:
    names = (stem if n == 1 else f"{stem}{separator}{n}" for n in count(1))
    return next(name for name in names if name not in taken)


def _page(sections: Sequence[Section], pictures: dict[int, bytes]) -> bytes:
    jinja2 = import_extra("jinja2", "report")
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda content: b64encode(content).decode()
    pages.filters["svg"] = lambda plot: pictures[id(plot)]
    pages.filters["kind"] = lambda part: type(part).__name__
    template = pages.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(sections=sections, version=__version__, full=FULL).encode(
        errors="replace"
    )
