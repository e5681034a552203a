"""Which results share a row, and the row's figures."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from lfd.agents import AGENTS, agent_class
from lfd.common.errors import LfdError
from lfd.common.files import json_checksum
from lfd.data.config import DataConfig
from lfd.results.aggregates import aggregate, stratum
from lfd.results.comparison.datasets import Datasets
from lfd.results.comparison.entries import Entry
from lfd.results.comparison.scales import SCALES, Anchors, Scale, distinct
from lfd.results.reporting.players import observation_of
from lfd.results.scored import UNNAMED, Scored
from lfd.results.scores import REFERENCES, looked_ahead, play_settings, saw_ram
from lfd.runs.run import Run
from lfd.training.auto import AutoConfig
from lfd.training.config import BUDGETS, MACHINE_SETTINGS, TrainConfig


@dataclass
class Row:
    agent: str | None
    settings: dict[str, Any]
    label: str
    """Of its player."""
    entries: list[Entry] = field(default_factory=list)

    @property
    def is_reference(self) -> bool:
        return self.label in REFERENCES

    @property
    def name(self) -> str:
        if self.is_reference:
            return "reference"
        return " ".join([self.agent or UNNAMED, *(f"{k}={v}" for k, v in self.settings.items())])

    def results(self, game: str | None = None) -> list[dict[str, Any]]:
        return [e.players[self.label] for e in self.entries if game in (None, e.game)]

    def identity(self) -> dict[str, Any]:
        first = self.results()[0]
        return {
            "agent": self.agent,
            "settings": self.settings,
            "player": first["player"],
            "play_settings": play_settings(first),
            "lookahead": looked_ahead(first),
            "observation": "/".join(sorted({*map(observation_of, self.results())})),
            "from_ram": saw_ram(first),
            "label": [self.name, self.label],
        }

    def describe(self, games: Mapping[str, Anchors]) -> dict[str, Any]:
        online = [0] if self.is_reference else [e.scored.online_frames for e in self.entries]
        simulated = [r.get("simulated_frames") if looked_ahead(r) else 0 for r in self.results()]
        return {
            **self.identity(),
            "reference": self.is_reference,
            "online_frames": _most(online),
            "simulated_frames": _most(simulated),
            "games": {game: self._game(anchors) for game, anchors in games.items()},
            **{
                scale: self._aggregate({game: getattr(games[game], scale) for game in games})
                for scale in SCALES
            },
        }

    def _game(self, anchors: Anchors) -> dict[str, Any] | None:
        if not (results := self.results(anchors.game)):
            return None
        raw = aggregate([stratum(results, (0, 1), np.random.default_rng(0))])["mean"]
        scores = {
            "runs": [entry.scored.name for entry in self.entries if entry.game == anchors.game],
            "mean": raw["value"],
            "ci95": raw["ci95"] if len(results) > 1 else results[0]["ci95"],
            "resampled": "runs" if len(results) > 1 else "episodes",
        }
        for name in SCALES:
            scale = getattr(anchors, name)
            scores[name] = scale and (raw["value"] - scale[0]) / (scale[1] - scale[0])
        return scores

    def _aggregate(self, scales: Mapping[str, Scale | None]) -> dict[str, Any] | None:
        """None unless every game has a score: means over different games do not compare."""
        random, strata = np.random.default_rng(0), []
        for game, scale in scales.items():
            if scale is None or not (results := self.results(game)):
                return None
            strata.append(stratum(results, scale, random))
        return aggregate(strata)


def own_rows(shown: Mapping[Entry, Sequence[str]], datasets: Datasets) -> list[Row]:
    """A row for each agent, player, and value of what differs among an agent's runs of a game."""
    recipes = {entry: _recipe(entry.scored, datasets) for entry in shown}
    varied = set()
    for (one, ours), (other, theirs) in combinations(recipes.items(), 2):
        if (one.scored.agent, one.game) == (other.scored.agent, other.game):
            varied |= {(one.scored.agent, name) for name in _differing(ours, theirs)}
    rows: dict[str, Row] = {}
    for entry, recipe in recipes.items():
        agent = entry.scored.agent
        settings = {name: value for name, value in recipe.items() if (agent, name) in varied}
        for label in (label for label in shown[entry] if label not in REFERENCES):
            if saw_ram(entry.players[label]):
                settings["observation"] = "ram"
            key = json_checksum([agent, settings, label, entry.scored.run is None])
            rows.setdefault(key, Row(agent, settings, label)).entries.append(entry)
    return list(rows.values())


def reference_rows(entries: Sequence[Entry]) -> Iterator[Row]:
    for player in REFERENCES:
        if holders := distinct(entries, player):
            yield Row(None, {}, player, holders)


def settings_of(run: Run, datasets: Datasets, asked: bool) -> dict[str, Any]:
    """A run's settings, apart from its seed and its machine; with `asked`, the user's alone.

    What `auto` went on to pick is its result, and may differ from seed to seed. A setting that
    lfd has gained since the run was trained counts as having had its default.
    """
    config = run.config
    kinds: list[Any]
    if asked and "auto" in config:
        stored, kinds = config["auto"]["asked"], [AutoConfig]
    else:
        stored, kinds = run.settings, [DataConfig, TrainConfig]
        kinds += [agent_class(config["agent"]).Config] if config["agent"] in AGENTS else []
    defaults = {
        f.name: f.default for kind in kinds for f in fields(kind) if f.default is not MISSING
    }
    settings = json.loads(json.dumps(defaults)) | stored
    ignored = {"seed", "online_frames", *MACHINE_SETTINGS}
    return {name: value for name, value in settings.items() if name not in ignored} | {
        "dataset": datasets.name(config["dataset"]["fingerprint"])
    }


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """An outside result, another kind of start, or another observation is told by that alone."""
    names = [name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)]
    telling = [name for name in names if name in ("result", "init")]
    return telling or (["observation"] if "observation" in names else names)


def _with_origin(run: Run, settings: dict[str, Any], datasets: Datasets) -> dict[str, Any]:
    """`--init` as the recipe of that run, not its path, so that each seed may have its own.
    What was inherited from it is then no choice of this run's."""
    if not settings.get("init"):
        return settings
    try:
        origin = Run(settings["init"])
    except LfdError:
        return settings
    theirs = settings_of(origin, datasets, asked=True)
    theirs["dataset"] = origin.config["dataset"]["path"]
    theirs["snapshot"] = origin.config.get("snapshot")
    asked = {"dataset", *BUDGETS, *(run.config.get("asked") or settings)}
    chosen = {name: value for name, value in settings.items() if name in asked}
    return chosen | {"init": origin.config["agent"]} | {f"init.{k}": x for k, x in theirs.items()}


def _recipe(scored: Scored, datasets: Datasets) -> dict[str, Any]:
    if run := scored.run:
        settings = _with_origin(run, settings_of(run, datasets, asked=True), datasets)
        return settings | {"rollouts": run.config["online_frames"] > 0}
    # Outside results count as seeds of one agent only if their user gave them one name.
    if scored.agent in (None, "policy") or scored.results[0].get("run"):
        return {"result": Path(scored.name).as_posix().removesuffix(".json")}
    return {"result": "outside"}


def _most(counts: Sequence[int | None]) -> int | None:
    """Unknown if any is."""
    known = [count for count in counts if count is not None]
    return max(known) if len(known) == len(counts) else None
