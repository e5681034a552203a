"""d3rlpy's replay buffer dumps: one HDF5 file, which names no game, action set or frame skip."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path

import h5py
import numpy as np

from lfd.atari.games import find_game
from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode
from lfd.formats.arrays import hdf5_array, hdf5_pictures, hdf5_values
from lfd.formats.base import Part, Pending, SourceOptions, attempt, damaged, full_actions
from lfd.formats.extras import read_stamp, restored
from lfd.formats.facts import completed, name_unused, with_switches
from lfd.formats.hdf5_heap import attribute
from lfd.formats.paths import below, game_by_name, name_in
from lfd.formats.pictures import pack
from lfd.formats.witness import Reading, Testimony, never_pays_one, question

CREDIT = None
ENDS = ("terminals", "episode_terminals", "timeouts")
KNOWN = re.compile(
    r"(observations|actions|rewards|terminated|lfd)_\d+|observations|actions|rewards|version|"
    rf"columns|num_episodes|discrete_action|create_mask|mask_size|{'|'.join(ENDS)}"
)


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.h5", "*.hdf5"):
        name, game, credit = name_in(path, file), game_by_name(path, file, options.game), None
        heeds = tuple(options.given())
        try:
            with reading(name), h5py.File(file, locking=False) as content:
                keys = list(content)
                if "lfd" in content.attrs:
                    game, credit = read_stamp(json.loads(attribute(content, "lfd", name)), name)
                    game, heeds = find_game(game), ()
        except LfdError as error:
            if file.name != "main_data.hdf5":  # that one is Minari's
                yield damaged(name, error)
            continue
        if "num_episodes" in keys or {"observations", "actions"} <= set(keys):
            yield Part(name, game, (file,), partial(read, file, name, options), credit, heeds)


def read(file: Path, name: str, options: SourceOptions, game: str) -> Iterator[Pending]:
    with h5py.File(file, locking=False) as content:
        name_unused(name, [key for key in content if not KNOWN.fullmatch(key)])
        yield from Buffer(content, name, game, options).episodes()


class Buffer:
    def __init__(self, content: h5py.File, name: str, game: str, given: SourceOptions) -> None:
        self.content, self.name, self.game, self.given = content, name, game, given
        self.is_ours = "lfd" in content.attrs
        self.values = lru_cache(maxsize=3)(partial(hdf5_values, content, place=name))
        self.suffixes = [""]
        if "num_episodes" in content:
            count = min(int(self.values("num_episodes")), len(content))
            self.suffixes = [f"_{number}" for number in range(count)]
        self.options = self._options()

    def _options(self) -> SourceOptions:
        if self.is_ours:
            return SourceOptions(self.game, "full", 1, "none")
        # The defaults are those of d3rlpy's own Atari datasets and environments.
        options = replace(
            with_switches(self.name, self.game, self.given).or_else("minimal", 4, "none"),
            clipped_rewards=self.given.clipped_rewards or self._is_plainly_clipped(),
        )
        if not (self.given.action_set and self.given.frame_skip and self.given.pooling):
            log.warning(
                "%s: does not say how it was played; read as --action-set %s --frame-skip %d "
                "--pooling %s. d3rlpy's Atari wrapper max-pools, clips rewards and ends episodes "
                "at a lost life: if it was used, give --pooling max-raw --clipped-rewards "
                "--episodic-life",
                *(self.name, options.action_set, options.frame_skip, options.pooling),
            )
        return options

    def _is_plainly_clipped(self) -> bool:
        largest = 0.0
        for suffix in self.suffixes:
            with suppress(LfdError), reading(self.name):  # its episode reports the damage
                largest = max(largest, np.abs(self.values(f"rewards{suffix}")).max())
        if clipped := largest == 1 and never_pays_one(self.game):
            log.warning("%s: no reward is over 1, unlike %s's: clipped", self.name, self.game)
        return bool(clipped)

    def episodes(self) -> Iterator[Pending]:
        if self.suffixes != [""]:
            for number in range(len(self.suffixes)):
                yield attempt(f"{self.name}#{number}", self._numbered, number)
            return
        spans = self._flat_episodes()
        late = self._rewards_are_late([rows.start for rows, _ in spans])
        for number, (rows, terminated) in enumerate(spans):
            yield attempt(f"{self.name}#{number}", self._episode, number, rows, terminated, late)

    def _flat_episodes(self) -> list[tuple[range, bool]]:
        """Version 1 keeps all steps in one row of arrays, and flags where episodes end."""
        flags = {key: self.values(key) != 0 for key in ENDS if key in self.content}
        ends = np.flatnonzero(np.any([*flags.values()], axis=0)) + 1
        if not len(ends):
            raise LfdError(
                f"{self.name}: nothing marks where its episodes end; add a terminals array"
            )
        steps = len(hdf5_array(self.content, "actions", self.name))
        return [
            (range(start, stop), "terminals" in flags and bool(flags["terminals"][stop - 1]))
            for start, stop in pairwise(sorted({0, *ends.tolist(), steps}))
        ]

    def _rewards_are_late(self, starts: list[int]) -> bool:
        """Up to 1.0.0, d3rlpy wrote no version, and put a reward on the row that it led to."""
        if "version" in self.content:
            return False
        late = "discrete_action" in self.content and not self.values("rewards")[starts].any()
        log.warning(
            "%s: has no version, like files from d3rlpy 1.0.0 and earlier; each reward is read as "
            "earned by the action of %s",
            *(self.name, "the row before" if late else "its own row, unlike theirs"),
        )
        return late

    def _numbered(self, number: int) -> Episode:
        return self._episode(number, None, bool(self.values(f"terminated_{number}")), False)

    def _episode(self, number: int, rows: range | None, terminated: bool, late: bool) -> Episode:
        name, suffix = f"{self.name}#{number}", "" if rows else f"_{number}"
        observations = hdf5_array(self.content, f"observations{suffix}", name)
        actions, rewards = (self.values(f"{key}{suffix}") for key in ("actions", "rewards"))
        if rows:
            actions = actions[rows.start : rows.stop - late]
            rewards = rewards[rows.start + late : rows.stop]
        pictures = hdf5_pictures(observations, rows or range(len(observations)), name)
        if self.is_ours:
            extras = self.content[f"lfd{suffix}"]
            pictures = chain(pictures, [hdf5_values(extras, "last_picture", name)])
        stated = Reading.of(self.options)
        plain = Episode(
            name,
            self.game,
            pack(pictures, name, final=self.is_ours or late),
            full_actions(name, self.game, actions, stated.action_set),
            rewards,
            terminated,
            frame_skip=stated.frame_skip,
            pooling=stated.pooling,
            final_screen=late,
        )
        if self.is_ours:
            return restored(plain, extras)
        episode = completed(plain, self.options)
        if number == 0 and not episode.replayable:
            testimony = Testimony(self.game, actions.astype(int), rewards, plain.screens)
            question(self.name, testimony, stated, doubt_the_set=False)
        return episode
