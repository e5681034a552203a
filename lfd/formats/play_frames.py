"""The episodes of a table with frames, which lie in it or beside it."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode
from lfd.formats import checks
from lfd.formats.arrays import NpyStream
from lfd.formats.base import Pending
from lfd.formats.columns import Table
from lfd.formats.files import IMAGES
from lfd.formats.frames import images_in, pack, read_image
from lfd.formats.layouts import Frames, Text
from lfd.formats.play import AUTORESET, Play

FOLDERS = ("pictures", "frames", "screens", "images", "observations")
CHECKED_ROWS = 1000
"""So many frames are enough to show how a table should be read."""


def with_frames(play: Play, frames: Frames) -> Iterator[Pending]:
    table, spans = play.table, [*play.spans.values()]
    extra = _extra_frames(play, frames)
    largest = np.abs(np.nan_to_num(play.rewards)).max()
    play.options = checks.with_clipping(play.name, play.game, play.options, largest)
    spare = (play.lives > 1) & (play.lives < np.nan_to_num(play.lives).max()) & play.terminated
    if spare.any() and not play.given.episodic_life:
        advice = "give --episodic-life, or --column lives=none if the game did end"
        raise table.fault(int(spare.argmax()), "an episode ends with lives left", advice)
    if autoreset := not extra and _has_autoreset_rows(play, frames):
        log.warning(AUTORESET, play.name)

    def episode(name: str, rows: range, first: int) -> Episode:
        play.check_rows(name, rows)
        # An autoreset row's frame is the last one of the game before.
        final = bool(extra or play.late or (autoreset and rows.stop < frames.count))
        lives, rewards = play.lives[rows], play.rewards[rows]
        plain = Episode(
            name,
            play.game,
            pack(frames.read(first, first + len(rows) + final), name, final=final),
            play.actions[rows],
            np.nan_to_num(rewards),
            terminated=bool(play.terminated[rows][-1:].any()),
            actors=None if play.actors is None else play.actors[rows],
            lives=None if np.isnan(lives).any() else lives,
            gaze=play.gaze[rows],
            final_screen=final,
        )
        return checks.completed(plain, play.options, rewards)

    check = play.check(spans[0][:CHECKED_ROWS])
    with suppress(LfdError), reading(play.name):  # its episode reports a damaged frame
        screens = pack(frames.read(0, len(check.numbers)), play.name)
        check = replace(check, screens=screens if screens.count > 1 else None)
    play.refuse_misreading(check)
    for number, (name, rows) in enumerate(play.named()):
        if rows := rows[autoreset and number > 0 :]:
            yield name, episode, rows, rows.start + number * extra


def _extra_frames(play: Play, frames: Frames) -> int:
    """1 if each episode has a last frame beyond its rows, else 0."""
    table, layout = play.table, play.table.layout
    extra = int(frames.count == table.rows + len(play.spans))
    counts = [len(rows) + play.late + extra for rows in play.spans.values()]
    # The total can be right by chance.
    is_uneven = len(frames.groups) == len(counts) and frames.groups != counts
    if frames.count != sum(counts) or is_uneven:
        raise LfdError(
            f"{play.name}: has {table.rows} rows, but {frames.count} pictures; give each "
            "episode one for each of its rows, or one more"
        )
    if isinstance(layout, Text) and len(table.headings) == 1:
        gaps = np.flatnonzero(np.diff(layout.lines) > 1)
        if len(gaps) == extra == 1:
            cause = "an empty row follows, which may be a lost action"
            raise table.fault(gaps[0], cause, "add a step column")
    return extra


def _has_autoreset_rows(play: Play, frames: Frames) -> bool:
    """Whether later episodes begin with the old game's last frame, and only then a new game."""

    def grey(start: int, stop: int) -> list[np.ndarray]:
        return [frame.astype(int) for frame in pack(frames.read(start, stop), play.name)]

    def is_one(row: int) -> bool:
        last, first, second = grey(row - 1, row + 2)
        # A game that flickers may also show its opening second.
        reopens = np.array_equal(second, opening) and not np.array_equal(first, after_opening)
        follows = reopens or np.abs(first - last).sum() < np.abs(first - second).sum()
        return follows and 4 * np.abs(second - opening).sum() < np.abs(first - opening).sum()

    later = [*play.spans.values()][1:]
    starts = [rows.start for rows in later if len(rows) > 1]
    if starts and all(play.may_be_autoreset(rows.start) for rows in later):
        with suppress(LfdError), reading(play.name):  # its episode reports a damaged frame
            opening, after_opening = grey(0, 2)
            return bool(np.mean([is_one(row) for row in starts[:5]]) > 0.5)
    return False


