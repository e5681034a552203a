"""Atari Grand Challenge: `trajectories/<game>/<n>.txt` and `screens/<game>/<n>/<frame>.png`.

A row's reward and ending are read before its action is played, so they belong to the row before.
"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from lfd.atari.games import find_game
from lfd.atari.palette import colour_codes
from lfd.common.errors import LfdError, log
from lfd.episode import Episode
from lfd.formats.base import Part, SourceOptions, check_limit, full_actions
from lfd.formats.checks import unwrapped
from lfd.formats.files import below, first_game, name_in
from lfd.formats.frames import images_in, pack, read_image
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
            yield Part(name, game, files, partial(read, file, screens, name), CREDIT)


def _twin(path: Path, branch: str, other: str) -> Path | None:
    """The same path in the dump's other branch, if it has one."""
    for folder in (path, *path.parents[:2]):
        if folder.name == branch and folder.with_name(other).is_dir():
            return folder.with_name(other) / path.relative_to(folder)
    return None


def read_rows(file: Path, name: str) -> np.ndarray:
    """[rows, COLUMNS]"""
    table, rows = TextTable(file, name, "action"), list[list[float]]()
    indices = [[*map(squashed, table.headings)].index(column) for column in COLUMNS]
    for line, cells in table.rows():
        rows.append(row := [table.number(cells[index], line) for index in indices])
        check_limit(name, "steps", len(rows))
        if row[-1] not in range(18):
            raise table.fault(line, f"action {cells[indices[-1]]!r} is not 0 to 17")
        if len(rows) > 1 and row[0] != rows[-2][0] + 1:
            raise table.fault(line, f"frame {row[0]:g} follows frame {rows[-2][0]:g}")
    return np.array(rows).reshape(-1, len(COLUMNS))


def read(file: Path, folder: Path | None, name: str, game: str) -> Iterator[Episode]:
    rows, screens = read_rows(file, name), images_in(folder) if folder else []
    if not screens:
        raise LfdError(f"{name}: its screens are missing; get the archive that also has screens/")
    numbers = [int(screen.stem) for screen in screens]
    if numbers[-1] - numbers[0] != len(numbers) - 1 or abs(len(screens) - len(rows)) > SLACK:
        raise LfdError(
            f"{name}: has {len(rows)} rows, but {len(screens)} screens numbered {numbers[0]} to "
            f"{numbers[-1]}; restore the missing ones, or remove the episode"
        )
    if len(screens) != len(rows):
        log.warning("%s: %d rows, %d screens; the rest is cut", name, len(rows), len(screens))
    _, rewards, terminals, actions = rows[: len(screens)].T
    frames = (as_in_ale(read_image(s, name), game, name) for s in screens[: len(rows)])
    yield Episode(
        name,
        game,
        pack(frames, name, indexed=True),
        full_actions(name, game, actions[:-1], "full"),
        unwrapped(name, rewards[1:]),
        terminated=bool((terminals[-1:] == 1).any()),
        actors="human",
    )


# The console's 128 colours as Javatari draws them, in the order of ALE's palette.
_COLOURS = """
    000000 404040 6c6c6c 909090 b0b0b0 c8c8c8 dcdcdc f4f4f4
    444400 646410 848424 a0a034 b8b840 d0d050 e8e85c fcfc68
    702800 844414 985c28 ac783c bc8c4c cca05c dcb468 ecc878
    841800 983418 ac5030 c06848 d0805c e09470 eca880 fcbc94
    880000 9c2020 b03c3c c05858 d07070 e08888 eca0a0 fcb4b4
    78005c 8c2074 a03c88 b0589c c070b0 d084c0 dc9cd0 ecb0e0
    480078 602090 783ca4 8c58b8 a070cc b484dc c49cec d4b0fc
    140084 302098 4c3cac 6858c0 7c70d0 9488e0 a8a0ec bcb4fc
    000088 1c209c 3840b0 505cc0 6874d0 7c8ce0 90a4ec a4b8fc
    00187c 1c3890 3854a8 5070bc 6888cc 7c9cdc 90b4ec a4c8fc
    002c5c 1c4c78 386890 5084ac 689cc0 7cb4d4 90cce8 a4e0fc
    003c2c 1c5c48 387c64 509c80 68b494 7cd0ac 90e4c0 a4fcd4
    003c00 205c20 407c40 5c9c5c 74b474 8cd08c a4e4a4 b8fcb8
    143800 345c1c 507c38 6c9850 84b468 9ccc7c b4e490 c8fca4
    2c3000 4c501c 687034 848c4c 9ca864 b4c078 ccd488 e0ec9c
    442800 644818 846830 a08444 b89c58 d0b46c e8cc7c fce08c
"""
JAVATARI_RGB = np.frombuffer(bytes.fromhex(_COLOURS), np.uint8).reshape(128, 3)

HEIGHT, CAPTURED_HEIGHT, WIDTH = 210, 213, 160
ROWS_LOWER = {"video_pinball": 5}
"""By how many rows AGC's emulator, Javatari, draws a game lower than ALE."""


@cache
def _values() -> np.ndarray:
    """For each 24-bit colour, 1 + its palette value; 0 until it is first seen."""
    return np.zeros(2**24, np.uint8)


def as_in_ale(frame: np.ndarray, game: str, name: str) -> np.ndarray:
    """uint8 [210, 160, 3] -> ALE's palette values [210, 160]. A stray colour takes the nearest."""
    if frame.shape[:2] not in ((HEIGHT, WIDTH), (CAPTURED_HEIGHT, WIDTH)):
        size = f"{frame.shape[1]} x {frame.shape[0]}"
        raise LfdError(f"{name}: a screen is {size}, not {WIDTH} x {HEIGHT}; restore it")
    colours, values = colour_codes(frame[..., :3]), _values()
    if not (screen := values.take(colours)).all():
        new = np.unique(colours[screen == 0]).astype(np.int32)
        rgb = np.stack([new >> 16, new >> 8 & 255, new & 255], axis=1)
        values[new] = 1 + 2 * ((rgb[:, None] - JAVATARI_RGB) ** 2).sum(axis=2).argmin(axis=1)
        screen = values.take(colours)
    shown = screen[ROWS_LOWER.get(game, 0) :][:HEIGHT] - 1
    return np.pad(shown, ((0, HEIGHT - len(shown)), (0, 0)))
