"""One evaluation's result: its summary, its label, and its file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.errors import LfdError
from lfd.common.files import is_record, json_checksum, write_record
from lfd.play.protocol import Protocol
from lfd.results.statistics import estimate
from lfd.runs.config import EVALUATION_VERSION
from lfd.runs.run import Run, evaluation_name

Result = dict[str, Any]
REFERENCES = ("random", "noop", "tape")
"""The players that every run has beside its agent's. They never look at the screen."""
EPISODE = dict.fromkeys(["score", "frames", "human_fraction", "human_further_score"], np.nan)
EPISODE |= {"truncated": 0, "demonstration": -1, "human_frames": 0}
"""An episode's columns, and their values where it has none."""
FEW_DEMONSTRATIONS = 2
"""With fewer, an interval cannot cover how other demonstrations would differ."""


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


def save_record(path: Path, result: Result) -> None:
    write_record(path, "evaluation", EVALUATION_VERSION, result)
