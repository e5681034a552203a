"""Replay as a witness of what a file means: which reading of it does the emulator bear out?"""

import atexit
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import islice, product

import numpy as np

from lfd.atari.actions import ACTION_NAMES, held
from lfd.atari.emulator import Emulator, minimal_actions
from lfd.atari.screen import pool, shrink
from lfd.common.errors import log
from lfd.common.settings import flag
from lfd.episode import LOST, Pooling, Screens
from lfd.formats.base import NAMED, ActionSet, SourceOptions, full_ids

SKIPS = (1, 4, 3, 2, 5)
POOLINGS: tuple[Pooling, ...] = ("none", "max-raw", "max")
"""Like SKIPS, the commonest first."""
ALIGNMENTS = {
    (0, 0, 0): "",
    (0, 0, 1): "each picture is the one after its row's action (move the pictures down a row)",
    (0, 1, 0): "each reward led to its row (move the rewards up a row)",
    (1, 1, 0): "each action and reward led to its row (move both up a row)",
}
"""By how many rows the actions are late, the rewards late, and the pictures early."""


@dataclass(frozen=True)
class Reading:
    """The flags of `preprocess` that a replay can bear out, and an alignment."""

    action_set: ActionSet
    frame_skip: int
    pooling: Pooling
    mode: int | None
    difficulty: int | None
    clipped_rewards: bool
    alignment: tuple[int, int, int] = (0, 0, 0)

    @classmethod
    def of(cls, options: SourceOptions) -> "Reading":
        """`options` have their defaults filled in."""
        return cls(*(getattr(options, field.name) for field in fields(cls)[:-1]))

    def advice(self, stated: "Reading") -> str:
        flags = [
            flag(field.name) + ("" if value is True else f" {value or 0}")
            for field in fields(self)[:-1]
            if (value := getattr(self, field.name)) != getattr(stated, field.name)
        ]
        words = ["with", *flags] if flags else []
        if any(self.alignment):
            words += ["if", ALIGNMENTS[self.alignment]]
        return "it replays exactly " + " ".join(words)


class _Console:
    """One emulator for many short replays, since loading a ROM takes a tenth of a second."""

    def __init__(self, game: str) -> None:
        self.emulator = Emulator(game)
        ale = self.emulator.ale
        self.modes, self.difficulties = ale.getAvailableModes(), ale.getAvailableDifficulties()
        self.first = ale.cloneState(include_rng=True), self.emulator.ram(), self.emulator.grey()
        self.first_in_bgr = shrink(self.emulator.rgb()[..., ::-1].copy())

    def start(self, mode: int | None = None, difficulty: int | None = None) -> np.ndarray:
        """Begin a game, and give its first screen."""
        ale, (state, ram, screen) = self.emulator.ale, self.first
        ale.setMode(self.modes[0] if mode is None else mode)
        ale.setDifficulty(difficulty or 0)
        ale.reset_game()
        if (mode, difficulty) != (None, None) or self.emulator.ram() == ram:
            return self.emulator.grey()
        ale.restoreState(state)  # this game's reset remembers earlier play
        return screen


console = cache(_Console)
atexit.register(console.cache_clear)  # or ale-py may complain of a leak


@cache
def _opening(game: str, mode: int | None, difficulty: int | None) -> np.ndarray:
    """Rules out most readings at no cost."""
    return shrink(console(game).start(mode, difficulty))


