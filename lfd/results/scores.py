"""Evaluations' results: their summaries and labels, and the runs and files that hold them."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.errors import LfdError, reading
from lfd.common.files import is_record, json_checksum, read_record
from lfd.common.settings import build
from lfd.play.protocol import Protocol
from lfd.results.statistics import estimate
from lfd.runs.config import CONFIG, EVALUATION_VERSION, EVALUATIONS
from lfd.runs.run import Run, evaluation_name
from lfd.runs.seen import short_digests
from lfd.store.dataset import Dataset

Result = dict[str, Any]
REFERENCES = ("random", "noop", "tape")
"""The players that every run has beside its agent's. They never look at the screen."""
EPISODE = dict.fromkeys(["score", "frames", "human_fraction", "human_further_score"], np.nan)
EPISODE |= {"truncated": 0, "demonstration": -1, "human_frames": 0}
"""An episode's columns, and their values where it has none."""


def episode_table(episodes: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each game. `start` is the game's seed, and `seed` that of a training."""
    games = pd.DataFrame(episodes).reindex(columns=[*EPISODE, "seed"]).astype(float).fillna(EPISODE)
    games["number"], games["truncated"] = games.index, games["truncated"] > 0
    return games.assign(start=games["seed"].fillna(games["number"]), seed="")


def summary(episodes: list[dict[str, Any]]) -> Result:
    found = estimate(games := episode_table(episodes))
    count = len(set(games["demonstration"]) - {-1})
    return {"mean": found.value, "ci95": found.ci95, "demonstrations": count, "episodes": episodes}


def takeover_curve(games: pd.DataFrame | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each point of handover, the player's further score beside the demonstrators'."""
    curve, table = [], episode_table(games) if isinstance(games, list) else games
    for fraction, here in table.groupby("human_fraction"):
        ours, theirs = estimate(here), estimate(here.assign(score=here["human_further_score"]))
        point = {"human_fraction": fraction, "mean": ours.value, "ci95": ours.ci95}
        curve.append(point | {"human_further_score": theirs.value})
    return curve


def play_of(result: Result) -> dict[str, Any]:
    """How a result's games were played, and what the player saw."""
    own = result["player"] not in REFERENCES
    observation = (result.get("observation") or "grey") if own else "none"
    return {
        "player": result["player"],
        "play_settings": (result.get("play_settings") or {}) if own else {},
        "lookahead": own and bool(result.get("lookahead")),
        "observation": observation,
        "from_ram": observation == "ram",
    }


def player_label(result: Result) -> str:
    """Such as `beta`, `beta,temperature=0.5` or `beta,lookahead`. Labels are never pooled."""
    play = play_of(result)
    changes = [f"{name}={value}" for name, value in sorted(play["play_settings"].items())]
    words = [word.removesuffix("=True") for word in changes] + ["lookahead"] * play["lookahead"]
    return ",".join([result["player"], *words])


def newest(results: Iterable[Result]) -> list[Result]:
    """The last result of each label under each protocol. A missing rule had its default."""
    last = {}
    for result in results:
        rules = Protocol().describe() | result["protocol"]
        rules["sticky"] = float(rules["sticky"])  # from Python it may be 0 or 0.0
        if rules["prefix_fraction"]:
            rules["prefix_fraction"] = [*map(float, rules["prefix_fraction"])]
        last[player_label(result), json_checksum(rules)] = result | {"protocol": rules}
    return list(last.values())


def saved_results(run: Run) -> list[Result]:
    """The newest results of the run's players, with no play setting changed."""
    return [r for r in newest(run.evaluations()) if player_label(r) == r["player"]]


def record_path(out: Path, result: Result, overwrite: bool) -> Path:
    """The file for `evaluate --out`: `out`, or one in that folder. Checked before any game."""
    if out.is_dir() or (out.suffix.lower() != ".json" and not out.exists()):
        owner = re.sub(r"\W", "_", f"{result['agent']} {result['game']}")
        out = out / f"{owner}-{evaluation_name(result)}"
    if out.exists() and not is_record(out, "evaluation"):
        raise LfdError(f"{out}: exists, and is not an lfd evaluation; choose another --out")
    if out.exists() and not overwrite:
        raise LfdError(f"{out}: exists; add --overwrite, or choose another --out or --name")
    if not next(folder for folder in out.absolute().parents if folder.exists()).is_dir():
        raise LfdError(f"{out}: lies below a file; choose another --out")
    return out


Given = str | Path | Mapping[str, Any]
"""A folder, a result's file, or a result."""
TRAINED = "trained.json"
"""Marks a run that a sweep has finished, with a digest of its inputs and the sweep's `folds`."""


@dataclass(eq=False)
class Source:
    """A run or an outside policy, with its evaluations."""

    name: str
    agent: str | None
    game: str
    online_frames: int | None
    results: list[Result]
    run: Run | None = None

    @cached_property
    def players(self) -> list[str]:
        """The agent's players, the default first, if they are known."""
        with suppress(LfdError):
            if run := self.run:
                kind = run.agent_class()
                return list(kind(build(kind.Config, run.settings), run.stats).players())
        return self.run.config.get("players", []) if self.run else []


@dataclass(frozen=True)
class Choice:
    """A source as the user named it."""

    source: Source
    player: str | None = None
    optional: bool = False
    """It was found in a folder, so it is left out if it has no score."""

    @property
    def results(self) -> list[Result]:
        results = self.source.results
        if self.player is None:
            return [result for result in results if result["player"] not in REFERENCES]
        return [r for r in results if self.player in (r["player"], player_label(r))]


class Opener:
    """Opens each source once, however often and by whichever path it is named."""

    def __init__(self) -> None:
        self.sources: dict[object, Source] = {}

    def open(self, given: Given) -> list[Choice]:
        if isinstance(given, Mapping):
            return [self._outside(_read_result(given, f"result {len(self.sources) + 1}"))]
        path, player = split_player(given)
        if path.is_file():
            return [self._outside(_read_result(path, str(path)), player)]
        saved = [] if (path / CONFIG).exists() else _saved_in(path)
        choices = [self._outside(source, player, optional=True) for source in saved]
        for folder in _run_folders(path) or ([] if saved else [path]):
            if (key := folder.resolve()) not in self.sources:
                run = Run(folder)
                facts = run.config["agent"], run.stats.game, run.config["online_frames"]
                self.sources[key] = Source(str(folder), *facts, newest(run.evaluations()), run)
            choices.append(Choice(self.sources[key], player, optional=folder != path))
        return choices

    def _outside(self, source: Source, player: str | None = None, optional: bool = False) -> Choice:
        if not Choice(source).results:
            player = player or source.results[0]["player"]
        source = self.sources.setdefault(json_checksum([source.agent, source.results]), source)
        return Choice(source, player, optional)


def folds_of(run: Run) -> int | None:
    """How many folds the sweep had, if the run is one of them."""
    path = run.path / TRAINED
    return read_record(path, "cell", 1).get("folds") if path.exists() else None


def split_player(given: str | Path) -> tuple[Path, str | None]:
    """`RUN:PLAYER`, unless the colon belongs to the path."""
    path, colon, player = str(given).rpartition(":")
    if not colon or Path(given).exists() or not (path and Path(path).exists()):
        return Path(given), None
    if not player:
        raise LfdError(f"{given}: no player follows the colon; name one, or leave the colon out")
    return Path(path), None if player == "all" else player


def _run_folders(path: Path) -> list[Path]:
    """The outermost ones, since a run holds its snapshots. A damaged config still marks a run."""
    if (path / CONFIG).exists():
        return [path]
    folders = {config.parent for config in path.rglob(CONFIG)}
    folders = {x for x in folders if is_record(x / CONFIG, "run") or (x / EVALUATIONS).is_dir()}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _saved_in(folder: Path) -> list[Source]:
    """The results that `evaluate --out` saved there. Those of one policy are joined."""
    found: list[Source] = []
    for path in (path for path in sorted(folder.glob("*.json")) if is_record(path, "evaluation")):
        new = _read_result(path, str(path))
        for old in found:
            both = [*old.results, *new.results]
            if (old.agent, old.game) == (new.agent, new.game) and len(newest(both)) == len(both):
                old.results = both
                break
        else:
            found.append(new)
    return found


def _read_result(given: Path | Mapping[str, Any], name: str) -> Source:
    """From what `evaluate` returned, printed or saved."""
    with reading(name, "give what lfd.evaluate returns or saves, or evaluate --json prints"):
        whole = json.loads(given.read_bytes() if isinstance(given, Path) else json.dumps(given))
        if isinstance(given, Path) and "format" in whole:
            whole = read_record(given, "evaluation", EVALUATION_VERSION)
        if not (isinstance(whole, dict) and {"game", "protocol", "episodes"} <= whole.keys()):
            raise ValueError("it is no evaluation's result")
        # The top level counts, so that `result | {"agent": "ppo"}` names it.
        agent, game, frames = whole.get("agent"), whole["game"], whole.get("online_frames")
        results = [*whole.get("players", {}).values(), whole]
        names = [agent or "", game, *(result["player"] for result in results)]
        if not (all(isinstance(x, str) for x in names) and isinstance(frames, int | None)):
            raise ValueError("its agent, game, player or online_frames has the wrong type")
        for result in results:
            if {math.isfinite(episode["score"]) for episode in result["episodes"]} != {True}:
                raise ValueError("it lacks scores")
            try:
                build(Protocol, result["protocol"])
            except LfdError as error:
                raise ValueError(f"in its protocol, {error}") from None
        return Source(name, agent, game, frames, newest(results))


class Datasets:
    """The datasets of a comparison. Results know them by fingerprint, and people by name."""

    def __init__(self, sources: Iterable[Source], named: Iterable[Dataset] = ()) -> None:
        self.named = {data.fingerprint: data for data in named}
        facts = [source.run.config["dataset"] for source in sources if source.run]
        paths = {each["fingerprint"]: Path(each["path"]) for each in facts}
        self.found: dict[str, Dataset] = {}
        """Those that were named, and those that lie where the runs were trained."""
        for path in {each["path"] for each in facts}:
            with suppress(LfdError):
                data = Dataset(path)
                self.found[data.fingerprint] = data
        self.found |= self.named
        paths |= {fingerprint: data.path.resolve() for fingerprint, data in self.found.items()}
        self.names = {fingerprint: path.name for fingerprint, path in paths.items()}
        """The folder's name, and more where two share one."""
        for longer in ("{path.parent.name}/{path.name}", "{path.name}@{key:.8}"):
            counts = Counter(self.names.values())
            for key in [key for key, name in self.names.items() if counts[name] > 1]:
                self.names[key] = longer.format(path=paths[key], key=key)

    def of(self, run: Run | None) -> Dataset | None:
        """The one that a run was trained on, even if episodes have been appended since."""
        if run is None:
            return None
        facts = run.config["dataset"]
        in_place = (x for x in self.found.values() if x.path.resolve() == Path(facts["path"]))
        grown = (x for x in in_place if short_digests(x).isin(facts["training_digests"]).any())
        return self.found.get(facts["fingerprint"]) or next(grown, None)

    def named_for(self, game: str) -> Dataset | None:
        return next((data for data in self.named.values() if data.game == game), None)

    def path(self, fingerprint: str | None) -> str | None:
        """For advice. A dataset that is not at hand gets a placeholder."""
        data = self.found.get(fingerprint or "")
        return str(data.path) if data else fingerprint and f"DATASET@{fingerprint:.8}"
