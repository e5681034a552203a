"""A comparison as one captioned table, which needs only the booktabs package."""

import re
from collections.abc import Iterator

from lfd.results.comparison.tables import Block, Result, raw_blocks, scaled_block

GAMES_ABREAST = 3
SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi % to fit, if graphicx is loaded"
)
SPECIAL = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # after a line's end they would belong to it
    **{mark: f"\\{mark}{{}}" for mark in "~^`"},
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
UNTYPESETTABLE = re.compile(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]")
"""What pdflatex's default fonts lack, and would stop at."""


def as_latex(result: Result) -> str:
    """The games' own points and, over several games, the normalised aggregates."""
    first, *others = raw_blocks(result)
    if len(result["games"]) > 1:
        others += filter(None, [scaled_block(result, "normalized")])
    # The panels' titles would widen the table, so the caption explains them by letter.
    letters = [f"({letter})" for letter in "abcdefg"[: len(others) + 1]] if others else [""]
    blocks = dict(zip(letters, [first, *others], strict=True))
    caption = " ".join(f"{letter} {block.title}".strip() for letter, block in blocks.items())
    panels = [(letter, lines) for letter, block in blocks.items() for lines in _panels(block)]
    width = max(len(lines[0]) for _, lines in panels)
    body = []
    for letter, (header, *lines) in panels:
        header = [f"{letter} {header[0]}".strip(), *header[1:]]
        body += [r"\midrule", _line(header, width), r"\midrule", *(_line(x, width) for x in lines)]
    notes = _escaped(" ".join(result["notes"]))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escaped(caption)}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\sbox0{{\begin{{tabular}}{{ll{'r' * (width - 2)}}}",
            r"\toprule",
            *body[1:],
            r"\bottomrule",
            r"\end{tabular}}",
            SHRINK,
            r"\makebox[\linewidth]{\usebox0}",
            *[rf"\par\smallskip\parbox{{\linewidth}}{{\raggedright {notes}}}"] * bool(notes),
            r"\end{table}",
        ]
    )


def _panels(block: Block) -> Iterator[list[list[str]]]:
    """The block's lines, a few games at a time."""
    end = len(block.lines[0]) - block.facts
    for first in range(2, end, GAMES_ABREAST):
        last = min(first + GAMES_ABREAST, end)
        facts = slice(end, None if last == end else end)  # once, after the last games
        yield [[*line[:2], *line[first:last], *line[facts]] for line in block.lines]


def _line(cells: list[str], width: int) -> str:
    return " & ".join([*map(_escaped, cells), *[""] * (width - len(cells))]) + r" \\"


def _escaped(text: str) -> str:
    text = UNTYPESETTABLE.sub(lambda letter: f"<U+{ord(letter[0]):04X}>", text)
    return text.translate(str.maketrans(SPECIAL)).replace("--", "-{}-")
