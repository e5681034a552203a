"""Read a sweep's file into cells, and share them out among workers."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from os.path import normpath
from pathlib import Path
from typing import Any

from lfd.agents import AGENTS, AUTO
from lfd.common import own_code
from lfd.common.errors import LfdError, explain, log, unknown
from lfd.common.files import claim, write_record
from lfd.common.settings import build, check_value, field_names, read_toml, underscored
from lfd.common.text import some
from lfd.common.threads import torch_threads
from lfd.data.config import DataConfig
from lfd.data.transitions import Transitions
from lfd.parallel import as_they_end, captured_warnings, cluster, cores, progress_bar, worker_index
from lfd.play.protocol import Protocol
from lfd.play.starts import Starts
from lfd.results.cell import Cell, Evaluation, Table, file_of
from lfd.results.scores import REFERENCES
from lfd.runs.config import read_settings
from lfd.runs.run import Run
from lfd.runs.seen import Seen
from lfd.store import splits
from lfd.store.dataset import Dataset
from lfd.training.auto import AutoConfig, choose
from lfd.training.config import Settings, named_agent
from lfd.training.machine import find_device, share_gpus

KEYS = ("agents", "datasets", "seeds", "folds", "train", "grid", "evaluate")
RECORD = "sweep.json"


def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Train and score a grid of runs. Run it again to go on where it stopped.

    Args:
        file: A TOML file that lists `agents`, `datasets` and `seeds`, and may have `folds` and the
            tables `train`, `grid` and `evaluate`.
        out: The folder for the runs; by default runs/NAME, after the file.
        workers: How many runs train at once and share the cores; by default one for each core.
        ray: The address of a Ray cluster to work on, whose nodes see the datasets and OUT at the
            same paths.
        trust_code: Run the Python files that the runs of `init` keep.
    """
    check_value("workers", workers, 1)
    if workers is not None and ray is not None:
        log.warning("--workers has no effect: with --ray, the cluster's cores set how many run")
    out = Path("runs", Path(file).stem) if out is None else Path(out)
    cells = [replace(x, trust_code=trust_code) for x in read_sweep(Path(file), out.absolute())]
    if ray is None:
        for device in {cell.device for cell in cells}:
            find_device(device)
        # Finished cells count too, so that a rerun has the same threads and rounds the same way.
        workers = min(workers or cores(), len(cells))
        ended = as_they_end(partial(_attempt, workers), cells, workers)
    else:
        ended = cluster.as_they_end(partial(_attempt, None), cells, ray, _reserved)
    runs, failed, warned = {}, [], set[str]()
    with claim(out, RECORD, "sweep"), closing(ended):
        write_record(out / RECORD, "sweep", 1, {"file": str(Path(file).absolute())})
        if ray is None:
            _fill_caches(cells)
        for cell, outcome in progress_bar(ended, total=len(cells), desc="sweep"):
            done, warnings = (str(outcome), []) if isinstance(outcome, LfdError) else outcome
            for warning in set(warnings) - warned:
                log.warning("%s", warning)
                warned.add(warning)
            if isinstance(done, str):
                log.warning("%s failed: %s", cell.folder, done)
                failed.append(str(cell.folder.relative_to(out.absolute())))
            runs[cell.folder] = done
    if failed:
        raise LfdError(
            f"{out}: {len(failed)} of {len(cells)} runs failed ({some(sorted(failed))}); mend the "
            "cause and run the sweep again, which keeps what is finished"
        )
    return {"path": str(out), "runs": [runs[cell.folder] for cell in cells]}


def _fill_caches(cells: list[Cell]) -> None:
    """Replay each dataset once, on all cores. The first runs would otherwise each do all of it."""
    new = [cell for cell in cells if not (cell.folder.exists() or cell.settings["init"])]
    for cell in {cell.dataset: cell for cell in reversed(new)}.values():
        data = {name: cell.settings[name] for name in field_names(DataConfig)}
        data["cache_mb"] = 0
        # The run itself reports any error or warning.
        with suppress(Exception), captured_warnings(), torch_threads(cell.settings["threads"]):
            Transitions(cell.dataset, **data)


