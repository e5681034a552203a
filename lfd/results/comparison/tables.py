"""A comparison as plain text or CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lfd.common.errors import log
from lfd.common.text import count, inert, number, signed, table
from lfd.play.protocol import in_words
from lfd.results.comparison.scales import SCALES

Result = Mapping[str, Any]


@dataclass(frozen=True)
class Block:
    title: str
    lines: list[list[str]]
    """The header first. Each has an agent, a player, figures, and then `facts` more cells."""
    facts: int = 0


def as_text(result: Result) -> str:
    blocks = [*raw_blocks(result), *filter(None, (scaled_block(result, x) for x in SCALES))]
    texts = [f"{block.title}\n{table(block.lines, left=2)}" for block in blocks]
    return "\n\n".join(filter(None, [*texts, "\n".join(result["notes"])]))


def raw_blocks(result: Result) -> Iterator[Block]:
    """In the games' own points: the scores, those that stand apart, and the differences."""
    rules, games = result["protocol"], result["games"]
    plain = [_scores(row, "online_frames") for row in result["rows"] if not _apart(row)]
    means = [anchors["demonstrators"] for anchors in games.values()]
    plain.append(
        ["demonstrators", "", *("-" if x is None else number(x) for x in means), *[""] * 3]
    )
    title = f"Raw scores with 95% intervals: {rules['episodes']} episodes, {in_words(rules)}."
    header = ["agent", "player", *games, "observation", "runs", "online frames"]
    yield Block(title, [header, *plain], 3)
    if lines := [_scores(row, "online_frames") for row in result["rows"] if _apart(row) == "RAM"]:
        title = "From the console's RAM, so these are no scores from pictures."
        yield Block(title, [header, *lines], 3)
    if ahead := [row for row in result["rows"] if row["lookahead"]]:
        header = [*header, "simulated frames"]
        lines = [_scores(row, "online_frames", "simulated_frames") for row in ahead]
        title = "With look-ahead in copies of the emulator, so these are no policy's scores."
        yield Block(title, [header, *lines], 4)
    for kind in ("", "RAM", "look-ahead"):
        if found := [each for each in result["differences"] if _apart(each) == kind]:
            title = (
                f"Differences{kind and f' of the {kind} scores'} from "
                f"{' '.join(result['against']['label'])}, paired by start. P is the probability "
                "of improvement: of scoring more from the same start."
            )
            header = ["agent", "player", *games, "observation"]
            yield Block(title, [header, *_differences(found, games)], 1)


def scaled_block(result: Result, scale: str) -> Block | None:
    """None if no row has a score on that scale; a note says why."""
    rows = [row for row in result["rows"] if not _apart(row)]
    if not any(row[scale] for row in rows):
        return None
    lines = [["agent", "player", "mean", "IQM", "observation"]]
    for row in rows:
        cells = [
            _spread(x["value"], x["ci95"], "{:z.2f}".format) for x in (row[scale] or {}).values()
        ]
        lines.append([*row["label"], *(cells or "--"), row["observation"]])
    return Block(f"{scale.capitalize()} scale: {SCALES[scale]}", lines, 1)


def _apart(row: Result) -> str:
    """Why a row does not stand among the scores from pictures, if it does not."""
    return "look-ahead" if row["lookahead"] else "RAM" if row["from_ram"] else ""


def _scores(row: Result, *frames: str) -> list[str]:
    scores = row["games"].values()
    cells = [_spread(s["mean"], s["ci95"], number) if s else "-" for s in scores]
    counts = [len(s["runs"]) if s else 0 for s in scores]
    runs = str(counts[0]) if len(set(counts)) == 1 else "/".join(map(str, counts))
    facts = ["", ""] if row["reference"] else [runs, *(count(row[name]) for name in frames)]
    return [*row["label"], *cells, row["observation"], *facts]


def _differences(found: list[Result], games: Mapping[str, Any]) -> list[list[str]]:
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for each in found:
        spread = _spread(each["mean"], each["ci95"], signed)
        text = f"{spread}, P {each['probability_of_improvement']:.2f}"
        cells.setdefault((*each["label"], each["observation"]), {})[each["game"]] = text
    return [
        [*label, *(row.get(game, "-") for game in games), observation]
        for (*label, observation), row in cells.items()
    ]


def _spread(value: float, interval: list[float], text: Callable[[float], str]) -> str:
    return f"{text(value)} ({' to '.join(map(text, interval))})"


def as_csv(result: Result) -> str:
    """A line for each figure, with the game `all` for the aggregates."""
    for note in result["notes"]:
        log.warning("%s", note)
    header = "agent,player,game,scale,statistic,value,low,high,runs,resampled,online_frames"
    header += ",observation"
    lines = [line for row in result["rows"] for line in _csv_lines(row)]
    for game, anchors in result["games"].items():
        lines.append(["demonstrators", "", game, "raw", "mean", anchors["demonstrators"]])
    for each in result["differences"]:
        name, chance = [*each["label"], each["game"], "raw"], "probability_of_improvement"
        lines += [[*name, "difference", each["mean"], *each["ci95"]], [*name, chance, each[chance]]]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns := header.split(","), lineterminator="\n")
    writer.writeheader()
    writer.writerows(dict(zip(columns, map(inert, line), strict=False)) for line in lines)
    return text.getvalue().rstrip("\n")


def _csv_lines(row: Result) -> Iterator[list[Any]]:
    name, rest = row["label"], (row["online_frames"], row["observation"])
    played = {game: scores for game, scores in row["games"].items() if scores}
    for game, scores in played.items():
        facts = [len(scores["runs"]), scores["resampled"], *rest]
        yield [*name, game, "raw", "mean", scores["mean"], *scores["ci95"], *facts]
        yield from ([*name, game, x, "mean", scores[x], None, None, *facts] for x in SCALES)
    resampled = " and ".join(sorted({scores["resampled"] for scores in played.values()}))
    facts = [sum(len(scores["runs"]) for scores in played.values()), resampled, *rest]
    for scale in SCALES:
        for statistic, x in (row[scale] or {}).items():
            yield [*name, "all", scale, statistic, x["value"], *x["ci95"], *facts]
    if row["lookahead"]:
        yield [*name, "all", "", "simulated_frames", row["simulated_frames"]]
