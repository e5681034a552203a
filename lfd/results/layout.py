"""Lay out a comparison as plain text, CSV or LaTeX. The report shows the same blocks as HTML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lfd.common.errors import log
from lfd.common.text import count, inert, number, signed, table, with_interval
from lfd.play.protocol import in_words
from lfd.results.scales import SCALES
from lfd.results.scores import Result

APART = {
    "RAM": ("Scores from RAM", "these players read the console's memory, and see no frames."),
    "look-ahead": ("Scores with look-ahead", "they use the emulator, so they are no policy's."),
}
CSV_HEADER = "agent,player,game,scale,statistic,value,low,high,runs,resampled"
LATEX_GAMES = 3
"""How many stand side by side."""
LATEX_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # after a line's end they would belong to it
    **{mark: f"\\{mark}{{}}" for mark in "~^`"},
    **{mark: f"\\texttt{{\\char{ord(mark)}}}" for mark in '\\<>|"'},
}
LATEX = r"""\begin{table}
\centering
\caption{%(caption)s}
\smallskip\footnotesize\setlength{\tabcolsep}{4pt}
\sbox0{\begin{tabular}{%(columns)s}
\toprule
%(body)s
\bottomrule
\end{tabular}}
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\makebox[\linewidth]{\usebox0}
\par\smallskip\parbox{\linewidth}{\raggedright %(notes)s}
\end{table}"""


@dataclass(frozen=True)
class Block:
    title: str
    caption: str
    cells: pd.DataFrame
    """Text: the agent, the player, the figures, and from `observation` on the row's facts."""

    @property
    def lines(self) -> list[list[str]]:
        return [self.cells.columns.tolist(), *self.cells.fillna("").to_numpy().tolist()]


def blocks(result: Result, scales: tuple[str, ...] = (*SCALES,)) -> Iterator[Block]:
    """Raw scores, differences, and the scales. Scores from RAM or look-ahead stand apart."""
    rules, games, rows = result["protocol"], result["games"], result["rows"]
    humans = {
        g: "-" if x["demonstrators"] is None else number(x["demonstrators"])
        for g, x in games.items()
    }
    plain = ("Raw scores with 95% intervals", f"{rules['episodes']} episodes, {in_words(rules)}.")
    for kind, heading in {"": plain, **APART}.items():
        if (lines := [_raw(row) for row in rows if _apart(row) == kind]) or not kind:
            lines += [] if kind else [{"agent": "demonstrators", "player": "", **humans}]
            yield Block(*heading, pd.DataFrame(lines))
    for kind in ("", *APART):
        by_row: dict[Any, dict[str, str]] = {}
        for each in (each for each in result["differences"] if _apart(each) == kind):
            line = by_row.setdefault((*each["label"],), _line(each, dict.fromkeys(games, "-")))
            text = with_interval(each["mean"], each["ci95"], signed)
            line[each["game"]] = f"{text}, P {each['probability_of_improvement']:.2f}"
        if by_row:
            title = f"Differences{kind and f' of the {kind} scores'} from {' '.join(result['against']['label'])}"
            caption = "paired by start. P is the probability of scoring more from the same start."
            yield Block(title, caption, pd.DataFrame(by_row.values()))
    rows = [row for row in rows if not _apart(row)]
    for scale in (scale for scale in scales if any(row[scale] for row in rows)):
        lines = [_line(row, _aggregates(row[scale])) for row in rows]
        yield Block(f"{scale.capitalize()} scale", SCALES[scale], pd.DataFrame(lines))


def _apart(row: Result) -> str:
    return "look-ahead" if row["lookahead"] else "RAM" if row["from_ram"] else ""


def _line(row: Result, figures: dict[str, str], **facts: str) -> dict[str, str]:
    facts = {
        "observation": row["observation"],
        **facts,
        "online frames": count(row["online_frames"]),
    }
    facts |= {"simulated frames": count(row["simulated_frames"])} if row["lookahead"] else {}
    return {"agent": row["label"][0], "player": row["label"][1], **figures, **facts}