def _attempt(workers: int | None, cell: Cell) -> tuple[Table | str, list[str]]:
    """In a worker: the cell's result or its error, and its warnings. On Ray, `workers` is None."""
    with captured_warnings() as warnings:
        try:
            if workers:
                share_gpus(cell.device, worker_index(), workers)
            return cell.run(max(1, cores() // workers) if workers else 1), warnings
        except Exception as error:
            return explain(error) or f"{type(error).__name__}: {error}", warnings


def _reserved(cell: Cell, cluster_has_gpus: bool) -> dict[str, int]:
    gpus = cluster_has_gpus if cell.device == "auto" else cell.device.startswith("cuda")
    return {"num_cpus": cell.settings.get("threads") or 1, "num_gpus": int(gpus)}


def read_sweep(file: Path, out: Path) -> list[Cell]:
    """Check all that can be checked before training, and list the cells."""
    content = read_toml(file)
    with _within(file):
        cells = list(_cells(content, file.absolute().parent, out))
        if (twice := Counter(cell.folder for cell in cells).most_common()[0])[1] > 1:
            advice = "list each value once, and give each dataset's folder its own name"
            raise LfdError(f"two runs would share {twice[0]}; {advice}")
        _check_players(cells)
        _check_starts(cells)
    return cells


def _cells(content: Table, home: Path, out: Path) -> Iterator[Cell]:
    """Seeds come outermost, so that a sweep which is cut short has a run of everything."""
    for key in content.keys() - set(KEYS):
        raise unknown("key", key, KEYS)
    agents = _listed("agents", content.get("agents"), str, '["bc", "cql"]')
    agents = [_resolved(x, home) if own_code.is_named(x) else x for x in agents]
    for agent in (x for x in agents if x not in (*AGENTS, AUTO) and not own_code.is_named(x)):
        raise unknown("agent", agent, [*AGENTS, AUTO, "FILE.py:CLASS"])
    seeds = _listed("seeds", content.get("seeds", [0]), int, "[0, 1, 2]")
    paths = _listed("datasets", content.get("datasets"), str, '["data/qbert"]')
    datasets = [Dataset(_resolved(path, home)) for path in paths]
    tables = content.get("evaluate", {})
    tables = _listed("evaluate", [tables] if isinstance(tables, dict) else tables, dict, "[{}]")
    with _within("[evaluate]"):
        evaluations = [_evaluation(underscored(table), datasets, home) for table in tables]
    folds = content.get("folds")
    parts = [{}] if folds is None else _folds(folds, datasets, evaluations)

    for seed, part, dataset, agent in product(seeds, parts, datasets, agents):
        train, (shared, own) = (_tables(content, name, _short(agent)) for name in ("train", "grid"))
        grid = {name: _listed(name, x, object, "[1, 2]") for name, x in (shared | own).items()}
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            with _within(_short(agent)):
                layers = [layer for table in [*train, point] for layer in _layers(table, home)]
                if part and any(layer.keys() & {"fold", "held_out"} for layer in layers):
                    raise LfdError("folds sets what is held out; leave out fold and held_out")
                settings, asked = _settings(agent, dataset, [*layers, part, {"seed": seed}])
            words = [f"{name}={_word(value)}" for name, value in sorted(point.items())]
            name = f"seed-{seed}" + (f",fold={_word(part['fold'])}" if part else "")
            folder = out / dataset.path.name / ",".join([_short(agent), *words]) / name
            yield Cell(folder, agent, dataset.path, settings, asked, evaluations, folds)


def _folds(count: object, datasets: list[Dataset], evaluations: list[Evaluation]) -> list[Table]:
    """Each fold's setting. Together they must hold out every recording once."""
    if not (isinstance(count, int) and 2 <= count <= 1000):
        raise LfdError(f"folds is {count!r}; give a number from 2 to 1,000, such as folds = 4")
    folds = [f"{k}/{count}" for k in range(1, count + 1)]
    for dataset in datasets:
        held_out = [[s.episode for s in splits.split(dataset.episodes, x)[1]] for x in folds]
        if sum(map(len, held_out)) > len(set().union(*held_out)):
            raise LfdError(f"{dataset.path}: has too few recordings for {count} folds; use fewer")
        for each, episodes in product(evaluations, held_out):
            if each.protocol.has_prefix:
                Starts(each.protocol, dataset, episodes)
    return [{"fold": fold} for fold in folds]


def _tables(content: Table, section: str, agent: str) -> list[Table]:
    """What [section] says of every agent, and what [section.agent] says of this one."""
    table = content.get(section, {})
    if not isinstance(table, dict):
        raise LfdError(f"{section} is {table!r}; write it as a table, under a line [{section}]")
    own = {name: value for name, value in table.items() if isinstance(value, dict)}
    for name in own.keys() - set(map(_short, content["agents"])):
        raise LfdError(f"[{section}.{name}] names none of the agents; add it, or mend the name")
    shared = {name: value for name, value in table.items() if name not in own}
    return [underscored(shared), underscored(own.get(agent, {}))]


def _layers(table: Table, home: Path) -> Iterator[Table]:
    """The table's `config` file and then the table, with their paths resolved from `home`."""
    if "seed" in table:
        raise LfdError("seed is set apart; list it at the top, as in seeds = [0, 1, 2]")
    file = read_settings(_resolved(table["config"], home)) if "config" in table else {}
    for layer in (file, {name: value for name, value in table.items() if name != "config"}):
        if "init" in layer:
            layer["init"] = _resolved(layer["init"], home)
        if own_code.is_named(layer.get("encoder")):
            layer["encoder"] = _resolved(layer["encoder"], home)
        if "weigh_by" in layer:  # the built-in weights are single words
            names = _listed("weigh_by", layer["weigh_by"], str, '["score", "w.csv:weight"]')
            layer["weigh_by"] = [x if x.isidentifier() else _resolved(x, home) for x in names]
        yield layer


def _settings(agent: str, dataset: Dataset, layers: list[Table]) -> tuple[Table, frozenset[str]]:
    """Every setting, and the names of those that the file gives."""
    given, own = {name: value for layer in layers for name, value in layer.items()}, {}
    named = {name: given[name] for name in own_code.SETTINGS if name in given}  # each worker pins
    layers = [*map(own_code.with_pins, layers)]
    if agent == AUTO:
        kind, layers, _ = choose(dataset, layers)
        own = asdict(AutoConfig()) | given
    else:
        kind, _ = named_agent(agent)
    settings = Settings.gather(kind, *layers, dataset=dataset)
    settings.data.rate(dataset.episodes, dataset.path)
    settings.data.training(dataset.episodes)
    if settings.training.init:
        Run(settings.training.init)
    for name in settings.training.weigh_by:
        if not (name.isidentifier() or own_code.is_pinned(name) or file_of(name)):
            raise LfdError(f"weigh_by names {name}, which is no file; paths start from this one")
    return settings.flat() | own | named, frozenset(given)


def _evaluation(table: Table, datasets: list[Dataset], home: Path) -> Evaluation:
    for name in table.keys() - {*(known := [*field_names(Protocol), "player", "dataset"])}:
        raise unknown("setting", name, known)
    player, paths = table.pop("player", None), table.pop("dataset", [])
    named = [Dataset(_resolved(x, home)) for x in (paths if isinstance(paths, list) else [paths])]
    protocol, by_game = Protocol.of(table), {each.game: each for each in named}
    if named and not protocol.has_prefix:
        raise LfdError('dataset gives the openings; add starts = "human"')
    if len(by_game) < len(named) or by_game.keys() - {each.game for each in datasets}:
        raise LfdError("dataset must name at most one for each of the sweep's games")
    for dataset in (by_game.get(each.game, each) for each in datasets if protocol.has_prefix):
        Starts(protocol, dataset, dataset.episodes.index.tolist())
    return Evaluation(protocol, player and str(player), {x.game: x.path for x in named})


def _check_players(cells: list[Cell]) -> None:
    """Only a built agent knows its players, so build each on one episode's statistics."""
    if not (named := {each.player for each in cells[0].evaluations} - {None, "all", *REFERENCES}):
        return
    stats = Transitions(cells[0].dataset, "all", top_percent=1e-6, cache_mb=0).stats()
    for cell in {cell.folder.parent.name: cell for cell in cells if cell.agent != AUTO}.values():
        kind, _ = named_agent(cell.agent)
        players = kind(build(kind.Config, own_code.with_pins(cell.settings)), stats).players()
        for player in named - players.keys():
            raise unknown(f"{cell.agent} player", player, [*players, "all"])


def _check_starts(cells: list[Cell]) -> None:
    """Of a shared `dataset`, a run starts from what it did not train on. That must agree."""
    sources = {path for each in cells[0].evaluations for path in each.starts_from.values()}
    sides = {(x.dataset, x.settings["fold"], str(x.settings["held_out"])): x for x in cells}
    for source in map(Dataset, sources):
        first: dict[object, set[int]] = {}
        for (path, fold, _), cell in sides.items():
            if (data := Dataset(path)).game == source.game:
                parts = splits.split(data.episodes, fold, cell.settings["held_out"])
                seen = Seen.of(data, *([span.episode for span in x] for x in parts)).among(source)
                unseen = set(seen.index[~seen & source.episodes["human"]])
                if first.setdefault(cell.folds and fold, unseen) != unseen:
                    raise LfdError(
                        f"the runs train on different episodes of {source.path}, so its starts "
                        "would differ; give [evaluate] a dataset that none of them trains on"
                    )


def _listed(name: str, value: Any, kind: type, example: str) -> list[Any]:
    if not (isinstance(value, list) and value and all(isinstance(x, kind) for x in value)):
        found = "missing" if value is None else repr(value)
        raise LfdError(f"{name} is {found}; give a list, such as {name} = {example}")
    return value


def _resolved(path: object, home: Path) -> str:
    return normpath(home / Path(str(path)).expanduser())


def _short(agent: str) -> str:
    """What folders and tables call an agent: of FILE.py:CLASS, the class."""
    return agent.rpartition(":")[2]


def _word(value: object) -> str:
    """A setting's value as part of a folder's name."""
    text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"[^\w.+-]", "_", text.removesuffix(".toml"))


@contextmanager
def _within(place: object) -> Iterator[None]:
    try:
        yield
    except LfdError as error:
        raise LfdError(f"{place}: {error}") from None
