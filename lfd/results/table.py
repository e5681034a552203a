"""The one table of scores, with a row for each game played, and the estimates made from it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.errors import LfdError
from lfd.common.files import json_checksum
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.scores import REFERENCES, Result, player_label
from lfd.results.sources import Datasets, Source
from lfd.results.statistics import Estimate, mean
from lfd.runs.run import MODEL, TAPE, Run
from lfd.training.config import BUDGETS, MACHINE_SETTINGS

START = ["demonstration", "start", "human_frames"]
EPISODE = {"score": np.nan, "frames": np.nan, "truncated": False, "human_frames": 0}
EPISODE |= {"human_fraction": np.nan, "human_further_score": np.nan}
"""The columns that come from an episode, and their values where it has none."""
ALWAYS_NAMED = {"snapshot": True, "unfinished": True, "observation": "ram"}
"""These part rows even across games. True stands for any value."""


def games_table(chosen: Mapping[Source, Iterable[Result]], datasets: Datasets) -> pd.DataFrame:
    """Beside the START and EPISODE columns, it has:

    - `source`, `result`, `game`: where the game came from.
    - `rules`, `origin`: keys of its protocol. Scores compare only where both are equal.
    - `row`: the key of its row in a comparison, which shows `name`, `settings` and `label`.
    - `seed`: which of the row's independent trainings played it. A reference has only one.
    - `evaluation`: equal for copies, which `once` drops.
    - `reference`, `rival`, `baseline`: its part in a comparison.
    """
    records = []
    for source, settings, seed in row_settings(list(chosen), datasets):
        for result in sorted(chosen[source], key=player_label):
            label, episodes = player_label(result), result["episodes"]
            row = {"name": row_name(source, settings), "settings": settings, "seed": seed}
            if reference := label in REFERENCES:
                row = {"name": "reference", "settings": {}, "seed": ""}
            key = json.dumps([row["name"], label, reference or source.run is None])
            protocol = {"rules": rules_of(result), "origin": origin_of(result)}
            copies = [key, row["seed"], source.game, result["protocol"], episodes]
            row |= {name: json.dumps(value) for name, value in protocol.items()}
            row |= {"source": source, "result": result, "game": source.game, "label": label}
            row |= {"row": key, "evaluation": json_checksum(copies), "reference": reference}
            for index, episode in enumerate(episodes):
                played = {name: episode.get(name, default) for name, default in EPISODE.items()}
                played["demonstration"] = episode.get("demonstration")
                records.append(
                    row | played | {"number": index, "start": episode.get("seed", index)}
                )
    table = pd.DataFrame(records).astype(
        {"score": float, "truncated": bool, "demonstration": float}
    )
    return table.fillna({"demonstration": -1}).assign(rival=~table["reference"], baseline=False)


def once(games: pd.DataFrame) -> pd.DataFrame:
    return games.drop_duplicates(["evaluation", "number"])


def rivals(table: pd.DataFrame) -> pd.DataFrame:
    """The games to set against the baseline: not its own, nor a copy of them."""
    is_baseline = table["evaluation"].isin(table["evaluation"][table["baseline"]])
    return once(table[table["rival"] & ~is_baseline])


def rules_of(result: Result) -> dict[str, Any]:
    """The part of the protocol that is the same in every game."""
    rules = {name: result["protocol"][name] for name in Protocol().describe()}
    # A takeover's episodes are rounded up to whole rounds of its demonstrations.
    return rules | ({"episodes": None} if rules["takeover"] else {})


def origin_of(result: Result) -> dict[str, Any]:
    """The part that the runs of one game must share: its version, and the starts' dataset."""
    return switches_of(result) | {"dataset": result["protocol"].get("dataset")}


def estimate(games: pd.DataFrame) -> Estimate:
    """The mean score of one row in one game."""
    scores = _by_start(games)
    return mean(_filled(scores), scores.index.get_level_values(0))


def paired(games: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, Any] | None:
    """One row less another, on the starts that both played; None if there are none.

    The probability of improvement is that of Agarwal et al. 2021, taken within each start.
    """
    sides = _by_start(games), _by_start(baseline)
    if (shared := sides[0].index.intersection(sides[1].index)).empty:
        return None
    (ours, theirs), demonstrations = (
        (_filled(x.loc[shared]) for x in sides),
        shared.get_level_values(0),
    )
    # Two players of the same runs share the luck of each seed.
    same_runs = set(games["source"]) == set(baseline["source"]) and ours.shape == theirs.shape
    difference = (
        mean(ours - theirs, demonstrations) if same_runs else mean(ours, demonstrations, theirs)
    )
    wins = (np.sign(ours[:, :, None] - theirs[:, None, :]) + 1) / 2
    return {
        "mean": difference.value,
        "ci95": difference.ci95,
        "probability_of_improvement": float(wins.mean()),
        "starts": len(shared),
        "demonstrations": len(set(demonstrations) - {-1}),
    }


