"""Lay out a comparison as plain text, CSV or LaTeX. The report shows the same blocks as HTML."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lfd.common.errors import log
from lfd.common.text import count, inert, number, signed, table, with_interval
from lfd.play.protocol import in_words
from lfd.results.scales import SCALES
from lfd.results.scores import Result

TEMPLATES = Path(__file__).with_name("templates")
APART = {
    "RAM": ("Scores from RAM", "these players read the console's memory, and see no frames."),
    "look-ahead": ("Scores with look-ahead", "they use the emulator, so they are no policy's."),
}
CSV = [
    *("agent", "player", "game", "scale", "statistic", "value", "low", "high"),
    *("runs", "resampled", "online_frames", "observation", "demonstrations"),
]
ONE_DEMONSTRATION = " * The starts come from one demonstration, so the interval holds for it alone."
LATEX_GAMES_ABREAST = 3
LATEX_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # or a preceding \\ would take them as its options
    **{mark: f"\\{mark}{{}}" for mark in "~^`"},
    **{mark: f"\\texttt{{\\char{ord(mark)}}}" for mark in '\\<>|"'},
}


class Block(NamedTuple):
    title: str
    caption: str
    lines: list[list[str]]
    """The header first: the agent, the player, the figures, and from `observation` on the facts."""


def figures(result: Result) -> Iterator[Result]:
    """Each number of a comparison, with its row's facts. Aggregates have the game `all`."""
    for row in result["rows"]:
        played = {game: scores for game, scores in row["games"].items() if scores}
        for game, scores in played.items():
            facts = row | scores | {"game": game, "runs": scores["seeds"]}
            yield _figure(facts, "raw", "mean", scores["mean"], scores["ci95"])
            yield from (_figure(facts, scale, "mean", scores[scale]) for scale in SCALES)
            yield _figure(facts, "", "cut_short", scores["cut_short"])
            yield from (_point(facts | x, x["mean"], x["ci95"]) for x in scores["takeover"])
        resampled = " and ".join(sorted({scores["resampled"] for scores in played.values()}))
        runs = sum(scores["seeds"] for scores in played.values())
        facts = row | {"game": "all", "runs": runs, "resampled": resampled}
        facts["demonstrations"] = min(scores["demonstrations"] for scores in played.values())
        for scale in SCALES:
            yield from (_figure(facts, scale, name, **x) for name, x in (row[scale] or {}).items())
        if row["lookahead"]:
            yield _figure(facts, "", "simulated_frames", row["simulated_frames"])
    for game, anchors in result["games"].items():
        facts = {"label": ["demonstrators", ""], "game": game}
        yield _figure(facts, "raw", "mean", anchors["demonstrators"])
        yield from (_point(facts | x, x["human_further_score"]) for x in anchors["takeover"])
    for each in (each | {"runs": None} for each in result["differences"]):
        yield _figure(each, "raw", "difference", each["mean"], each["ci95"])
        yield _figure(each, "raw", "probability_of_improvement", each["probability_of_improvement"])


def _figure(facts: Result, scale: str, name: str, value: float, ci95: list | None = None) -> Result:
    (agent, player), (low, high) = facts["label"], ci95 or (None, None)
    apart = "look-ahead" if facts.get("lookahead") else "RAM" if facts.get("from_ram") else ""
    figure = {"scale": scale, "statistic": name, "value": value, "low": low, "high": high}
    short = {"reference": player, "demonstrators": "demonstrator"}.get(agent, f"{agent}: {player}")
    names = {"agent": agent, "player": player, "name": short}
    return facts | figure | names | {"ci95": ci95, "apart": apart}


def _point(facts: Result, value: float, ci95: list | None = None) -> Result:
    name = f"from {100 * facts['human_fraction']:.3g}%"
    return _figure(facts | {"curve": "takeover", "cut_short": 0}, "raw", name, value, ci95)


