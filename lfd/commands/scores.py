"""The commands that play runs, and show their scores."""

import shlex
from pathlib import Path
from typing import Any

import lfd
from lfd.agents.players import PlaySettings
from lfd.commands.data import show_preprocess
from lfd.commands.flags import parse
from lfd.common.settings import flag
from lfd.common.text import count, number, table, with_interval
from lfd.play.protocol import Protocol, in_words
from lfd.results.scores import play_of


def run_evaluate(argv: list[str]) -> dict[str, Any]:
    groups = {"protocol": Protocol(), "play": PlaySettings()}
    return lfd.evaluate(**parse("evaluate", lfd.evaluate, argv, groups, hidden=["agent", "game"]))


def show_evaluate(result: dict[str, Any]) -> str:
    protocol, episodes = result["protocol"], result["episodes"]
    played = f"{len(episodes)} episode{'s' * (len(episodes) > 1)}"
    lines = [f"{result['game']}: {played}, {in_words(protocol)}"]
    players = result.get("players", {"": result}).values()
    if changed := {k: v for player in players for k, v in player["play_settings"].items()}:
        lines.append("play settings: " + ", ".join(f"{flag(k)} {v}" for k, v in changed.items()))
    if result["demonstrations"]:
        lines.append(
            f"openings from {result['demonstrations']} demonstration(s): on average "
            f"{_mean(episodes, 'human_frames')} frames and {_mean(episodes, 'human_score')} "
            f"points, {'' if protocol['include_prefix'] else 'not '}counted in the scores"
        )
    lines.append(f"online frames used to train or choose the run: {count(result['online_frames'])}")
    if any(player["lookahead"] for player in players):
        frames = sum(player["simulated_frames"] for player in players)
        lines.append(f"looked ahead, over {frames:,} simulated frames: this is no policy's score")
    seen = {play_of(player)["observation"] for player in players} - {"none"}
    lines.append(f"observation: {'/'.join(seen) or 'none'}")
    if "ram" in seen:
        lines.append("played from the console's RAM: this is no score from the screen")
    if (videos := result.get("videos")) is not None:
        where = f" in {Path(videos[0]).parent}" if videos else ", as no life was lost"
        lines.append(f"videos: {len(videos)}{where}")
    if "path" in result:
        lines.append(f"saved as {result['path']}")
    if "takeover" in result:
        lines += ["", _takeover_table(result)]
    scope = ", for this demonstration alone" * (result["demonstrations"] == 1)
    rows = [("player", f"score (95% interval{scope})", "frames", "cut short")]
    for player in players:
        games, score = player["episodes"], with_interval(player["mean"], player["ci95"])
        cut_short = sum(game["truncated"] for game in games)
        rows.append((player["player"], score, _mean(games, "frames"), str(cut_short)))
    return "\n".join([*lines, "", table(rows)])


def _takeover_table(result: dict[str, Any]) -> str:
    players = result["players"]
    rows = [["handover at", "demonstrator", *players]]
    for points in zip(*(player["takeover"] for player in players.values()), strict=True):
        human = f"{points[0]['human_fraction']:.0%}", number(points[0]["human_further_score"])
        rows.append([*human, *(with_interval(point["mean"], point["ci95"]) for point in points)])
    return table(rows)


def _mean(episodes: list[dict[str, Any]], key: str) -> str:
    return number(sum(episode[key] for episode in episodes) / len(episodes))


def run_estimate(argv: list[str]) -> dict[str, Any]:
    return lfd.estimate(**parse("estimate", lfd.estimate, argv, hidden=["agent"]))


def show_estimate(result: dict[str, Any]) -> str:
    values = {**result["players"], "(the demonstrators)": result["demonstrators"]}
    rows = [("player", "estimated return"), *((name, f"{x:.3f}") for name, x in values.items())]
    head = f"{result['game']}: fitted on {result['samples']:,} recorded steps; no game was played"
    facts = f"observation: {result['observation']}; online frames: {result['online_frames']:,}"
    return f"{head}\n{facts}\n\n{table(rows)}"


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


class Choice(Protocol):
    """Which evaluations to take, where the runs have several. Only the flags given count."""


def run_compare(argv: list[str]) -> dict[str, Any]:
    return lfd.compare(**parse("compare", lfd.compare, argv, {"protocol": Choice()}))


def show_compare(result: dict[str, Any]) -> str:
    return result["text"]


def run_report(argv: list[str]) -> dict[str, Any]:
    return lfd.report(**parse("report", lfd.report, argv, hidden=["agent"]))


def show_report(result: dict[str, Any]) -> str:
    files = result["figures"]
    more = f" and {len(files)} files in {Path(files[0]).parent}" if files else ""
    return f"wrote {result['path']}{more}"