def _by_start(games: pd.DataFrame) -> pd.DataFrame:
    """Scores [starts, seeds]."""
    return games.groupby([*START, "seed"])["score"].mean().unstack()


def _filled(scores: pd.DataFrame) -> np.ndarray:
    """Where a seed did not play a start: that start's mean, plus the seed's lead elsewhere."""
    values = scores.dropna(axis=1, how="all").to_numpy()
    by_start = np.nanmean(values, axis=1, keepdims=True)
    return np.where(np.isnan(values), by_start + np.nanmean(values - by_start, axis=0), values)


def row_name(source: Source, settings: Mapping[str, Any]) -> str:
    return " ".join([source.agent or "unnamed", *(f"{k}={v}" for k, v in settings.items())])


def row_settings(
    sources: list[Source], datasets: Datasets
) -> Iterator[tuple[Source, dict[str, Any], str]]:
    """Each source, the settings that name its row, and its seed.

    Only finished runs with equal settings and different seeds share a row.
    """
    recipes = {source: _recipe(source, datasets) for source in sources}
    distinct = defaultdict(dict)
    for source, recipe in recipes.items():
        distinct[source.agent, source.game].setdefault(json_checksum(recipe), source)
    varied = defaultdict(set)
    for (agent, _), group in distinct.items():
        for one, other in combinations(group.values(), 2):
            ours, theirs = recipes[one], recipes[other]
            names = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
            # Name the cause of a difference, and not the defaults that follow from it.
            asked = {"dataset", *_asked(one.run), *_asked(other.run)}
            varied[agent] |= names & {"result", "init"} or names & asked or names
    firsts = defaultdict(dict)
    for source, recipe in recipes.items():
        always = {k for k, x in ALWAYS_NAMED.items() if k in recipe and x in (True, recipe[k])}
        settings = {k: x for k, x in recipe.items() if k in varied[source.agent] | always}
        result = source.results[0]
        weights = result.get("weights") or json_checksum(result["episodes"])
        seed = str(source.run.settings["seed"]) if source.run else weights
        # A repeat of a seed is no new seed, and nor is a snapshot or an unfinished run.
        slot = "partial" if always - {"observation"} else seed
        seen = firsts[source.game, row_name(source, settings), slot]
        first = seen.setdefault(weights, source)
        yield source, settings | ({} if weights == next(iter(seen)) else {"run": first.name}), seed


def settings_of(run: Run, datasets: Datasets, asked: bool = True) -> dict[str, Any]:
    """Without the seed and the machine's. With `asked`, also without what `auto` picked."""
    settings = run.config["auto"]["asked"] if asked and "auto" in run.config else run.settings
    ignored = {"seed", "online_frames", "snapshots", *MACHINE_SETTINGS}
    facts = run.config["dataset"]
    dataset = {"dataset": datasets.names.get(facts["fingerprint"], facts["path"])}
    return {name: x for name, x in settings.items() if name not in ignored} | dataset


def _recipe(source: Source, datasets: Datasets) -> dict[str, Any]:
    """All that must be equal for two sources to be seeds of one experiment."""
    if run := source.run:
        recipe = _run_recipe(run, datasets)
    elif source.agent in (None, "policy") or source.results[0].get("run"):
        recipe = {"result": Path(source.name).as_posix().removesuffix(".json")}
    else:  # its user gave it a name, under which results count as seeds
        recipe = {"result": "outside"}
    seen = {r.get("observation") for r in source.results if r["player"] not in REFERENCES}
    return recipe | ({"observation": "ram"} if "ram" in seen else {})


def _run_recipe(run: Run, datasets: Datasets) -> dict[str, Any]:
    recipe = settings_of(run, datasets) | {"rollouts": run.config["online_frames"] > 0}
    recipe |= {"snapshot": run.config["snapshot"]} if "snapshot" in run.config else {}
    recipe |= {} if run.config.get("finished", True) else {"unfinished": True}
    if not recipe.get("init"):
        return recipe
    # --init counts as that run's recipe and not its path, so each seed may have its own clone.
    with suppress(LfdError, OSError):
        origin = Run(recipe["init"])
        weights, began = origin.path / MODEL, run.path / TAPE  # the tape is written at the start
        if weights.exists() and weights.stat().st_mtime_ns > began.stat().st_mtime_ns:
            return recipe | {"init": f"{recipe['init']} before {run.path}"}  # since replaced
        own = {"dataset", "rollouts", *ALWAYS_NAMED, *BUDGETS, *_asked(run)}
        recipe = {k: x for k, x in recipe.items() if k in own or x != origin.settings.get(k)}
        theirs = {f"init.{k}": x for k, x in _run_recipe(origin, datasets).items()}
        return recipe | {"init": origin.config["agent"]} | theirs
    return recipe


def _asked(run: Run | None) -> list[str]:
    """The names of the settings that the user gave, or all if that was not recorded."""
    if run and "auto" in run.config:
        return list(run.config["auto"]["asked"])
    return (run.config.get("asked") or list(run.settings)) if run else []