def _raw(row: Result) -> dict[str, str]:
    figures, seeds = (
        dict.fromkeys(row["games"], "-"),
        [str(x["seeds"] if x else 0) for x in row["games"].values()],
    )
    for game, scores in row["games"].items():
        if scores:
            cut = f", {scores['cut_short']} cut short" * bool(scores["cut_short"])
            figures[game] = with_interval(scores["mean"], scores["ci95"]) + cut
    runs = seeds[0] if len(set(seeds)) == 1 else "/".join(seeds)
    return _line(row, figures, seeds="" if row["reference"] else runs)


def _aggregates(found: Result | None) -> dict[str, str]:
    cells = [with_interval(x["value"], x["ci95"], "{:z.2f}".format) for x in (found or {}).values()]
    return dict(zip(("mean", "IQM"), cells or "--", strict=True))


def as_text(result: Result) -> str:
    texts = [f"{x.title}: {x.caption}\n{table(x.lines, left=2)}" for x in blocks(result)]
    return "\n\n".join(filter(None, [*texts, "\n".join(result["notes"])]))


def as_csv(result: Result) -> str:
    """A line for each figure, with the game `all` for the aggregates."""
    for note in result["notes"]:
        log.warning("%s", note)
    figures = [(row, figure) for row in result["rows"] for figure in _figures(row)]
    for game, anchors in result["games"].items():
        figures.append(
            ({"label": ["demonstrators", ""]}, [game, "raw", "mean", anchors["demonstrators"]])
        )
    for each in result["differences"]:
        game, name = each["game"], "probability_of_improvement"
        figures.append((each, [game, "raw", "difference", each["mean"], *(each["ci95"] or ())]))
        figures.append((each, [game, "raw", name, each[name]]))
    lines = [
        dict.fromkeys(columns := CSV_HEADER.split(","))
        | dict(zip(columns, map(inert, [*row["label"], *figure]), strict=False))
        | {name: inert(row.get(name)) for name in ("online_frames", "observation")}
        for row, figure in figures
    ]
    return pd.DataFrame(lines, dtype=object).to_csv(index=False, lineterminator="\n").rstrip("\n")


def _figures(row: Result) -> Iterator[list[Any]]:
    played, none = {game: x for game, x in row["games"].items() if x}, (None, None)
    for game, scores in played.items():
        facts = scores["seeds"], scores["resampled"]
        yield [game, "raw", "mean", scores["mean"], *(scores["ci95"] or none), *facts]
        yield from ([game, scale, "mean", scores[scale], *none, *facts] for scale in SCALES)
        yield [game, "", "cut_short", scores["cut_short"]]
    resampled = " and ".join(sorted({scores["resampled"] for scores in played.values()}))
    facts = sum(scores["seeds"] for scores in played.values()), resampled
    for scale in SCALES:
        for statistic, x in (row[scale] or {}).items():
            yield ["all", scale, statistic, x["value"], *(x["ci95"] or none), *facts]
    if row["lookahead"]:
        yield ["all", "", "simulated_frames", row["simulated_frames"]]


def as_latex(result: Result) -> str:
    """One captioned table. Titles would widen it, so the caption explains its panels by letter."""
    shown = list(blocks(result, ("normalized",) * (len(result["games"]) > 1)))
    captions, panels = [], []
    for index, block in enumerate(shown):
        letter, lines = f"({chr(ord('a') + index)}) " * (len(shown) > 1), block.lines
        captions.append(f"{letter}{block.title}: {block.caption}")
        lines[0][0], end = f"{letter}agent", [*lines[0], "observation"].index("observation")
        for first in range(2, end, LATEX_GAMES):
            last = first + LATEX_GAMES if first + LATEX_GAMES < end else None  # with the facts
            header, *rows = ([*line[:2], *line[first:last]] for line in lines)
            panels += [[header], rows]
    width = max(len(panel[0]) for panel in panels)
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join([*map(_escaped, x), *[""] * (width - len(x))]) + r" \\" for x in panel)
        for panel in panels
    )
    texts = {"caption": _escaped(" ".join(captions)), "notes": _escaped(" ".join(result["notes"]))}
    return LATEX % (texts | {"columns": "ll" + "r" * (width - 2), "body": body})


def _escaped(text: str) -> str:
    """Letters that pdflatex's default fonts lack become their code points."""
    text = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]", lambda letter: f"<U+{ord(letter[0]):04X}>", text)
    return text.translate(str.maketrans(LATEX_ESCAPES)).replace("--", "-{}-")


FORMATS = {"table": as_text, "csv": as_csv, "latex": as_latex}