def locations(file: Path) -> list[Path]:
    """Where a table's frames may lie beside it, best first."""
    shared = [file.with_name(folder) for folder in FOLDERS]
    named = [file.with_suffix(""), *(folder / file.stem for folder in shared)]
    return [file.with_suffix(".npy"), *named, *shared]


def find_frames(file: Path, table: Table, labels: list[str]) -> Frames | None:
    """Each of the episodes' `labels` may name a folder."""
    load = partial(read_image, name=table.name)
    if heading := table.headings.get("picture"):
        is_certain = table.is_certain(heading)
        with nullcontext() if is_certain else suppress(LfdError):
            paths = table.parsed("picture", partial(_image_path, file))
            if is_certain or any(map(os.path.isfile, paths)):
                return Frames([len(paths)], lambda: map(Path, paths), load)
        table.drop("picture")
    for heading in table.arrays:
        if frames := table.layout.frames(heading):
            table.headings["picture"] = heading
            return frames
    if table.stated.get("picture", "none") != "none":
        raise LfdError(f"{table.name}: {table.stated['picture']} holds no pictures; check --column")
    if "picture" in table.stated:
        return None
    array, *folders = locations(file)
    if array.is_file():
        stream = NpyStream(array.open("rb"), array.name)
        return Frames(stream.shape[:1], lambda: stream.frames(0, stream.shape[0]))
    for folder in filter(Path.is_dir, folders):
        inner = [folder / label for label in labels if label == Path(label).name != ".."]
        if groups := [_numbered(g, table.name) for g in map(images_in, (folder, *inner)) if g]:
            return Frames([*map(len, groups)], partial(chain.from_iterable, groups), load)
    return None


def _numbered(files: list[Path], name: str) -> list[Path]:
    """Refuses a missing or stray image, which would pair later frames with the wrong actions."""
    numbers = [float((re.findall(r"\d+", file.stem) or [math.nan])[-1]) for file in files]
    rises = np.diff(numbers)
    forward = rises[rises > 0]  # numbers may start again with each episode
    # Timestamps rise unevenly throughout, so a gap in them means nothing.
    is_counted = len(forward) and np.mean(forward == forward.min()) > 0.5
    for index in np.flatnonzero(~(rises <= (forward.min() if is_counted else math.inf))):
        raise LfdError(
            f"{name}: picture {files[index + 1].name} follows {files[index].name}; "
            "number them without gaps, or name each row's file in a picture column"
        )
    return files


def _image_path(table: Path, cell: str) -> str:
    """A path leads from the table's folder, or through it, or from the current folder."""
    path, folder = Path(cell.replace("\\", "/")), table.absolute().parent
    tails = [path.parts[n:] for n, name in enumerate(path.parts, 1) if name == folder.name]
    tried = [folder.joinpath(*tail) for tail in tails if ".." not in tail]
    if not (path.is_absolute() or ".." in path.parts):
        tried = [folder / path, *tried, path]
    if not tried or not cell.lower().endswith(IMAGES):
        raise ValueError(f"{cell[:80]!r} is not a PNG or JPEG file in or below the table's folder")
    return str(next(filter(os.path.isfile, tried), tried[0]))
