"""Read a sweep's file into cells, refusing whatever can be known to fail."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import product
from os.path import normpath
from pathlib import Path
from typing import Any

from lfd.agents import AGENTS, AUTO, agent_class
from lfd.common.errors import LfdError, unknown
from lfd.common.settings import build, field_names, read_toml, underscored
from lfd.data.transitions import Transitions
from lfd.play.protocol import Protocol
from lfd.play.starts import Starts
from lfd.results.scores import REFERENCES
from lfd.results.sweeps.cell import Cell, Evaluation
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.auto import plan
from lfd.training.config import Settings

KEYS = ("agents", "datasets", "seeds", "train", "grid", "evaluate")


def read_sweep(file: Path, out: Path) -> list[Cell]:
    """Seeds come outermost, so that a sweep which is cut short has a run of everything."""
    content = read_toml(file)
    with _within(file):
        sweep = _Sweep(content, file.absolute().parent, out)
        cells = [
            cell
            for seed, dataset, agent in product(sweep.seeds, sweep.datasets, sweep.agents)
            for cell in sweep.cells(agent, dataset, seed)
        ]
        for folder, count in Counter(cell.folder for cell in cells).items():
            if count > 1:
                raise LfdError(
                    f"two runs would share {folder}; list each value once, and give each "
                    "dataset's folder its own name"
                )
        _check_players(cells)
    return cells


@dataclass
class _Sweep:
    content: dict[str, Any]
    home: Path
    """What the file's paths start from."""
    out: Path

    def __post_init__(self) -> None:
        for key in self.content.keys() - set(KEYS):
            raise unknown("key", key, KEYS)
        self.agents = _listed("agents", self.content.get("agents"), str, '["bc", "cql"]')
        for agent in set(self.agents) - {*AGENTS, AUTO}:
            raise unknown("agent", agent, [*AGENTS, AUTO])
        self.seeds = _listed("seeds", self.content.get("seeds", [0]), int, "[0, 1, 2]")
        paths = _listed("datasets", self.content.get("datasets"), str, '["data/qbert"]')
        self.datasets = [Dataset(self._path(path)) for path in paths]
        tables = self.content.get("evaluate", {})
        tables = _listed("evaluate", [tables] if isinstance(tables, dict) else tables, dict, "[{}]")
        with _within("[evaluate]"):
            self.evaluations = tuple(self._evaluation(underscored(table)) for table in tables)

    def cells(self, agent: str, dataset: Dataset, seed: int) -> Iterator[Cell]:
        layers, (shared, own) = self._tables("train", agent), self._tables("grid", agent)
        grid = {name: _listed(name, x, object, "[1, 2]") for name, x in (shared | own).items()}
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            with _within(agent):
                settings, asked = self._settings(agent, dataset, [*layers, point], seed)
            words = [f"{name}={_word(value)}" for name, value in sorted(point.items())]
            folder = self.out / dataset.path.name / ",".join([agent, *words]) / f"seed-{seed}"
            yield Cell(folder, agent, dataset.path, settings, asked, self.evaluations)

    def _tables(self, section: str, agent: str) -> list[dict[str, Any]]:
        """What [section] says of every agent, and what [section.agent] says of this one."""
        table = self.content.get(section, {})
        if not isinstance(table, dict):
            raise LfdError(f"{section} is {table!r}; write it as a table, under a line [{section}]")
        own = {name: value for name, value in table.items() if isinstance(value, dict)}
        for name in own.keys() - set(self.agents):
            raise LfdError(f"[{section}.{name}] names none of the agents; add it, or mend the name")
        shared = {name: value for name, value in table.items() if name not in own}
        return [underscored(shared), underscored(own.get(agent, {}))]

    def _settings(
        self, agent: str, dataset: Dataset, tables: list[dict[str, Any]], seed: int
    ) -> tuple[dict[str, Any], frozenset[str]]:
        """Every setting, and the names of those that the file gives."""
        layers = []
        for table in tables:
            if "seed" in table:
                raise LfdError("seed is set apart; list it at the top, as in seeds = [0, 1, 2]")
            if "config" in table:
                layers.append(read_toml(self._path(table["config"])))
            layers.append({name: value for name, value in table.items() if name != "config"})
            if "init" in table:
                layers[-1]["init"] = str(self._path(table["init"]))
        layers.append({"seed": seed})
        asked, own = frozenset(name for layer in layers for name in layer), {}
        if agent == AUTO:
            merged = {name: value for layer in layers for name, value in layer.items()}
            config, kind, shared = plan(dataset, merged)
            own, layers = asdict(config), [shared]
        else:
            kind = agent_class(agent)
        settings = Settings.gather(kind, *layers, dataset=dataset)
        settings.data.rate(dataset.episodes, dataset.path)
        settings.data.split(dataset.episodes)
        if settings.training.init:
            Run(settings.training.init)
        return settings.flat() | own, asked

    def _evaluation(self, table: dict[str, Any]) -> Evaluation:
        for name in table.keys() - {*(known := [*field_names(Protocol), "player"])}:
            raise unknown("setting", name, known)
        protocol = Protocol.of({name: x for name, x in table.items() if name != "player"})
        if protocol.has_prefix:
            for dataset in self.datasets:
                Starts(protocol, dataset, dataset.episodes.index.tolist())
        return Evaluation(protocol, str(table["player"]) if "player" in table else None)

    def _path(self, path: object) -> Path:
        return Path(normpath(self.home / Path(str(path)).expanduser()))


def _check_players(cells: list[Cell]) -> None:
    """Only a built agent knows its players, so build each on one episode's statistics."""
    named = {evaluation.player for evaluation in cells[0].evaluations} - {None, "all", *REFERENCES}
    if not named:
        return
    stats = Transitions(cells[0].dataset, top_percent=1e-6, cache_mb=0).stats()
    for cell in {cell.folder.parent.name: cell for cell in cells if cell.agent != AUTO}.values():
        kind = agent_class(cell.agent)
        players = kind(build(kind.Config, cell.settings), stats).players()
        for player in named - players.keys():
            raise unknown(f"{cell.agent} player", player, [*players, "all"])


def _listed(name: str, value: Any, kind: type, example: str) -> list[Any]:
    if not (isinstance(value, list) and value and all(isinstance(x, kind) for x in value)):
        found = "missing" if value is None else repr(value)
        raise LfdError(f"{name} is {found}; give a list, such as {name} = {example}")
    return value


def _word(value: object) -> str:
    """A setting's value, fit for a folder's name."""
    text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"[^\w.+-]", "_", text.removesuffix(".toml"))


@contextmanager
def _within(place: object) -> Iterator[None]:
    try:
        yield
    except LfdError as error:
        raise LfdError(f"{place}: {error}") from None
