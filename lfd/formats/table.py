"""A user's own table, in which only `action` is required. docs/data.md describes it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode, Screens
from lfd.formats.base import NAMED, Part, Pending, SourceOptions, attempt, damaged
from lfd.formats.columns import Table, open_table
from lfd.formats.facts import completed, name_unused, with_switches
from lfd.formats.layout_arrow import later_shards
from lfd.formats.layouts import Npz, Reel, Trajectories
from lfd.formats.limits import check_steps
from lfd.formats.minari import METADATA
from lfd.formats.paths import below, game_by_name, name_in
from lfd.formats.pictures import pack
from lfd.formats.table_pictures import check_alignment, find_reel, has_autoreset_rows, places
from lfd.formats.table_replay import AUTORESET, LIVES, Replayer
from lfd.formats.table_steps import Steps
from lfd.formats.text import NoHeaderError
from lfd.formats.witness import Testimony, doubt_full_set, never_pays_one, question

CREDIT = None


def candidates(path: Path) -> Iterator[Path]:
    for file in below(path, "*.csv", "*.tsv", "*.txt", "*.parquet", "*.arrow", "*.npz", "*.pkl"):
        if file.match("part-*") and (file.parent.parent / METADATA).exists():
            continue  # Minari's, whose rows and actions mean something else
        if file.match("cache-*.arrow"):
            continue  # Hugging Face's copy of rows that it has worked on
        if file.suffix.lower() != ".pkl" or Trajectories.is_one(file) or Npz.is_imitations(file):
            yield file


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    parts, strays, any_table = [], [], False
    joined: set[Path] = set()
    for file in candidates(path):
        if file in joined:
            continue
        name = name_in(path, file)
        try:
            with reading(name):
                if file.suffix.lower() != ".pkl":  # which cannot be read in part
                    open_table(file, name)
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
        joined.update(later := [] if file == path else later_shards(file, name))
        files, reader = (file, *later, *places(file)), partial(read, file, later, name, options)
        parts.append(Part(name, game, files, reader, heeds=tuple(options.given())))
    if any_table:
        # One that is named like the tables, but for a number, is an episode that lost its header.
        names = {re.sub(r"\d+", "0", part.name) for part in parts}
        lost = [part for part in strays if re.sub(r"\d+", "0", part.name) in names]
        if others := [part.name for part in strays if part not in lost]:
            log.warning("left out for want of an action column: %s", ", ".join(others))
        yield from parts + lost


def read(
    file: Path, later: list[Path], name: str, given: SourceOptions, game: str
) -> Iterator[Pending]:
    options = with_switches(name, game, given).or_else("full", 1, "none")
    table = Table(file, name, later=later)
    steps = Steps(table, game, options)
    spans = steps.episodes()
    with ExitStack() as stack:
        heading, reel = find_reel(file, table, list(spans), stack)
        name_unused(name, table.unused(heading))
        _say_what_is_idle(steps, given, reel is not None)
        if reel is None and given.episodic_life:
            spans = steps.whole_games(spans)
        names = [f"{name}#{label}" if len(spans) > 1 else name for label in spans]
        if reel is None:
            yield from _replayed(steps, names, [*spans.values()], given)
        else:
            _say_what_is_off(steps, given)
            yield from _with_pictures(steps, names, [*spans.values()], given, reel)


def _say_what_is_idle(steps: Steps, given: SourceOptions, has_pictures: bool) -> None:
    name = steps.table.name
    if given.pooling and not has_pictures:
        log.warning("%s: has no pictures, so --pooling has no effect", name)
    if given.action_set == "minimal" and (steps.numbers >= NAMED).all():
        log.warning("%s: names its actions, so --action-set has no effect", name)
    if steps.table.has_trajectories and not given.frame_skip:
        log.warning("%s: does not say how it was played; read as --frame-skip 1", name)


def _say_what_is_off(steps: Steps, given: SourceOptions) -> None:
    """Of a table with pictures, which no replay need bear out."""
    name, points = steps.table.name, np.abs(steps.rewards[np.abs(steps.rewards) > 0])
    only_ones = len(points) >= 10 and (points == 1).all()
    if only_ones and not given.clipped_rewards and never_pays_one(steps.game):
        log.warning(
            "%s: no reward is over 1, unlike %s's; if they were clipped, give --clipped-rewards",
            *(name, steps.game),
        )
    if not given.episodic_life and (steps.lives[steps.terminated] > 1).any():
        log.warning("%s: an episode ends with lives left; %s", name, LIVES)


def _replayed(
    steps: Steps, names: list[str], spans: list[slice], given: SourceOptions
) -> Iterator[Pending]:
    replayer = Replayer(steps, spans)

    def episode(name: str, number: int, rows: slice) -> Episode:
        check_steps(name, (rows.stop - rows.start) * steps.reading.frame_skip)
        steps.check_order(rows)
        made = replayer.episode(name, number)
        if number == 0 and not given.action_set:
            doubt_full_set(steps.table.name, replayer.testimony(rows), steps.reading)
        return made

    for number, (name, rows) in enumerate(zip(names, spans, strict=True)):
        yield attempt(name, episode, name, number, rows)


def _with_pictures(
    steps: Steps, names: list[str], spans: list[slice], given: SourceOptions, reel: Reel
) -> Iterator[Pending]:
    final = check_alignment(steps.table, reel, spans)
    autoreset = not final and has_autoreset_rows(steps, reel, spans)
    if autoreset:
        log.warning("%s: %s", steps.table.name, AUTORESET)

    def episode(name: str, number: int, rows: slice) -> Episode:
        check_steps(name, rows.stop - rows.start)
        steps.check_order(rows)
        # An autoreset row's picture is the last one of the game before.
        has_last = final or (autoreset and rows.stop < reel.count)
        first = rows.start + number * final
        pictures = reel.read(first, first + rows.stop - rows.start + has_last)
        screens = pack(pictures, name, final=has_last)
        made = _stored(steps, name, rows, screens, has_last)
        if number == 0 and not made.replayable:
            testimony = Testimony(steps.game, steps.numbers[rows], steps.rewards[rows], screens)
            question(steps.table.name, testimony, steps.reading, not given.action_set)
        return made

    for number, (name, rows) in enumerate(zip(names, spans, strict=True)):
        if (start := rows.start + (autoreset and number > 0)) < rows.stop:
            yield attempt(name, episode, name, number, slice(start, rows.stop))


def _stored(steps: Steps, name: str, rows: slice, screens: Screens, final: bool) -> Episode:
    rewards, lives = steps.rewards[rows], steps.lives[rows]
    plain = Episode(
        name,
        steps.game,
        screens,
        steps.actions[rows],
        np.nan_to_num(rewards),
        terminated=bool(steps.terminated[rows][-1]),
        actors=None if steps.actors is None else steps.actors[rows],
        lives=None if np.isnan(lives).any() else lives,
        gaze=steps.gaze[rows],
        frame_skip=steps.reading.frame_skip,
        pooling=steps.reading.pooling,
        final_screen=final,
    )
    episode = completed(plain, steps.options, rewards)
    if np.isnan(rewards).all() and not episode.replayable:
        log.warning("%s: has no rewards and does not replay, so its rewards are 0", name)
    return episode