def blocks(result: Result, scales: Iterable[str] = SCALES) -> Iterator[Block]:
    """Raw scores, differences, and the scales. Scores from RAM or look-ahead stand apart."""
    rules, games, every = result["protocol"], result["games"], list(figures(result))

    def block(title: str, caption: str, columns: Collection[str], **wanted: str) -> Iterator[Block]:
        """A line for each row that has `wanted` figures; `columns` are games or statistics."""
        lines: dict[tuple[str, str], dict[str, str]] = {}
        for figure in (x for x in every if wanted.items() <= x.items() and x["value"] is not None):
            line = lines.setdefault((figure["agent"], figure["player"]), _line(figure, columns))
            line[figure["game" if columns is games else "statistic"]] = _cell(figure)
        if lines:
            cells = pd.DataFrame(lines.values()).fillna("").rename(columns={"iqm": "IQM"})
            caption += ONE_DEMONSTRATION * any(")*" in x for x in cells.iloc[:, 2:].to_numpy().flat)
            yield Block(title, caption, [cells.columns.tolist(), *cells.to_numpy().tolist()])

    plain = "Raw scores with 95% intervals", f"{rules['episodes']} episodes, {in_words(rules)}."
    for kind, heading in {"": plain, **APART}.items():
        yield from block(*heading, games, apart=kind, scale="raw", statistic="mean")
    for game in games:
        points = [x["statistic"] for x in every if "curve" in x]
        title, caption = f"Takeover in {game}", "the points from each handover on."
        yield from block(title, caption, points, apart="", game=game, curve="takeover")
    for kind in ("", *APART) if result["against"] else ():
        title = f"Differences{kind and f' of the {kind} scores'} from "
        title += " ".join(result["against"]["label"])
        caption = "paired by start. P is the probability of scoring more from the same start."
        yield from block(title, caption, games, apart=kind, statistic="difference")
    for scale in scales:
        title = f"{scale.capitalize()} scale"
        yield from block(title, SCALES[scale], ["mean", "iqm"], apart="", scale=scale, game="all")


def _line(figure: Result, columns: Iterable[str]) -> dict[str, str]:
    line = {"agent": figure["agent"], "player": figure["player"], **dict.fromkeys(columns, "-")}
    if "observation" not in figure:  # the demonstrators
        return line
    line["observation"] = figure["observation"]
    if "seeds" in figure and not figure["reference"]:
        seeds = [str(scores["seeds"] if scores else 0) for scores in figure["games"].values()]
        line["seeds"] = "/".join(seeds) if len(set(seeds)) > 1 else seeds[0]
    frames = ["online_frames", "simulated_frames"] if figure["lookahead"] else ["online_frames"]
    return line | {name.replace("_", " "): count(figure[name]) for name in frames}


def _cell(figure: Result) -> str:
    is_difference = figure["statistic"] == "difference"
    form = signed if is_difference else number if figure["scale"] == "raw" else "{:z.2f}".format
    text = with_interval(figure["value"], figure["ci95"], form)
    text += "*" if figure["ci95"] and figure["demonstrations"] == 1 else ""
    if is_difference:
        return f"{text}, P {figure['probability_of_improvement']:.2f}"
    return f"{text}, {figure['cut_short']} cut short" if figure.get("cut_short") else text


def as_text(result: Result) -> str:
    texts = [f"{x.title}: {x.caption}\n{table(x.lines, left=2)}" for x in blocks(result)]
    return "\n\n".join(filter(None, [*texts, "\n".join(result["notes"])]))


def as_csv(result: Result) -> str:
    for note in result["notes"]:
        log.warning("%s", note)
    cells = [[inert(x.get(name)) for name in CSV] for x in figures(result)]
    lines = pd.DataFrame(cells, columns=CSV, dtype=object)
    return lines.to_csv(index=False, lineterminator="\n").rstrip("\n")


def as_latex(result: Result) -> str:
    """One captioned table. Titles would widen it, so the caption explains its panels by letter."""
    shown = list(blocks(result, ["normalized"] * (len(result["games"]) > 1)))
    captions, panels = [], []
    for index, (title, caption, lines) in enumerate(shown):
        letter = f"({chr(ord('a') + index)}) " * (len(shown) > 1)
        captions.append(f"{letter}{title}: {caption}")
        lines[0][0], end = f"{letter}agent", [*lines[0], "observation"].index("observation")
        for first in range(2, end, LATEX_GAMES_ABREAST):
            last = first + LATEX_GAMES_ABREAST  # the facts follow the last games
            header, *rows = ([*x[:2], *x[first : last if last < end else None]] for x in lines)
            panels += [[header], rows]
    width = max(len(panel[0]) for panel in panels)
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join([*map(_escaped, x), *[""] * (width - len(x))]) + r" \\" for x in panel)
        for panel in panels
    )
    texts = {"caption": _escaped(" ".join(captions)), "notes": _escaped(" ".join(result["notes"]))}
    template = (TEMPLATES / "table.tex").read_text().rstrip()
    return template % (texts | {"columns": "ll" + "r" * (width - 2), "body": body})


def _escaped(text: str) -> str:
    """Letters that pdflatex's default fonts lack become their code points."""
    text = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]", lambda letter: f"<U+{ord(letter[0]):04X}>", text)
    return text.translate(str.maketrans(LATEX_ESCAPES)).replace("--", "-{}-")


FORMATS = {"table": as_text, "csv": as_csv, "latex": as_latex}
