"""What an evaluation says of its episodes, and the results that a run has saved."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lfd.common.errors import LfdError
from lfd.common.files import is_record, json_checksum, write_record
from lfd.play.protocol import Protocol
from lfd.results.statistics import mean_interval
from lfd.runs.config import FORMAT_VERSION
from lfd.runs.run import Run, evaluation_name

REFERENCES = ("random", "noop", "tape")
"""The players that every run has beside its agent's."""
FEW_DEMONSTRATIONS = 5


def summary(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [episode["score"] for episode in episodes]
    demonstrations = [episode.get("demonstration") for episode in episodes]
    return {
        "mean": float(np.mean(scores)),
        "ci95": list(mean_interval(scores, demonstrations)),
        "demonstrations": len(set(demonstrations) - {None}),
        "episodes": episodes,
    }


def takeover_curve(episodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each point of handover, the player's further score beside the demonstrators'."""
    curve = []
    for fraction in sorted({episode["human_fraction"] for episode in episodes}):
        here = [episode for episode in episodes if episode["human_fraction"] == fraction]
        human = float(np.mean([episode["human_further_score"] for episode in here]))
        scores = {key: value for key, value in summary(here).items() if key in ("mean", "ci95")}
        curve.append({"human_fraction": fraction, **scores, "human_further_score": human})
    return curve


def play_settings(result: Mapping[str, Any]) -> dict[str, Any]:
    """What was changed for this evaluation. The references have nothing to change."""
    return {} if result["player"] in REFERENCES else dict(result.get("play_settings") or {})


def looked_ahead(result: Mapping[str, Any]) -> bool:
    return result["player"] not in REFERENCES and bool(result.get("lookahead"))


def saw_ram(result: Mapping[str, Any]) -> bool:
    return result["player"] not in REFERENCES and result.get("observation") == "ram"


def player_label(result: Mapping[str, Any]) -> str:
    """Such as `beta`, `beta,temperature=0.5` or `beta,lookahead`. Labels are never pooled."""
    changes = dict(sorted(play_settings(result).items()))
    if looked_ahead(result):
        how = result["lookahead"]
        changes |= {"lookahead": True, **how} if isinstance(how, dict) else {"lookahead": how}
    words = (name if value is True else f"{name}={value}" for name, value in changes.items())
    return ",".join([result["player"], *words])


def newest(results: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The last result of each `player_label` under each protocol.

    A rule that lfd has gained since a result was saved counts as having had its default.
    """
    last = {}
    for result in results:
        rules = Protocol().describe() | result["protocol"]
        rules["sticky"] = float(rules["sticky"])  # from Python it may be 0 or 0.0
        rules["prefix_fraction"] = rules["prefix_fraction"] and [
            *map(float, rules["prefix_fraction"])
        ]
        last[player_label(result), json_checksum(rules)] = result | {"protocol": rules}
    return list(last.values())


def saved_results(run: Run) -> list[dict[str, Any]]:
    """The newest results of the run's players as they were trained, with nothing changed."""
    return [r for r in newest(run.evaluations()) if player_label(r) == r["player"]]


def record_path(out: Path, result: dict[str, Any], overwrite: bool) -> Path:
    """Where a result will go, of which all but the scores is known: `out`, or a file in it."""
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


def save_record(path: Path, result: dict[str, Any]) -> None:
    write_record(path, "evaluation", FORMAT_VERSION, result)
