"""One evaluation's result: its summary, its label, and its file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lfd.common.errors import LfdError
from lfd.common.files import is_record, json_checksum, write_record
from lfd.play.protocol import Protocol
from lfd.results.statistics import mean
from lfd.runs.run import FORMAT_VERSION, Run, evaluation_name

Result = dict[str, Any]
REFERENCES = ("random", "noop", "tape")
"""The players that every run has beside its agent's. They never look at the screen."""
FEW_DEMONSTRATIONS = 2
"""With fewer, an interval cannot cover how other demonstrations would differ."""


def summary(episodes: list[dict[str, Any]]) -> Result:
    demonstrations = np.array([episode.get("demonstration") for episode in episodes], float)
    found = mean(np.array([[episode["score"]] for episode in episodes], float), demonstrations)
    count = len(np.unique(demonstrations[~np.isnan(demonstrations)]))
    return {"mean": found.value, "ci95": found.ci95, "demonstrations": count, "episodes": episodes}


def takeover_curve(episodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each point of handover, the player's further score beside the demonstrators'."""
    curve = []
    for fraction in sorted({episode["human_fraction"] for episode in episodes}):
        here = [episode for episode in episodes if episode["human_fraction"] == fraction]
        human = float(np.mean([episode["human_further_score"] for episode in here]))
        scores = {key: value for key, value in summary(here).items() if key in ("mean", "ci95")}
        curve.append({"human_fraction": fraction, **scores, "human_further_score": human})
    return curve


def play_of(result: Result) -> dict[str, Any]:
    """How a result's games were played, and what the player saw."""
    own = result["player"] not in REFERENCES
    observation = (result.get("observation") or "grey") if own else "none"
    return {
        "player": result["player"],
        "play_settings": dict(own and result.get("play_settings") or {}),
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
    write_record(path, "evaluation", FORMAT_VERSION, result)
