"""A user's own table of play, in which only `action` is required. docs/data.md describes it."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np

from lfd.atari.actions import ACTION_NAMES, held
from lfd.atari.emulator import Emulator
from lfd.atari.replay import DivergenceError, diverged, replay
from lfd.common.errors import LfdError, log, reading
from lfd.episode import ACTORS, LOST, Episode
from lfd.formats import checks
from lfd.formats.arrays import NpyStream
from lfd.formats.base import Part, Pending, SourceOptions, action_ids, check_limit, warn_unused
from lfd.formats.checks import NAMED, ReplayCheck
from lfd.formats.columns import FLAGS, Table, episode_label
from lfd.formats.files import IMAGES, below, game_by_name, name_in
from lfd.formats.frames import images_in, pack, read_image
from lfd.formats.layouts import PICKLES, Arrow, Frames, Text, schema_of
from lfd.formats.text import UNKNOWN, NoHeaderError, squashed, to_number

ACTIONS = {
    "".join(order).lower() or "noop": number
    for number, name in enumerate(ACTION_NAMES)
    for order in permutations(re.findall("UP|DOWN|LEFT|RIGHT|FIRE", name))
}
FOLDERS = ("pictures", "frames", "screens", "images", "observations")
DREAMER = {"image", "action", "reward", "is_first", "is_last", "is_terminal"}
"""The columns of DreamerV3's episodes, whose rewards lie on the row that they led to."""
CHECKED_ROWS = 1000
"""So many frames are enough to show how a table should be read."""
AUTORESET = "%s: the row after each game's end is a vector environment's autoreset, and no step"
CHANCE = "sticky actions, random no-ops, the emulator's seed or earlier play"


def candidates(path: Path) -> Iterator[Path]:
    suffixes = (".csv", ".tsv", ".txt", ".parquet", ".arrow", ".npz", *PICKLES)
    for file in below(path, *(f"*{suffix}" for suffix in suffixes)):
        is_minaris = file.match("part-*") and (file.parent.parent / "metadata.json").exists()
        if file.suffix.lower() in PICKLES:
            with file.open("rb") as content:
                if re.search(rb"imitation\.data\.types|(obs|acts)\.npy", content.read(100)):
                    yield file
        elif not (is_minaris or file.match("cache-*.arrow")):  # Hugging Face's copies of rows
            yield file


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    parts, headless, joined = list[Part](), list[Part](), set[Path]()
    for file in (file for file in candidates(path) if file not in joined):
        name, files = name_in(path, file), [file]
        try:
            with reading(name):
                if file.suffix.lower() not in PICKLES:  # which cannot be read in part
                    table = Table(files, name, options.column)
                    files += [] if file == path else _later_shards(file, table)
        except LfdError as error:
            if file == path:
                raise
            if file.suffix.lower() != ".txt":  # most likely notes
                failed = headless if isinstance(error, NoHeaderError) else parts
                failed.append(Part(name, None, (), error))
            continue
        joined.update(files)
        game, reader = game_by_name(path, file, options.game), partial(read, files, name, options)
        parts.append(Part(name, game, (*files, *_locations(file)), reader, None, options.given()))
    if joined:
        # A file that is named like the tables, but for a number, is an episode without its header.
        names = {re.sub(r"\d+", "0", part.name) for part in parts}
        lost = [part for part in headless if re.sub(r"\d+", "0", part.name) in names]
        if others := [part.name for part in headless if part not in lost]:
            log.warning("left out for want of an action column: %s", ", ".join(others))
        yield from parts + lost


def _later_shards(file: Path, table: Table) -> list[Path]:
    """The rest of `train-00000-of-00003.parquet`, where the cuts may fall inside episodes."""
    match = re.fullmatch(r"(.*)-00000(-of-(\d{5})\.\w+)", file.name)
    has_edges = {"episode", *FLAGS} & set(map(table.role_of, table.layout.headings))
    if match and has_edges and isinstance(table.layout, Arrow) and table.layout.lengths is None:
        later = [file.with_name(f"{match[1]}-{n:05d}{match[2]}") for n in range(1, int(match[3]))]
        with suppress(LfdError), reading(file):  # a damaged shard is named when it is read alone
            return later if all(schema_of(shard) == schema_of(file) for shard in later) else []
    return []


