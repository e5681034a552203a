"""DQN Replay: checkpoints of Dopamine's ring buffer, as gzipped arrays. An agent's play.

Episodes run on from one checkpoint into the next. A part is one checkpoint, and gives the
episodes that follow the endings in it.
"""

import gzip
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import IO, cast

import numpy as np

from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode
from lfd.formats.arrays import NpyStream
from lfd.formats.base import Part, Pending, SourceOptions, check_limit, full_actions
from lfd.formats.files import below, first_game, name_in
from lfd.formats.frames import pack

CREDIT = "Agarwal, Schuurmans and Norouzi (arXiv:1907.04543); a DQN agent's play; no licence stated"
FILE = re.compile(r"(?:\$store\$_\w+|add_count|invalid_range)_ckpt\.([0-9]+)\.gz")
KINDS = (*(f"$store$_{k}" for k in ("observation", "action", "reward", "terminal")), "add_count")
PADDING = 3
"""Blank slots before each episode."""
CAP = 27_000
"""Steps after which Dopamine cuts an episode short."""


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    matches = [(file.parent, FILE.fullmatch(file.name)) for file in below(path, "*_ckpt.*.gz")]
    found = sorted({(folder, int(match[1])) for folder, match in matches if match})
    for folder, group in groupby(found, key=lambda pair: pair[0]):
        game = first_game(above.name for above in (folder, *folder.parents[:2]))
        names = {number: f"{name_in(path, folder)}/ckpt.{number}" for _, number in group}
        files = tuple(file for n in names for file in Checkpoint(folder, n, "").files.values())
        for index, name in enumerate(names.values()):
            yield Part(name, game, files, partial(read, folder, names, index), CREDIT)


class Checkpoint:
    def __init__(self, folder: Path, number: int, name: str) -> None:
        self.name = name
        self.files = {
            kind.removeprefix("$store$_"): folder / f"{kind}_ckpt.{number}.gz" for kind in KINDS
        }

    def open(self, kind: str, stack: ExitStack) -> NpyStream:
        file = self.files[kind]
        if not file.exists():
            raise LfdError(f"{self.name}: incomplete, {file.name} is missing; download it too")
        return NpyStream(cast(IO[bytes], stack.enter_context(gzip.open(file))), self.name)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        with reading(self.name, "download it again"), ExitStack() as stack:
            columns = {kind: self.open(kind, stack).whole() for kind in [*self.files][1:]}
            shapes = {columns[kind].shape for kind in ("action", "reward", "terminal")}
            if shapes != {(columns["action"].size or -1,)} or int(columns["add_count"]) < 0:
                raise ValueError("its arrays do not fit together")
            return columns

    @property
    def count(self) -> int:
        return int(self.columns["add_count"])

    def newest(self, slots: int) -> np.ndarray:
        """The last slots to be written, oldest first."""
        capacity = len(self.columns["action"])
        return np.arange(self.count % capacity - slots, self.count % capacity) % capacity

    def valid(self) -> np.ndarray:
        return self.newest(min(self.count, len(self.columns["action"])))

    def since(self, earlier: "Checkpoint") -> np.ndarray | None:
        """The slots written after `earlier` was saved, or None if the two do not join."""
        try:
            now, before = self.columns["action"], earlier.columns["action"]
        except LfdError:
            return None  # the damaged one's own part reports it
        added = self.count - earlier.count
        if added < 0 and self.count < len(now):  # a run's last checkpoint has only the cursor
            added %= len(now)
        if len(now) != len(before) or not 0 <= added <= len(now):
            return None
        stale = self.newest(len(now))[: len(now) - added]
        return self.newest(added) if np.array_equal(now[stale], before[stale]) else None


@dataclass(frozen=True)
class Timeline:
    """Slots of consecutive checkpoints, in the order of play."""

    segments: list[tuple[Checkpoint, np.ndarray]]

    def column(self, kind: str) -> np.ndarray:
        return np.concatenate([point.columns[kind][slots] for point, slots in self.segments])

    def runs(self, steps: range) -> Iterator[tuple[Checkpoint, int, int]]:
        """Where steps lie: a checkpoint, and a start and stop in its arrays."""
        first = 0
        for checkpoint, slots in self.segments:
            some = slots[max(steps.start - first, 0) : max(steps.stop - first, 0)]
            for run in np.split(some, np.flatnonzero(np.diff(some) != 1) + 1):
                if len(run):
                    yield checkpoint, int(run[0]), int(run[-1]) + 1
            first += len(slots)

    def episodes(self, first: int | None) -> Iterator[range]:
        """The steps after each ending in the first segment; also those from `first`, if given."""
        terminals = self.column("terminal")
        ends = np.flatnonzero(terminals) + 1
        starts = [first, *(ends + PADDING).tolist()]
        own = np.count_nonzero(ends <= len(self.segments[0][1])) + 1
        for start, stop in zip(starts[:own], [*ends.tolist(), len(terminals)], strict=False):
            # Newer versions pad after the cap, but flag no ending.
            for begin in range(stop if start is None else start, stop, CAP + PADDING):
                yield range(begin, min(begin + CAP, stop))


def read(folder: Path, names: dict[int, str], index: int, game: str) -> Iterator[Pending]:
    checkpoints = [Checkpoint(folder, number, name) for number, name in names.items()]
    own = checkpoints[index]
    joined = own.since(checkpoints[index - 1]) if index else None
    timeline = Timeline([(own, own.valid() if joined is None else joined)])
    for earlier, later in pairwise(checkpoints[index:]):
        if (slots := later.since(earlier)) is None:
            break
        timeline.segments.append((later, slots))
        if later.columns["terminal"][slots].any():
            break
    actions, rewards, terminals = map(timeline.column, ("action", "reward", "terminal"))

    with ExitStack() as stack:

        @cache
        def observations(checkpoint: Checkpoint) -> NpyStream:
            with reading(checkpoint.name, "download it again"):
                stream = checkpoint.open("observation", stack)
                check_limit(checkpoint.name, "unpacked bytes", math.prod(stream.shape))
                for _ in stream.frames(0, stream.shape[0]):  # damage shows only at a gzip's end
                    pass
                stream.file.read(1)
            return stream

        observations(own)

        def frames(steps: range) -> Iterator[np.ndarray]:
            for checkpoint, start, stop in timeline.runs(steps):
                yield from observations(checkpoint).frames(start, stop)

        def episode(name: str, steps: range) -> Episode:
            return Episode(
                name,
                game,
                pack(frames(steps), name, final=False),
                full_actions(name, game, actions[steps], "minimal"),
                rewards[steps],
                terminated=bool(terminals[steps[-1]]) and len(steps) < CAP,
                actors="agent",
                frame_skip=4,
                pooling="max-raw",
                final_screen=False,
                continued=steps.start == 0,  # with no padding before it, the game was under way
                clipped_rewards=True,
            )

        first = None
        if joined is None:
            if index:
                log.warning("%s: does not follow the checkpoint before; a game is cut", own.name)
            shown = (step for step, p in enumerate(frames(range(PADDING))) if p.any())
            first = next(shown, PADDING)
        for number, steps in enumerate(timeline.episodes(first)):
            yield f"{own.name}#{number}", episode, steps
