"""Measure the scores of docs/results.md, and write them into that page and the README.

    python -m benchmarks.results data
    python -m benchmarks.results data --tables offline --games pong

Each job has one core. Run again, it keeps every training and evaluation that it finished, so delete
OUT after a change to the code. A table keeps its rows for the games that are left out.
"""

from pathlib import Path

import tyro

from benchmarks.results import page, studies
from benchmarks.results.runs import Bench
from benchmarks.results.tables import TABLES
from lfd.parallel import as_they_end, cores


def main(
    data: Path,
    /,
    tables: tuple[str, ...] = (*TABLES, *studies.FIGURES),
    games: tuple[str, ...] = (),
    workers: int | None = None,
    out: Path = Path("runs/results"),
    root: Path = Path(__file__).parents[2],
) -> None:
    """Measure and write.

    Args:
        data: The folder that holds a dataset for each game.
        tables: Those to measure.
        games: Those to measure; by default, all that each table has.
        workers: Jobs at a time; one for each core by default.
        out: Where runs and scores are kept.
        root: The checkout whose pages are written.
    """
    present = sorted(path.parent.name for path in data.glob("*/manifest.json"))
    workers = workers or cores()
    for name in tables:
        if name in studies.FIGURES:
            studies.FIGURES[name](data.absolute(), out, root, workers)
            continue
        table = TABLES[name]
        chosen = [x for x in table.games or present if x in present and x in (games or present)]
        benches = [Bench(data / game, out / game) for game in chosen]
        for bench, row in as_they_end(table.row, benches, workers):
            if isinstance(row, Exception):
                raise row
            print(name, bench.game, *row, sep=" | ", flush=True)
            page.write_row(root, name, table.header, bench.game, row)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
