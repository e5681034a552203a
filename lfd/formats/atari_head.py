"""Atari-HEAD: for each trial a `.txt` with a row for each frame, and a `.tar.bz2` of PNGs."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from lfd.atari.replay import replayed_if_exact
from lfd.common.errors import LfdError, log, reading
from lfd.episode import LOST, Episode
from lfd.formats.base import LIMITS, Part, Pending, SourceOptions, check_limit
from lfd.formats.checks import COUNTERS
from lfd.formats.files import HIDDEN, below, first_game, members, name_in, natural
from lfd.formats.frames import decode, images_in, pack
from lfd.formats.text import TextTable, begins_with, squashed

CREDIT = (
    "Zhang, Walshe, Liu, Guan, Muller, Whritner, Zhang, Hayhoe and Ballard "
    "(arXiv:1903.06754); CC BY 4.0"
)
STEM = re.compile(r"(\d+)_([A-Za-z]+)_\d+_[A-Za-z]{3}(-\d+){4}")
HEADER = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions"
INDEX = "meta_data.csv"
MAX_MISSING = 0.01
"""The share of a trial's frames that may be absent; the one before stands in for each."""


class Entry(NamedTuple):
    """What the index says of a trial."""

    game: str = ""
    loaded: str = "0"
    """The trial whose saved game it continues."""
    averaged: bool = False


class Trial(NamedTuple):
    name: str
    rows: Path
    images: Path
    subject: str | None
    chain: str
    continued: bool
    averaged: bool
    """ALE blended each frame with the one before."""


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    files = below(path, "*.txt", "*.tar.bz2")
    if path.is_dir() and STEM.fullmatch(path.name) and not files:  # a trial's unpacked PNGs
        files = [path]
    stems = {f.with_name(f.name.removesuffix(".txt").removesuffix(".tar.bz2")) for f in files}
    indexed = cache(read_index)
    for stem in sorted(stems, key=natural):
        rows, archive = Path(f"{stem}.txt"), Path(f"{stem}.tar.bz2")
        named = STEM.fullmatch(stem.name)
        if not (named or (rows.is_file() and begins_with(rows, HEADER))):
            continue
        index = next((f / INDEX for f in stem.parents[:4] if (f / INDEX).is_file()), stem / INDEX)
        entries = indexed(index)
        number, subject = named.group(1, 2) if named else (stem.name, None)
        game, loaded, averaged = entries.get(number, Entry())
        chain = f"trial {_first_trial(number, entries)}"
        highscore = stem.parent.name == "highscore"
        if highscore and not game:  # no index says which continue which
            chain = f"highscore trials of {subject}"
        images = stem if stem.is_dir() and not archive.exists() else archive
        trial = Trial(name_in(path, rows), rows, images, subject, chain, loaded != "0", averaged)
        folder = stem.parent.parent if highscore else stem.parent
        game_id = first_game([game.removesuffix("_highscore"), folder.name])
        yield Part(trial.name, game_id, (rows, images, index), partial(read, trial), CREDIT)


def read_index(file: Path) -> dict[str, Entry]:
    if not file.is_file():
        return {}
    with reading(file):
        table = TextTable(file, str(file), "trialid")
        rows = [
            dict(zip(map(squashed, table.headings), row, strict=False)) for _, row in table.rows()
        ]
        return {
            row["trialid"]: Entry(
                row["gamename"],
                row["loadtrial"] or "0",
                row.get("frameaveraging", "").lower() in ("true", "1"),
            )
            for row in rows
        }


def _first_trial(number: str, index: Mapping[str, Entry]) -> str:
    for _ in index:  # bounded, in case the links form a loop
        if (loaded := index.get(number, Entry()).loaded) == "0":
            break
        number = loaded
    return number


