from typing import Any

import lfd
from lfd.commands.flags import parse
from lfd.commands.text import number, table
from lfd.evaluation.protocol import Protocol


def run(argv: list[str]) -> dict[str, Any]:
    groups = {"protocol": Protocol()}
    return lfd.evaluate(**parse("evaluate", lfd.evaluate, argv, groups, hidden=["agent", "game"]))


def show(result: dict[str, Any]) -> str:
    protocol, episodes = result["protocol"], result["episodes"]
    lines = [
        f"{result['game']}: {len(episodes)} episodes, {protocol['starts']} starts, sticky "
        f"{protocol['sticky']:g}, at most {protocol['max_frames']:,} frames, "
        f"seed {protocol['seed']}"
    ]
    if result["demonstrations"]:
        lines.append(
            f"openings from {result['demonstrations']} demonstration(s): on average "
            f"{_mean(episodes, 'human_frames')} frames and {_mean(episodes, 'human_score')} "
            f"points, {'' if protocol['include_prefix'] else 'not '}counted in the scores"
        )
    if result["online_frames"]:
        lines.append(f"the run was chosen with {result['online_frames']:,} online frames")
    rows = [
        (
            player["player"],
            number(player["mean"]),
            " to ".join(map(number, player["ci95"])),
            _mean(player["episodes"], "frames"),
            sum(episode["truncated"] for episode in player["episodes"]),
        )
        for player in result.get("players", {"": result}).values()
    ]
    header = ("player", "score", "95% interval", "frames", "cut short")
    return "\n".join([*lines, "", table([header, *rows])])


def _mean(episodes: list[dict[str, Any]], key: str) -> str:
    return number(sum(episode[key] for episode in episodes) / len(episodes))
