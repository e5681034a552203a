"""The one table of scores, with a row for each game played, and which runs count as seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from lfd.common.errors import LfdError
from lfd.common.files import json_checksum
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.scores import (
    REFERENCES,
    Datasets,
    Result,
    Source,
    episode_table,
    folds_of,
    play_of,
    player_label,
)
from lfd.runs.run import Run
from lfd.training.config import BUDGETS, MACHINE_SETTINGS
from lfd.training.presets import FROM_THE_DATA

PARTIAL = {"snapshot", "unfinished"}


def games_table(chosen: Mapping[Source, Iterable[Result]], datasets: Datasets) -> pd.DataFrame:
    """The columns of `episode_table`, and these:

    - `source`, `run` (its name), `result`, `game`: where the game came from.
    - `rules`, `origin`: keys of its protocol. Scores compare only where both are equal.
    - `row`: the key of its row in a comparison, which shows `name`, `settings` and `label`.
    - `seed`: which of the row's independent trainings played it. A reference has only one.
    - `evaluation`: equal for copies, which `without_copies` drops.
    - `reference`, `rival`, `baseline`: its part in a comparison.
    """
    rows: list[Result] = []
    for source, settings, seed in row_settings(list(chosen), datasets):
        for result in sorted(chosen[source], key=player_label):
            row: Result = {"name": row_name(source, settings), "settings": settings, "seed": seed}
            if reference := (label := player_label(result)) in REFERENCES:
                row = {"name": "reference", "settings": {}, "seed": ""}
            key = json.dumps([row["name"], label, reference or source.run is None])
            copies = [key, row["seed"], source.game, result["protocol"], result["episodes"]]
            row |= {"source": source, "result": result, "run": source.name, "game": source.game}
            row |= {"rules": json.dumps(rules_of(result)), "origin": json.dumps(origin_of(result))}
            row |= {"row": key, "label": label, "reference": reference}
            rows.append(row | {"evaluation": json_checksum(copies)})
    games = pd.concat({i: episode_table(row["result"]["episodes"]) for i, row in enumerate(rows)})
    table = pd.DataFrame(rows).join(games.droplevel(1).drop(columns="seed"))
    return table.assign(rival=~table["reference"], baseline=False).reset_index(drop=True)


def with_default_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Give `auto`'s default players one row, such as `beta/steered`, where games differ in them.

    Their games also stay in a player's own row, if that has others.
    """
    is_default = table["result"].map(itemgetter("player")) == table["source"].map(_auto_player)
    own_rows, parts = table["row"][~is_default], table["label"].str.partition(",")
    for (name, changes), games in table[is_default].groupby(["name", parts[1] + parts[2]]):
        if len(players := sorted(set(parts[0][games.index]))) > 1:
            label = "/".join(players) + changes
            table = table.drop(games.index[~games["row"].isin(own_rows)])
            table = pd.concat([games.assign(label=label, row=json.dumps([name, label])), table])
    return table.sort_index(kind="stable", ignore_index=True)


def _auto_player(source: Source) -> str | None:
    return next(iter(source.players), None) if source.run and "auto" in source.run.config else None


def without_copies(games: pd.DataFrame) -> pd.DataFrame:
    return games.drop_duplicates(["row", "evaluation", "number"])


def rules_of(result: Result) -> dict[str, Any]:
    """The part of the protocol that is the same in every game."""
    rules = {name: result["protocol"][name] for name in Protocol().describe()}
    # A takeover's episodes are rounded up to whole rounds of its demonstrations.
    return rules | ({"episodes": None} if rules["takeover"] else {})


def origin_of(result: Result) -> dict[str, Any]:
    """The part that the runs of one game must share: its version, and the starts' dataset."""
    return switches_of(result) | {"dataset": result["protocol"].get("dataset")}


def row_name(source: Source, settings: Mapping[str, Any]) -> str:
    return " ".join([source.agent or "unnamed", *(f"{k}={v}" for k, v in settings.items())])


