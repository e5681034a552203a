"""The commands that play runs, and show their scores."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lfd
from lfd.agents.players import PlaySettings
from lfd.commands.data import show_preprocess
from lfd.commands.flags import parse
from lfd.common.settings import flag
from lfd.common.text import number, table
from lfd.play.protocol import Protocol, in_words
from lfd.results.scores import REFERENCES, saw_ram


def run_evaluate(argv: list[str]) -> dict[str, Any]:
    groups = {"protocol": Protocol(), "play": PlaySettings()}
    return lfd.evaluate(**parse("evaluate", lfd.evaluate, argv, groups, hidden=["agent", "game"]))


def show_evaluate(result: dict[str, Any]) -> str:
    protocol, episodes = result["protocol"], result["episodes"]
    lines = [f"{result['game']}: {len(episodes)} episodes, {in_words(protocol)}"]
    players = result.get("players", {"": result}).values()
    if changed := {k: v for player in players for k, v in player["play_settings"].items()}:
        lines.append("play settings: " + ", ".join(f"{flag(k)} {v}" for k, v in changed.items()))
    if result["demonstrations"]:
        lines.append(
            f"openings from {result['demonstrations']} demonstration(s): on average "
            f"{_mean(episodes, 'human_frames')} frames and {_mean(episodes, 'human_score')} "
            f"points, {'' if protocol['include_prefix'] else 'not '}counted in the scores"
        )
    if result["online_frames"] is not None:
        lines.append(f"online frames used to train or choose the run: {result['online_frames']:,}")
    if simulated := [p for p in players if p["lookahead"]]:
        frames = sum(player["simulated_frames"] for player in simulated)
        lines.append(f"looked ahead, over {frames:,} simulated frames: this is no policy's score")
    if any(map(saw_ram, players)):
        lines.append("played from the console's RAM: this is no score from pictures")
    elif any(player["player"] not in REFERENCES for player in players):
        lines.append(f"observation: {result['observation']}")
    if "videos" in result:
        lines.append(f"videos: {len(result['videos'])} in {Path(result['videos'][0]).parent}")
    if "path" in result:
        lines.append(f"saved as {result['path']}")
    if "takeover" in result:
        lines += ["", _takeover_table(result)]
    rows = [
        (
            player["player"],
            number(player["mean"]),
            _interval(player),
            _mean(player["episodes"], "frames"),
            sum(episode["truncated"] for episode in player["episodes"]),
        )
        for player in players
    ]
    header = ("player", "score", "95% interval", "frames", "cut short")
    return "\n".join([*lines, "", table([header, *rows])])


def _takeover_table(result: dict[str, Any]) -> str:
    players = result["players"]
    rows = [
        ["handover at", "demonstrator", *(x for name in players for x in (name, "95% interval"))]
    ]
    for points in zip(*(player["takeover"] for player in players.values()), strict=True):
        scores = (x for point in points for x in (number(point["mean"]), _interval(point)))
        rows.append(
            [
                f"{points[0]['human_fraction']:.0%}",
                number(points[0]["human_further_score"]),
                *scores,
            ]
        )
    return table(rows)


def _interval(scores: dict[str, Any]) -> str:
    return " to ".join(map(number, scores["ci95"]))


def _mean(episodes: list[dict[str, Any]], key: str) -> str:
    return number(sum(episode[key] for episode in episodes) / len(episodes))


def run_estimate(argv: list[str]) -> dict[str, Any]:
    return lfd.estimate(**parse("estimate", lfd.estimate, argv, hidden=["agent"]))


def show_estimate(result: dict[str, Any]) -> str:
    values = {**result["players"], "(the demonstrators)": result["demonstrators"]}
    rows = [("player", "estimated return"), *((name, f"{x:.3f}") for name, x in values.items())]
    head = f"{result['game']}: fitted on {result['samples']:,} recorded steps; no game was played"
    return f"{head}\n\n{table(rows)}"


def run_collect(argv: list[str]) -> dict[str, Any]:
    groups = {"protocol": Protocol(), "play": PlaySettings()}
    return lfd.collect(**parse("collect", lfd.collect, argv, groups, hidden=["agent", "game"]))


show_collect = show_preprocess


def run_sweep(argv: list[str]) -> dict[str, Any]:
    return lfd.sweep(**parse("sweep", lfd.sweep, argv))


def show_sweep(result: dict[str, Any]) -> str:
    runs = result["runs"]
    trained, played = (sum(run[key] for run in runs) for key in ("trained", "evaluations_played"))
    return (
        f"{result['path']}: all {len(runs)} runs are finished; this time {trained} were trained "
        f"and {played} evaluations played.\n"
        f"For their scores: lfd compare {shlex.quote(result['path'])}"
    )


@dataclass(frozen=True)
class Choice(Protocol):
    """Which evaluations to take, where the runs have several. Only the flags given count."""

    def __post_init__(self) -> None:
        pass  # a part of a protocol need not be a valid one


def run_compare(argv: list[str]) -> dict[str, Any]:
    return lfd.compare(**parse("compare", lfd.compare, argv, {"protocol": Choice()}))


def show_compare(result: dict[str, Any]) -> str:
    return result["text"]


def run_report(argv: list[str]) -> dict[str, Any]:
    return lfd.report(**parse("report", lfd.report, argv, hidden=["agent"]))


def show_report(result: dict[str, Any]) -> str:
    lines = [f"wrote {result['path']}"]
    if figures := result["figures"]:
        lines.append(f"and {len(figures)} files in {Path(figures[0]).parent}")
    return " ".join(lines)