def read(files: list[Path], name: str, given: SourceOptions, game: str) -> Iterator[Pending]:
    play = Play(Table(files, name, given.column).read(), game, given)
    frames = _find_frames(files[0], play.table, list(play.spans))
    warn_unused(name, play.table.unused())
    if play.table.layout.lengths is not None and not given.frame_skip:
        log.warning("%s: does not say how it was played; read as --frame-skip 1", name)
    return play.replayed() if frames is None else play.with_frames(frames)


def parse_action(cell: str) -> float:
    """A number as it stands, NAMED + the id of a name, or LOST."""
    if (word := squashed(cell).removeprefix("playera")) in ACTIONS and cell.isascii():
        return NAMED + ACTIONS[word]
    if cell.lower() in UNKNOWN:
        return LOST
    if word[:1].isdigit() and (number := to_number(cell)) in range(len(ACTION_NAMES)):
        return number
    raise ValueError(f"{cell[:40]!r} is neither 0 to 17 nor a name such as NOOP or UPFIRE")


def _parse_actor(cell: str) -> str:
    if cell.lower() not in ACTORS:
        raise ValueError(f"{cell[:40]!r} is not one of {', '.join(ACTORS)}")
    return cell.lower()


class Play:
    """A table's values, and the episodes that they make."""

    def __init__(self, table: Table, game: str, given: SourceOptions) -> None:
        self.table, self.name, self.game, self.given = table, table.name, game, given
        defaults = given.or_else(action_set="full", frame_skip=1, pooling="none")
        self.options = checks.with_switches(self.name, game, defaults)
        self.skip = given.frame_skip or 1
        self.numbers = table.parsed("action", parse_action).astype(int)
        if (actions := checks.full_ids(game, self.numbers, self.options)) is None:
            size = len(action_ids(game, "minimal"))
            row = int(np.argmax((self.numbers >= size) & (self.numbers < NAMED)))
            cause = f"action {self.numbers[row]} is not in the minimal set (0-{size - 1})"
            raise table.fault(row, cause, "check --game and --action-set")
        self.actions, self.lives = actions, table.parsed("lives")
        self.gaze = np.stack([table.parsed("gaze_x"), table.parsed("gaze_y")], axis=1)
        self.actors = table.parsed("actor", _parse_actor) if "actor" in table.headings else None
        self.counters = {role: table.parsed(role) for role in ("step", "frame")}
        terminated, done, truncated, last, start = (table.parsed(flag) > 0 for flag in FLAGS)
        # Gym's `done` is true of either kind of end.
        self.terminated = terminated if "terminated" in table.headings else done & ~truncated
        self.spans = self._episodes((terminated | done | truncated | last)[:-1] | start[1:])
        self.late = "prior_reward" in table.headings
        self.rewards = table.parsed("prior_reward" if self.late else "reward")
        if DREAMER.issubset(table.layout.headings) and "reward" not in table.stated:
            self.late |= not self.rewards[start].any()
        if self.late:  # an episode's last row is then only its last frame and reward
            self.rewards, self.terminated = np.roll(self.rewards, -1), np.roll(self.terminated, -1)
            self.spans = {key: rows[:-1] for key, rows in self.spans.items()}

    def _episodes(self, ends: np.ndarray) -> dict[str, range]:
        """Each episode's rows: by the episode column, else by the flags, else the file."""
        table, starts = self.table, np.flatnonzero(ends) + 1
        if "episode" not in table.headings:
            edges = pairwise([0, *starts.tolist(), table.rows])
            return {str(number): range(*rows) for number, rows in enumerate(edges)}
        labels, spans = table.parsed("episode", episode_label), {}
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(labels)]):
            if (label := str(labels[start])) in spans:
                raise table.fault(start, f"episode {label} returns", "sort the rows by episode")
            if label.isdigit() != labels[0].isdigit():  # a spoilt cell would split its episode
                raise table.fault(start, f"episodes {labels[0]} and {label} mix numbers and text")
            spans[label] = range(start, stop)
        if len(inside := np.setdiff1d(starts, changes)) and not self.given.episodic_life:
            advice = "give --column episode=none if the flags part the games, else FLAG=none"
            raise table.fault(inside[0] - 1, "an end or start flag lies inside an episode", advice)
        return spans

    def _named(self) -> list[tuple[str, range]]:
        is_one = len(self.spans) == 1
        return [(self.name + f"#{key}" * (not is_one), rows) for key, rows in self.spans.items()]

    def _check_rows(self, name: str, rows: range, frames_a_row: int = 1) -> None:
        """A gap or a restart in a counter would silently shift every later action."""
        check_limit(name, "steps", len(rows) * frames_a_row)
        for role, counter in self.counters.items():
            rises = np.diff(counter[rows])
            # Frames may be counted as the emulator does, or as rows.
            stride = self.skip if role == "frame" and self.skip in rises[:1] else 1
            if len(bad := np.flatnonzero(np.abs(rises - stride) > 0)):
                row = rows[bad[0] + 1]
                cause = f"{role} {counter[row]:g} follows {counter[row - 1]:g}"
                advice = "restore the rows' order, add an episode column, or give --frame-skip"
                raise self.table.fault(row, cause, advice)

    def _check(self, rows: range) -> ReplayCheck:
        return ReplayCheck(self.game, self.options, self.numbers[rows], self.rewards[rows])

    def _may_be_autoreset(self, row: int) -> bool:
        return row > 0 and not (abs(self.rewards[row]) > 0 or self.terminated[row] or self.late)

    def with_frames(self, frames: Frames) -> Iterator[Pending]:
        table, spans = self.table, [*self.spans.values()]
        extra = self._extra_frames(frames)
        points = np.abs(self.rewards[np.abs(self.rewards) > 0])
        if len(points) >= 10 and (points == 1).all() and checks.never_pays_one(self.game):
            log.warning("%s: no reward is over 1, unlike %s's: clipped", self.name, self.game)
            self.options = replace(self.options, clipped_rewards=True)
        spare = (self.lives > 1) & (self.lives < np.nan_to_num(self.lives).max()) & self.terminated
        if spare.any() and not self.given.episodic_life:
            advice = "give --episodic-life, or --column lives=none if the game did end"
            raise table.fault(int(spare.argmax()), "an episode ends with lives left", advice)
        if autoreset := not extra and self._has_autoreset_rows(frames):
            log.warning(AUTORESET, self.name)

        def episode(name: str, rows: range, first: int) -> Episode:
            self._check_rows(name, rows)
            # An autoreset row's frame is the last one of the game before.
            final = bool(extra or self.late or (autoreset and rows.stop < frames.count))
            lives, rewards = self.lives[rows], self.rewards[rows]
            plain = Episode(
                name,
                self.game,
                pack(frames.read(first, first + len(rows) + final), name, final=final),
                self.actions[rows],
                np.nan_to_num(rewards),
                terminated=bool(self.terminated[rows][-1:].any()),
                actors=None if self.actors is None else self.actors[rows],
                lives=None if np.isnan(lives).any() else lives,
                gaze=self.gaze[rows],
                final_screen=final,
            )
            made = checks.completed(plain, self.options, rewards)
            if np.isnan(rewards).all() and not made.replayable:
                log.warning("%s: has no rewards and does not replay, so its rewards are 0", name)
            return made

        check = self._check(spans[0][:CHECKED_ROWS])
        with suppress(LfdError), reading(self.name):  # its episode reports a damaged frame
            check = replace(check, screens=pack(frames.read(0, len(check.numbers)), self.name))
        if check.screens and check.screens.count > 1:
            check.refuse_misreading(self.name)
        if not self.given.action_set:
            check.refuse_unclear_action_set(self.name)
        for number, (name, rows) in enumerate(self._named()):
            if rows := rows[autoreset and number > 0 :]:
                yield name, episode, rows, rows.start + number * extra

    def _extra_frames(self, frames: Frames) -> int:
        """1 if each episode has a last frame beyond its rows, else 0."""
        table, layout = self.table, self.table.layout
        extra = int(frames.count == table.rows + len(self.spans))
        counts = [len(rows) + self.late + extra for rows in self.spans.values()]
        # The total can be right by chance.
        is_uneven = len(frames.groups) == len(counts) and frames.groups != counts
        if frames.count != sum(counts) or is_uneven:
            raise LfdError(
                f"{self.name}: has {table.rows} rows, but {frames.count} pictures; give each "
                "episode one for each of its rows, or one more"
            )
        if isinstance(layout, Text) and len(table.headings) == 1:
            gaps = np.flatnonzero(np.diff(layout.lines) > 1)
            if len(gaps) == extra == 1:
                cause = "an empty row follows, which may be a lost action"
                raise table.fault(gaps[0], cause, "add a step column")
        return extra

    def _has_autoreset_rows(self, frames: Frames) -> bool:
        """Whether later episodes begin with the old game's last frame, and only then a new game."""

        def grey(start: int, stop: int) -> list[np.ndarray]:
            return [frame.astype(int) for frame in pack(frames.read(start, stop), self.name)]

        def is_one(row: int) -> bool:
            last, first, second = grey(row - 1, row + 2)
            # A game that flickers may also show its opening second.
            reopens = np.array_equal(second, opening) and not np.array_equal(first, after_opening)
            follows = reopens or np.abs(first - last).sum() < np.abs(first - second).sum()
            return follows and 4 * np.abs(second - opening).sum() < np.abs(first - opening).sum()

        later = [*self.spans.values()][1:]
        starts = [rows.start for rows in later if len(rows) > 1]
        if starts and all(self._may_be_autoreset(rows.start) for rows in later):
            with suppress(LfdError), reading(self.name):  # its episode reports a damaged frame
                opening, after_opening = grey(0, 2)
                return bool(np.mean([is_one(row) for row in starts[:5]]) > 0.5)
        return False

    def replayed(self) -> Iterator[Pending]:
        """The episodes of a table without frames, made by playing its actions."""
        if self.given.pooling:
            log.warning("%s: has no pictures, so --pooling has no effect", self.name)
        if self.given.episodic_life:
            self._join_lives()
        spans = [*self.spans.values()]
        check, session, played = self._check(spans[0]), self._emulator(), 0
        if check.can_verify and (advice := check.advice()):
            raise LfdError(f"{self.name}: does not replay as it was read, but {advice}")
        if not self.given.action_set:
            check.refuse_unclear_action_set(self.name)

        def episode(name: str, number: int, rows: range) -> Episode:
            nonlocal played
            self._check_rows(name, rows, self.skip)
            if len(lost := np.flatnonzero(self.actions[rows] == LOST)):
                raise self.table.fault(rows[lost[0]], "has no action", "fill it in")
            try:
                return self._replay(name, rows, self._emulator())
            except DivergenceError as error:
                cause = error.cause
            if self._may_be_autoreset(rows.start) and self._check(rows[1:]).matches():
                log.warning(AUTORESET, self.name)
                return self._replay(name, rows[1:], self._emulator())
            if number and self._check(rows).can_verify:  # some resets remember earlier play
                for earlier in spans[played:number]:
                    if earlier is not spans[0]:
                        session.ale.reset_game()
                    for action in held(self.actions[earlier]).repeat(self.skip).tolist():
                        session.act(action)
                session.ale.reset_game()
                played = number + 1
                with suppress(DivergenceError):
                    return replace(self._replay(name, rows, session), replayable=False)
            advice = f"if {CHANCE} shaped it, supply its pictures"
            if not check.matches():
                advice = f"check --game, --action-set, --frame-skip and --column; {advice}"
            raise diverged(name, cause, advice)

        yield from ((name, episode, n, rows) for n, (name, rows) in enumerate(self._named()))

    def _emulator(self) -> Emulator:
        return Emulator(self.game, mode=self.options.mode, difficulty=self.options.difficulty)

    def _join_lives(self) -> None:
        """Join each episode that ends at a lost life to the next, as a replay shows them."""
        games, label = dict[str, range](), None
        for own_label, rows in self.spans.items():
            if label is None:
                label, start, emulator = own_label, rows.start, self._emulator()
            for action in held(self.actions[rows]).tolist():
                lives = emulator.lives
                for _ in range(self.skip):
                    emulator.act(action)
            games[label] = range(start, rows.stop)
            label = None if emulator.game_over or emulator.lives >= lives else label
        self.spans = games

    def _replay(self, name: str, rows: range, emulator: Emulator) -> Episode:
        """Raises DivergenceError unless it has the table's rewards, lives and ending."""
        table, skip, logged = self.table, self.skip, checks.unwrapped(name, self.rewards[rows])
        actions = self.actions[rows].repeat(skip)
        episode = replay(name, self.game, actions, spare=skip - 1, emulator=emulator)
        rewards, starts = checks.unwrapped(name, episode.rewards), np.arange(len(rows)) * skip
        earned = np.add.reduceat(rewards, starts)
        earned = earned.clip(-1, 1) if self.options.clipped_rewards else earned
        differs = np.abs(earned - logged) > 0
        if "reward" in table.headings and not table.is_certain(table.headings["reward"]):
            differs &= (earned == 0) != (logged == 0)  # a column such as `rew` may be scaled
        if len(bad := np.flatnonzero(differs)):
            row = table.layout.locate(rows[bad[0]])
            raise diverged(name, f"{row} earns {earned[bad[0]]:g}, not {logged[bad[0]]:g}")
        lives = self.lives[rows]  # noted before the step or after it
        after = np.asarray(episode.lives)[np.minimum(starts + skip, len(rewards)) - 1]
        if len(bad := np.flatnonzero(abs(lives[1:] - after[1:]) * abs(lives[1:] - after[:-1]) > 0)):
            raise diverged(name, f"its lives differ at step {bad[0] + 1}")
        is_cut = self.terminated[rows[-1]] and not (episode.terminated or self.given.episodic_life)
        # Gym's `done` is also true at a time limit.
        if is_cut and ("terminated" in table.headings or np.ptp(after[-2:])):
            raise diverged(name, "the game goes on after its end, as under --episodic-life")
        evidence = np.nan_to_num(logged).any() or np.ptp(lives) > 0 or episode.terminated
        each_frame = rows.start + np.arange(len(rewards)) // skip
        return replace(
            episode,
            rewards=rewards,
            verified=bool(evidence),
            actors=None if self.actors is None else self.actors[each_frame],
            gaze=self.gaze[each_frame],
            mode=self.options.mode,
            difficulty=self.options.difficulty,
        )