def row_settings(sources: list[Source], datasets: Datasets) -> Iterator[tuple[Source, dict, str]]:
    """Each source, the settings that name its row, and its seed.

    Only finished runs with equal settings and different seeds share a row.
    """
    recipes = {source: _recipe(source, datasets) for source in sources}
    distinct = {(x.agent, x.game, json_checksum(recipe)): x for x, recipe in recipes.items()}
    varied: dict[str | None, set[str]] = defaultdict(lambda: {*PARTIAL, "folds"})
    for one, other in combinations(distinct.values(), 2):
        if (one.agent, one.game) == (other.agent, other.game):
            ours, theirs = recipes[one], recipes[other]
            names = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
            # Name the cause of a difference, and not the defaults that follow from it.
            asked = {"dataset", *_asked(one.run), *_asked(other.run)}
            varied[one.agent] |= names & {"result", "init"} or names & {*asked, "code"} or names
    versions: dict[object, dict[str, Source]] = defaultdict(dict)
    for source, recipe in recipes.items():
        settings = {name: x for name, x in recipe.items() if name in varied[source.agent]}
        if any(play_of(result)["from_ram"] for result in source.results):
            settings["observation"] = "ram"
        weights = source.results[0].get("weights") or json_checksum(source.results[0]["episodes"])
        seed = str(source.run.settings["seed"]) if source.run else weights
        # Equal weights are a copy. Other weights of one seed, or of partial runs, get a new row.
        # The folds of a cross-validation are parts of one seed.
        fold = source.run and "folds" in recipe and source.run.settings["fold"]
        slot = "partial" if PARTIAL & recipe.keys() else (seed, fold)
        seen = versions[source.game, row_name(source, settings), slot]
        first = seen.setdefault(weights, source)
        yield source, settings | ({} if weights == next(iter(seen)) else {"run": first.name}), seed


def settings_of(run: Run, datasets: Datasets, asked: bool = True) -> dict[str, Any]:
    """Without the seed and the machine's. With `asked`, also without what `auto` picked."""
    settings = run.config["auto"]["asked"] if asked and "auto" in run.config else run.settings
    ignored = {"seed", "online_frames", "snapshots", *MACHINE_SETTINGS}
    if folds := folds_of(run):  # defaults such as the budget follow from each fold's data
        kept = set(_asked(run)) - {"fold"}
        settings = {name: x for name, x in settings.items() if name in kept} | {"folds": folds}
    if run.settings.get("subset", "").startswith("random:"):  # and from each seed's
        ignored |= {"subset_seed", *FROM_THE_DATA} - set(_asked(run))
    if version := run.config.get("agent_code") or run.config.get("class_checksum"):
        settings = settings | {"code": version[-16:-8]}
    facts = run.config["dataset"]
    dataset = {"dataset": datasets.names.get(facts["fingerprint"], facts["path"])}
    return {name: x for name, x in settings.items() if name not in ignored} | dataset


def _recipe(source: Source, datasets: Datasets) -> dict[str, Any]:
    """All that must be equal for two sources to be seeds of one experiment."""
    if source.run:
        return _run_recipe(source.run, datasets)
    if source.agent in (None, "policy") or source.results[0].get("run"):
        return {"result": Path(source.name).as_posix().removesuffix(".json")}
    return {"result": "outside"}  # its user gave it a name, under which results count as seeds


def _run_recipe(run: Run, datasets: Datasets, later: tuple[Path, ...] = ()) -> dict[str, Any]:
    """`later` are the runs that began from it. In format 1, one may have replaced its origin."""
    recipe = settings_of(run, datasets) | {"rollouts": run.config["online_frames"] > 0}
    recipe |= {"snapshot": run.config["snapshot"]} if "snapshot" in run.config else {}
    recipe |= {} if run.config.get("finished", True) else {"unfinished": True}
    if not recipe.get("init"):
        return recipe
    # --init counts as that run's recipe and not its path, so each seed may have its own clone.
    origin, later = _origin(run), (*later, run.path.resolve())
    if origin is None or origin.path.resolve() in later:
        weights = (run.config["init"] or {}).get("weights")
        return recipe | ({"init": f"{recipe['init']}@{weights:.8}"} if weights else {})
    own = {"dataset", "rollouts", *BUDGETS, *_asked(run)}
    recipe = {k: x for k, x in recipe.items() if k in own or x != origin.settings.get(k)}
    theirs = {f"init.{k}": x for k, x in _run_recipe(origin, datasets, later).items()}
    return recipe | {"init": origin.config["agent"]} | theirs


def _origin(run: Run) -> Run | None:
    """The run of --init, unless it is gone, or has since been replaced or trained further."""
    with suppress(LfdError, OSError):
        origin, recorded = Run(run.settings["init"]), run.config["init"] or {}
        now = {"id": origin.config["id"], "weights": origin._checksum()}
        if all(x is None or recorded.get(name, x) == x for name, x in now.items()):
            return origin
    return None


def _asked(run: Run | None) -> Iterable[str]:
    """The names of the settings that the user gave, or all if that was not recorded."""
    if run is None:
        return ()
    asked = run.config.get("auto", run.config).get("asked")
    return run.settings if asked is None else asked