@dataclass(frozen=True)
class Testimony:
    """An episode as its file gives it."""

    game: str
    numbers: np.ndarray
    """The actions, in an unknown set; or NAMED + an id; or LOST."""
    rewards: np.ndarray
    """NaN where unknown."""
    screens: Screens | None = None

    @property
    def is_telling(self) -> bool:
        """Any reading would bear out no pictures and no points."""
        return self.screens is not None or bool(np.nan_to_num(self.rewards).any())

    def bears_out(self, reading: Reading) -> bool:
        return reading in self._borne_out(reading)

    def best(self, stated: Reading) -> Reading | None:
        """The reading nearest to `stated` that replays exactly, if any does."""
        if not self.is_telling:
            return None
        tried = (found for near in self._near(stated) for found in self._borne_out(near))
        return next(tried, None)

    def _near(self, stated: Reading) -> Iterator[Reading]:
        switches = product(
            [None, *console(self.game).modes[1:]], [None, *console(self.game).difficulties[1:]]
        )
        changes = [
            stated,
            *(replace(stated, frame_skip=skip) for skip in SKIPS),
            *(replace(stated, alignment=alignment) for alignment in ALIGNMENTS),
            *(replace(stated, mode=mode, difficulty=level) for mode, level in switches),
        ]
        other: ActionSet = "full" if stated.action_set == "minimal" else "minimal"
        for reading in dict.fromkeys(changes):
            yield reading
            yield replace(reading, action_set=other)

    def _borne_out(self, reading: Reading) -> list[Reading]:
        """Play once, and give `reading` with each pooling and clipping that fits, its own first."""
        if (ids := full_ids(self.game, self.numbers, reading.action_set)) is None:
            return []
        late_actions, late_rewards, early_pictures = reading.alignment
        poolings = [*dict.fromkeys([reading.pooling, *POOLINGS])]
        clippings = [*dict.fromkeys([reading.clipped_rewards, True])]
        pictures = islice(self.screens or (), len(ids))
        rewards = iter(self.rewards[late_rewards:].tolist())
        switches = reading.mode, reading.difficulty
        first = None if early_pictures else next(pictures, None)
        if first is not None and not np.array_equal(first, _opening(self.game, *switches)):
            return []
        emulator, screen = console(self.game).emulator, console(self.game).start(*switches)
        for key in held(ids)[late_actions:].tolist():
            if emulator.game_over:
                return []
            earned, reward, picture = 0, next(rewards, np.nan), next(pictures, None)
            for _ in range(reading.frame_skip):
                earned += emulator.act(key)
                if picture is not None:
                    before, screen = screen, emulator.grey()
            seen = {False: earned, True: max(-1, min(earned, 1))}
            clippings = [clip for clip in clippings if not abs(seen[clip] - reward) > 0]
            if picture is not None and not emulator.game_over:
                poolings = [p for p in poolings if np.array_equal(picture, pool(before, screen, p))]
            if not (poolings and clippings):
                return []
        pairs = product(poolings, clippings)
        return [replace(reading, pooling=p, clipped_rewards=clip) for p, clip in pairs]


def question(name: str, testimony: Testimony, stated: Reading, doubt_the_set: bool) -> None:
    """Warn if an episode that does not replay as `stated` is better read in another way."""
    best = testimony.best(stated)
    if best is None and _opens_in_bgr(testimony, stated):
        log.warning(
            "%s: its pictures have red and blue swapped, as when OpenCV saves an RGB screen, so "
            "an agent will see other greys in play; swap them back",
            name,
        )
    if best is None and doubt_the_set:
        doubt_full_set(name, testimony, stated)
    elif best is not None and best != stated:
        log.warning("%s: does not replay as it was read, but %s", name, best.advice(stated))


def _opens_in_bgr(testimony: Testimony, stated: Reading) -> bool:
    first = next(iter(testimony.screens or ()), np.zeros(0))
    is_right = np.array_equal(first, _opening(testimony.game, stated.mode, stated.difficulty))
    return np.array_equal(first, console(testimony.game).first_in_bgr) and not is_right


def doubt_full_set(name: str, testimony: Testimony, stated: Reading) -> None:
    """Warn if the actions look like positions in the minimal set, and nothing speaks against it."""
    keys = minimal_actions(testimony.game)
    used = set(testimony.numbers[testimony.numbers < NAMED].tolist()) - {LOST}
    if not (odd := sorted(used - set(keys))) or max(used) >= len(keys):
        return
    is_verified = testimony.is_telling and testimony.bears_out(stated)
    if not is_verified or testimony.bears_out(replace(stated, action_set="minimal")):
        log.warning(
            "%s: action %d (%s) is no key of %s, and every action is under %d; "
            "if they are Gymnasium's numbers, give --action-set minimal",
            *(name, odd[0], ACTION_NAMES[odd[0]], testimony.game, len(keys)),
        )


@cache
def never_pays_one(game: str) -> bool:
    """Whether random play earns points, and never a single one. Rewards of 1 are then clipped."""
    emulator, pays = console(game).emulator, False
    console(game).start()
    for key in np.random.default_rng(0).choice(minimal_actions(game), 500).repeat(8).tolist():
        if abs(reward := emulator.act(key)) == 1:
            return False
        pays |= reward != 0
        if emulator.game_over:
            console(game).start()
    return pays
