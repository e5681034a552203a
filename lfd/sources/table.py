"""A user's own table, in which only `action` is required. docs/data.md describes it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from lfd.atari.emulator import minimal_actions
from lfd.atari.replay import diverged, replay, replayed_if_exact
from lfd.episode import LOST, Episode, Screens
from lfd.errors import LfdError, log, reading
from lfd.sources.base import Part, SourceOptions, attempt, damaged
from lfd.sources.columns import NAMED, Table, check_header
from lfd.sources.limits import check_steps
from lfd.sources.minari import METADATA
from lfd.sources.paths import below, game_by_name, name_in
from lfd.sources.pictures import pack
from lfd.sources.table_pictures import Reel, find_reel, places
from lfd.sources.text import NoHeaderError

CREDIT = None
ADVICE = (
    "check --game, --action-set and --frame-skip, and that each game has its own file or "
    "episode id; or supply its pictures"
)


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    parts, strays, any_table = [], [], False
    for file in below(path, "*.csv", "*.tsv", "*.txt", "*.parquet", "*.npz"):
        if file.match("part-*.parquet") and (file.parent.parent / METADATA).exists():
            continue  # Minari's, whose rows and actions mean something else
        name = name_in(path, file)
        try:
            with reading(name):
                check_header(file, name)
        except LfdError as error:
            if file == path:
                raise
            if file.suffix.lower() == ".txt":  # most likely notes
                continue
            if isinstance(error, NoHeaderError):
                strays.append(damaged(name, error))
            else:
                parts.append(damaged(name, error))
            continue
        game, any_table = game_by_name(path, file, options.game), True
        parts.append(Part(name, game, (file, *places(file)), partial(read, file, name, options)))
    if any_table:
        # One that is named like the tables, but for a number, is an episode that lost its header.
        names = {re.sub(r"\d+", "0", part.name) for part in parts}
        lost = [part for part in strays if re.sub(r"\d+", "0", part.name) in names]
        if others := [part.name for part in strays if part not in lost]:
            log.warning("left out for want of an action column: %s", ", ".join(others))
        yield from parts + lost


def read(file: Path, name: str, options: SourceOptions, game: str) -> Iterator[Episode | LfdError]:
    table = Table(file, name)
    steps = Steps(table, game, options)
    spans = steps.episodes()
    with ExitStack() as stack:
        reel = find_reel(file, table, list(spans), stack)
        final = reel is not None and reel.count == len(table.places) + len(spans)
        if reel and not final and reel.count != len(table.places):
            raise LfdError(
                f"{name}: has {len(table.places)} rows, but {reel.count} pictures; "
                "give one for each row, or one more for each episode"
            )
        if reel:
            _check_alignment(
                table, reel, [rows.stop - rows.start + final for rows in spans.values()]
            )

        def episode(place: str, number: int, rows: slice) -> Episode:
            check_steps(place, (rows.stop - rows.start) * (1 if reel else steps.frame_skip))
            steps.check_order(rows)
            if reel is None:
                return steps.replayed(place, rows)
            pictures = reel.read(rows.start + number * final, rows.stop + (number + 1) * final)
            return steps.with_pictures(place, rows, pack(pictures, place, final=final), final)

        for number, (label, rows) in enumerate(spans.items()):
            place = f"{name}#{label}" if len(spans) > 1 else name
            yield attempt(place, episode, place, number, rows)


def _check_alignment(table: Table, reel: Reel, counts: list[int]) -> None:
    """Refuse where the total is right by chance. `counts` are the pictures of each episode."""
    if len(reel.groups) == len(counts) and list(reel.groups) != counts:
        raise LfdError(
            f"{table.name}: its episodes' folders do not match their rows; "
            "give each folder one picture for each row, or one more"
        )
    gaps = np.flatnonzero(np.diff(table.places) > 1)
    if len(table.columns) == 1 and len(gaps) == reel.count - len(table.places) > 0:
        raise table.fault(
            gaps[0], "an empty row follows, which may be a lost action", "add a step column"
        )


class Steps:
    """A table's columns as values, and its episodes."""

    def __init__(self, table: Table, game: str, options: SourceOptions) -> None:
        self.table, self.game, self.frame_skip = table, game, options.frame_skip or 1
        self.pooling = options.pooling or "none"
        self.actions = self._actions(minimal=options.action_set == "minimal")
        self.rewards, self.lives = table.parsed("reward"), table.parsed("lives")
        self.terminated, self.truncated = table.parsed("terminated"), table.parsed("truncated")
        self.counters = {column: table.parsed(column) for column in ("step", "frame")}
        self.gaze = np.stack([table.parsed("gaze_x"), table.parsed("gaze_y")], axis=1)
        self.actors = table.parsed("actor", table.actor) if "actor" in table.columns else None

    def _actions(self, minimal: bool) -> np.ndarray:
        given = np.nan_to_num(self.table.parsed("action", self.table.action), nan=LOST).astype(int)
        if minimal:
            ids, numbered = np.array(minimal_actions(self.game)), (given != LOST) & (given < NAMED)
            if len(bad := np.flatnonzero(numbered & (given >= len(ids)))):
                raise self.table.fault(
                    bad[0],
                    f"action {given[bad[0]]} is not in the minimal set (0-{len(ids) - 1})",
                    "check --game and --action-set",
                )
            given[numbered] = ids[given[numbered]]
        return np.where(given >= NAMED, given - NAMED, given).astype(np.int8)

    def episodes(self) -> dict[str, slice]:
        """Each episode's rows: by the episode column, else by the end flags, else the file."""
        if "episode" not in self.table.columns:
            ends = np.flatnonzero((self.terminated > 0) | (self.truncated > 0)) + 1
            edges = sorted({0, *ends.tolist(), len(self.actions)})
            return {str(number): slice(*rows) for number, rows in enumerate(pairwise(edges))}
        labels, spans = self.table.parsed("episode", self.table.label), {}
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(labels)]):
            if (label := str(labels[start])) in spans:
                raise self.table.fault(
                    start, f"episode {label} returns", "sort the rows by episode"
                )
            if label.isdigit() != labels[0].isdigit():  # a spoilt cell would split its episode
                raise self.table.fault(
                    start, f"episodes {labels[0]} and {label} mix numbers and text"
                )
            spans[label] = slice(start, stop)
        return spans

    def check_order(self, rows: slice) -> None:
        """A gap or a restart in a counter would silently shift every later action."""
        for column, counter in self.counters.items():
            rises = np.diff(counter[rows])
            # Frames may be counted as the emulator does, or as rows.
            stride = self.frame_skip if column == "frame" and self.frame_skip in rises[:1] else 1
            if len(bad := np.flatnonzero(np.abs(rises - stride) > 0)):
                row = rows.start + bad[0] + 1
                raise self.table.fault(
                    row,
                    f"{column} {counter[row]:g} follows {counter[row - 1]:g}",
                    "restore the rows and their order, add an episode column, or give --frame-skip",
                )

    def replayed(self, name: str, rows: slice) -> Episode:
        actions, rewards, skip = self.actions[rows], self.rewards[rows], self.frame_skip
        if len(lost := np.flatnonzero(actions == LOST)):
            raise self.table.fault(
                rows.start + lost[0], "has no action", "fill it in, or supply the pictures"
            )
        episode = replay(name, self.game, np.repeat(actions, skip), spare=skip - 1, advice=ADVICE)
        earned = np.add.reduceat(episode.rewards, np.arange(len(actions)) * skip)
        if len(bad := np.flatnonzero(np.abs(earned - rewards) > 0)):
            row = f"{self.table.unit} {self.table.places[rows.start + bad[0]]}"
            raise diverged(name, f"{row} earns {earned[bad[0]]:g}, not {rewards[bad[0]]:g}", ADVICE)
        ends = np.minimum((np.arange(len(actions)) + 1) * skip, len(episode.actions)) - 1
        # Lives may have been noted before the step or after it.
        if episode.lives is not None and not np.isnan(lives := self.lives[rows]).any():
            after = episode.lives[ends]
            if len(bad := np.flatnonzero((lives[1:] != after[1:]) & (lives[1:] != after[:-1]))):
                raise diverged(name, f"its lives differ at step {bad[0] + 1}", ADVICE)
        if self.terminated[rows][-1] > 0 and not episode.terminated:
            log.warning(
                "%s: is marked as ended, but its replay is not at game over; %s", name, ADVICE
            )
        each_frame = rows.start + np.arange(len(episode.actions)) // skip
        actors = None if self.actors is None else self.actors[each_frame]
        return replace(episode, actors=actors, gaze=self.gaze[each_frame])

    def with_pictures(self, name: str, rows: slice, screens: Screens, final: bool) -> Episode:
        rewards, lives = self.rewards[rows], self.lives[rows]
        stored = Episode(
            name,
            self.game,
            screens,
            self.actions[rows],
            np.nan_to_num(rewards),
            terminated=bool(self.terminated[rows][-1] > 0),
            actors=None if self.actors is None else self.actors[rows],
            lives=None if np.isnan(lives).any() else lives,
            gaze=self.gaze[rows],
            frame_skip=self.frame_skip,
            pooling=self.pooling,
            final_screen=final,
        )
        episode = replayed_if_exact(stored, rewards)
        if np.isnan(rewards).all() and not episode.replayable:
            log.warning("%s: has no rewards and does not replay, so its rewards are 0", name)
        return episode
