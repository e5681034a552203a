"""Write tables into the manual, each between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from filelock import FileLock

from lfd.common.text import number

TITLES = {
    "ms_pacman": "Ms. Pac-Man",
    "qbert": "Q*bert",
    "space_invaders": "Space Invaders",
    "montezuma_revenge": "Montezuma's Revenge",
}
MISSING = "not measured"
HEADLINE = {
    "the people": ("offline", "the people"),
    "offline": ("offline", "`auto`"),
    "fine-tuned": ("fine-tuned", "fine-tuned, seed 1", "fine-tuned, seed 2"),
    "looking ahead": ("look-ahead", "looking ahead"),
}
"""The README's columns, and for each a table, and the columns of it whose mean it shows."""


def write_row(root: Path, name: str, header: Sequence[str], game: str, row: Sequence[str]) -> None:
    with FileLock(root / "benchmarks/.results.lock"):
        results = root / "docs/results.md"
        rows = read_table(results, name)
        title = TITLES.get(game, game.replace("_", " ").title())
        rows[title] = {column: x.replace("-", "−") for column, x in zip(header, row, strict=True)}
        write_table(results, name, header, rows)
        tables = {table: read_table(results, table) for table, *_ in HEADLINE.values()}
        headline = {
            game: {
                shown: _mean(tables[table].get(game, {}), columns)
                for shown, (table, *columns) in HEADLINE.items()
            }
            for game in tables["offline"]
        }
        write_table(root / "README.md", "headline", [*HEADLINE], headline)


def read_table(path: Path, name: str) -> dict[str, dict[str, str]]:
    """The cells by game and column."""
    lines = _found(path, name)[1].splitlines()
    header, _, *rows = [[x.strip() for x in line.split("|")[1:-1]] for line in lines] or [[], []]
    return {game: dict(zip(header[1:], cells, strict=True)) for game, *cells in rows}


def write_table(
    path: Path, name: str, header: Sequence[str], rows: dict[str, dict[str, str]]
) -> None:
    lines = [["game", *header], ["---"] * (1 + len(header))]
    lines += [[game, *(row.get(x) or MISSING for x in header)] for game, row in rows.items()]
    found, table = _found(path, name), "".join(f"| {' | '.join(line)} |\n" for line in lines)
    text = found.string[: found.start(1)] + table + found.string[found.end(1) :]
    path.write_text(text, encoding="utf-8")


def _mean(cells: dict[str, str], columns: Sequence[str]) -> str:
    texts = [cells[name].partition(" (")[0] for name in columns if name in cells]
    values = [float(text.replace(",", "").replace("−", "-")) for text in texts]
    return number(fmean(values)).replace("-", "−") if values else ""


def _found(path: Path, name: str) -> re.Match[str]:
    text = path.read_text(encoding="utf-8")
    if not (found := re.search(f"<!-- {name} -->\n\n(.*?)\n<!-- end -->", text, re.DOTALL)):
        raise SystemExit(f"{path}: has no <!-- {name} --> line")
    return found
