"""Atari Grand Challenge: `trajectories/<game>/<n>.txt` and `screens/<game>/<n>/<frame>.png`.

A row's reward and ending are read before its action is played, so they belong to the row before.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from lfd.atari.games import find_game
from lfd.common.errors import LfdError, log
from lfd.episode import Episode
from lfd.formats.agc_screens import as_in_ale
from lfd.formats.base import Part, SourceOptions, full_actions
from lfd.formats.facts import unwrapped
from lfd.formats.limits import check_steps
from lfd.formats.paths import below, first_game, name_in
from lfd.formats.pictures import Indexed, pack, pictures_in, read_picture
from lfd.formats.text import TextTable, begins_with, squashed

CREDIT = "Kurin, Nowozin, Hofmann, Beyer and Leibe (arXiv:1705.10998); no licence stated"
COLUMNS = ("frame", "reward", "terminal", "action")
SLACK = 2
"""Rows and screens may differ in number by this many: they were made separately."""


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    if (rows := _twin(path, "screens", "trajectories")) is not None:
        path = rows if rows.is_dir() else rows.with_name(f"{rows.name}.txt")
    for file in below(path, "*.txt"):
        screens = _twin(file.with_suffix(""), "trajectories", "screens")
        has_screens = screens is not None and screens.is_dir() and file.stem.isdigit()
        if (has_screens and find_game(file.parent.name)) or begins_with(file, "db traj id"):
            # The archives of single games may lack the game's level, and be named after it.
            game = first_game(folder.name for folder in file.parents[:3])
            name = name_in(path, file)
            files = (file, screens) if screens else (file,)
            yield Part(name, game, files, partial(read, file, screens, name))


def _twin(path: Path, branch: str, other: str) -> Path | None:
    """The same place in the dump's other branch, if it has one."""
    for folder in (path, *path.parents[:2]):
        if folder.name == branch and folder.with_name(other).is_dir():
            return folder.with_name(other) / path.relative_to(folder)
    return None


def read_rows(file: Path, name: str) -> np.ndarray:
    """[rows, COLUMNS]"""
    table = TextTable(file, name, "action", squashed)
    if missing := [column for column in COLUMNS if column not in table.columns]:
        raise table.fault(table.line, f"has no {missing[0]} column")
    places = {column: table.columns.index(column) for column in COLUMNS}
    rows: list[list[float]] = []
    for line, cells in table.rows():
        row = [table.number(cells[place], line, column) for column, place in places.items()]
        if row[-1] not in range(18):
            raise table.fault(line, f"action {cells[places['action']]!r} is not 0 to 17")
        if rows and row[0] != rows[-1][0] + 1:
            raise table.fault(line, f"frame {row[0]:g} follows frame {rows[-1][0]:g}")
        rows.append(row)
        check_steps(name, len(rows))
    return np.array(rows).reshape(-1, len(COLUMNS))


def read(file: Path, folder: Path | None, name: str, game: str) -> Iterator[Episode]:
    rows, screens = read_rows(file, name), pictures_in(folder) if folder else []
    if not screens:
        raise LfdError(
            f"{name}: its screens are missing, as in the trajectories-only download; "
            "get the archive that also has screens/"
        )
    numbers = [int(screen.stem) for screen in screens]
    if numbers[-1] - numbers[0] != len(numbers) - 1 or abs(len(screens) - len(rows)) > SLACK:
        raise LfdError(
            f"{name}: has {len(rows)} rows, but {len(screens)} screens numbered {numbers[0]} to "
            f"{numbers[-1]}; restore the missing ones, or remove the episode"
        )
    if len(screens) != len(rows):
        log.warning("%s: %d rows, %d screens; the rest is cut", name, len(rows), len(screens))
    _, rewards, terminals, actions = rows[: len(screens)].T
    pictures = (as_in_ale(read_picture(s, name), game, name) for s in screens[: len(rows)])
    yield Episode(
        name,
        game,
        pack(map(Indexed, pictures), name),
        full_actions(name, game, actions[:-1], "full"),
        unwrapped(name, rewards[1:]),
        terminated=bool((terminals[-1:] == 1).any()),
        actors="human",
    )