def _locations(file: Path) -> list[Path]:
    """Where a table's frames may lie beside it, best first."""
    shared = [file.with_name(folder) for folder in FOLDERS]
    named = [file.with_suffix(""), *(folder / file.stem for folder in shared)]
    return [file.with_suffix(".npy"), *named, *shared]


def _find_frames(file: Path, table: Table, labels: list[str]) -> Frames | None:
    """Each of the episodes' `labels` may name a folder."""
    load = partial(read_image, name=table.name)
    if heading := table.headings.get("picture"):
        if not (certain := table.is_certain(heading)):
            with suppress(LfdError):
                certain = any(
                    map(os.path.isfile, table.parsed("picture", partial(_image_path, file)))
                )
        if certain:
            paths = table.parsed("picture", partial(_image_path, file))
            return Frames([len(paths)], lambda: map(Path, paths), load)
        table.drop("picture")
    for heading in table.arrays:
        if frames := table.layout.frames(heading):
            table.headings["picture"] = heading
            return frames
    if table.stated.get("picture", "none") != "none":
        raise LfdError(f"{table.name}: {table.stated['picture']} holds no pictures; check --column")
    array, *folders = _locations(file)
    if "picture" not in table.stated and array.is_file():
        stream = NpyStream(array.open("rb"), array.name)
        return Frames(stream.shape[:1], lambda: stream.frames(0, stream.shape[0]))
    for folder in () if "picture" in table.stated else filter(Path.is_dir, folders):
        inner = [folder / label for label in labels if label == Path(label).name != ".."]
        if groups := [
            _numbered(files, table.name) for f in (folder, *inner) if (files := images_in(f))
        ]:
            break
    else:
        return None
    return Frames([*map(len, groups)], lambda: (f for files in groups for f in files), load)


def _numbered(files: list[Path], name: str) -> list[Path]:
    """Refuses a missing or stray image, which would pair later frames with the wrong actions."""
    numbers = [float((re.findall(r"\d+", file.stem) or [math.nan])[-1]) for file in files]
    rises = np.diff(numbers)
    forward = rises[rises > 0]  # numbers may start again with each episode
    # Names by the clock rise unevenly throughout, and so tell nothing.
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