class Rows:
    """A trial's columns, with NaN for `null`. A frame's gaze is the mean of its samples."""

    def __init__(self, file: Path, name: str) -> None:
        table = TextTable(file, name, "action")
        if squashed("".join(table.headings[:7])) != squashed(HEADER):
            raise table.fault(table.line, f"the header is not {HEADER}")
        self.frames: list[str] = []
        values: list[list[float]] = []
        for line, cells in table.rows(ragged=True):
            row = [table.number(cells[i], line) for i in (1, 2, 4, 5)]
            if not (math.isnan(row[-1]) or row[-1] in range(18)):
                raise table.fault(line, f"action {cells[5]!r} is not 0 to 17")
            with reading(f"{name} line {line}", "mend its gaze or remove the file"):
                gaze = np.array([cell for cell in cells[6:] if cell not in ("", "null")], float)
                gaze = gaze[: len(gaze) // 2 * 2].reshape(-1, 2)
                gaze = gaze[(np.abs(gaze) < 1e6).all(axis=1)]
            number = cells[0].rpartition("_")[2]
            if number.isdecimal() and int(number) != len(values) + 1:
                raise table.fault(line, f"frame {number} stands where {len(values) + 1} should")
            self.frames.append(cells[0])
            values.append([*row, *(gaze.mean(axis=0) if len(gaze) else (math.nan, math.nan))])
            check_limit(name, "steps", len(values))
        if not values:
            raise LfdError(f"{name}: holds no frames; restore or remove it")
        columns = np.array(values)
        self.games, self.scores, self.rewards, self.actions = columns.T[:4]
        self.gaze = columns[:, 4:]
        self._unwrap(name)

    def _unwrap(self, name: str) -> None:
        """Undo a fall of the score that is only its counter rolling over."""
        known = np.flatnonzero(~np.isnan(self.scores))
        for fall in np.flatnonzero(np.diff(self.scores[known]) < 0):
            before, row = known[fall], known[fall + 1]
            if abs(self.games[row] - self.games[before]) > 0:
                continue
            change, reward = self.scores[row] - self.scores[before], self.rewards[row]
            others = np.nansum(self.rewards[before + 1 : row])
            for counter in COUNTERS:
                gain = change + counter - others
                # The authors' converter turns a negative reward into null.
                unknown = np.isnan(reward) and self.scores[row] % counter > 0
                if 0 < gain < counter / 10 and (reward in (gain, gain - counter) or unknown):
                    self.scores[row:] += counter
                    self.rewards[row] = gain
                    log.warning("%s: the score wraps at %d on row %d", name, counter, row + 1)
                    break

    def edges(self) -> list[int]:
        """Games part where the episode id changes or, without ids, where the score falls."""
        has_ids = not np.isnan(self.games).all()
        column = self.games if has_ids else self.scores
        known = np.flatnonzero(~np.isnan(column))
        change = np.diff(column[known])
        return [0, *known[1:][change != 0 if has_ids else change < 0].tolist(), len(column)]

    def starts_with_points(self) -> bool:
        known = np.flatnonzero(~np.isnan(self.scores))[:1]
        return any(self.scores[row] > np.nansum(self.rewards[: row + 1]) for row in known)


def read(trial: Trial, game: str) -> Iterator[Pending]:
    for file in (trial.rows, trial.images):
        if not file.exists():
            raise LfdError(f"{trial.name}: incomplete, {file.name} is missing; put it beside")
    rows = Rows(trial.rows, trial.name)
    images = _image_files(trial, rows.frames)

    def episode(name: str, steps: slice) -> Episode:
        pairs = zip(images[steps], rows.frames[steps], strict=True)
        frames = (decode(png, f"{name} picture {frame}.png")[..., :3] for png, frame in pairs)
        screens = pack(frames, name, final=False)
        stored = Episode(
            name,
            game,
            # ALE rounds a blend to the palette, so its colours would pass for a single frame's.
            replace(screens, full=None) if trial.averaged else screens,
            np.nan_to_num(rows.actions[steps], nan=LOST).astype(np.int8),
            np.nan_to_num(rows.rewards[steps]),
            terminated=steps.stop < len(rows.frames),  # the clock cuts a trial's last game
            actors="human",
            gaze=rows.gaze[steps],
            final_screen=False,
            continued=steps.start == 0 and (trial.continued or rows.starts_with_points()),
            subject=trial.subject,
            chain=trial.chain,
        )
        made = replayed_if_exact(stored, rows.rewards[steps], trial.averaged)
        if trial.averaged and not made.replayable:
            log.warning("%s: has frame_averaging, so each picture blends two frames", trial.name)
        return made

    for number, edges in enumerate(pairwise(rows.edges())):
        yield f"{trial.name}#{number}", episode, slice(*edges)


def _image_files(trial: Trial, frames: list[str]) -> list[bytes]:
    """Each frame's PNG. All are held in memory, since the archive comes in no useful order."""
    wanted, found, size = set(frames), {}, 0
    for frame, content in _contents(trial):
        found[frame] = content.read(LIMITS["bytes in an image"] + 1)
        check_limit(trial.name, "bytes", size := size + len(found[frame]))
    if len(spare := found.keys() - wanted) > max(1, MAX_MISSING * len(frames)):
        raise LfdError(f"{trial.name}: is cut, as {len(spare)} pictures have no row; restore it")
    if missing := [frame for frame in frames if frame not in found]:
        cause = f"{len(missing)} of {len(frames)} pictures are missing, first {missing[0][:40]}.png"
        if len(missing) > max(1, MAX_MISSING * len(frames)) or len(missing) == len(frames):
            raise LfdError(f"{trial.name}: {cause}; restore {trial.images.name}")
        log.warning("%s: %s; the one before stands in", trial.name, cause)
    latest = next(found[frame] for frame in frames if frame in found)
    return [latest := found.get(frame, latest) for frame in frames]


def _contents(trial: Trial) -> Iterator[tuple[str, IO[bytes]]]:
    if trial.images.is_dir():
        for file in images_in(trial.images):
            with file.open("rb") as content:
                yield file.stem, content
        return
    for path, member in members(trial.images, trial.images.name):
        if path.suffix == ".png" and not path.name.startswith(HIDDEN):
            yield path.stem, member
