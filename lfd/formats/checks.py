"""Check a dump against the emulator: find the flags under which it replays, and apply them."""

import atexit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, product

import numpy as np

from lfd.atari.actions import ACTION_NAMES, NOOP, held
from lfd.atari.emulator import Emulator, minimal_actions
from lfd.atari.replay import replayed_if_exact
from lfd.atari.screen import pool, shrink
from lfd.common.errors import LfdError, log
from lfd.common.settings import flag
from lfd.episode import LOST, Episode, Pooling, Screens
from lfd.formats.base import SourceOptions, action_ids

NAMED = 100
"""Added to the id of an action that was given by name, which no action set may reinterpret."""
COUNTERS = (10**6, 10**5, 10**4, 10**3)
"""Where games' score counters roll over."""
POOLINGS: tuple[Pooling, ...] = ("none", "max-raw", "max")
WRAPPER_FLAGS = "--frame-skip 4 --pooling max-raw --clipped-rewards --episodic-life"
SHIFTS = {
    (0, 0, 0): "",
    (0, 0, 1): " if each picture is the one after its row's action (move the pictures down a row)",
    (0, 1, 0): " if each reward led to its row (give --column prior_reward=NAME)",
    (1, 1, 0): " if each action and reward led to its row (move both up a row)",
}
"""By how many rows the actions are late, the rewards late, and the frames early."""


class Console:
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


console = cache(Console)
atexit.register(console.cache_clear)  # or ale-py may complain of a leak


@cache
def _opening(game: str, mode: int | None, difficulty: int | None) -> np.ndarray:
    return shrink(console(game).start(mode, difficulty))


def _is_resized_by_area(game: str, first: np.ndarray) -> bool:
    """Whether a game's first frame has the blended edges that the usual Atari wrappers give it."""
    emulator = console(game).emulator
    screens = [console(game).start()]
    for _ in range(30):  # their no-op starts, during which some games change colour
        emulator.act(NOOP)
    for screen in map(shrink, [*screens, emulator.grey()]):
        edges = np.abs(np.diff(screen.astype(int), axis=0)) > 8
        blended = edges[:-1] & edges[1:]
        alike = np.abs(first.astype(int) - screen)[1:-1][blended] <= 1
        if alike.sum() > 0.6 * alike.size:  # eight games gave over 0.8, and under 0.3 if bilinear
            return True
    return False


def full_ids(game: str, numbers: np.ndarray, options: SourceOptions) -> np.ndarray | None:
    """Indices, NAMED + ids or LOST -> full-set ids. None if an index is not in the action set."""
    ids, indexed = action_ids(game, options.action_set), (numbers != LOST) & (numbers < NAMED)
    if (numbers[indexed] >= len(ids)).any():
        return None
    full = np.where(numbers >= NAMED, numbers - NAMED, numbers)
    full[indexed] = ids[numbers[indexed]]
    return full.astype(np.int8)


@dataclass(frozen=True)
class ReplayCheck:
    """An episode as its file gives it, and the options that it was read with."""

    game: str
    stated: SourceOptions
    numbers: np.ndarray
    rewards: np.ndarray
    screens: Screens | None = None

    @property
    def can_verify(self) -> bool:
        """Any replay would match an episode with no frames and no points."""
        return self.screens is not None or bool(np.nan_to_num(self.rewards).any())

    def matches(self, **changes: object) -> bool:
        options = replace(self.stated, **changes)  # type: ignore[arg-type]
        return self.can_verify and self._match(options) == options

    def advice(self) -> str | None:
        """The flags or the shift under which it replays exactly, if it does not as stated."""
        for options, shift in self._alternatives() if self.can_verify else ():
            if found := self._match(options, shift):
                flags = "".join(
                    f" {flag(name)}" + ("" if value is True else f" {value or 0}")
                    for name, value in vars(found).items()
                    if value != getattr(self.stated, name)
                )
                cause = (flags and f" with{flags}") + SHIFTS[shift]
                return f"it replays exactly{cause}" if cause else None
        return None

    def _alternatives(self) -> Iterator[tuple[SourceOptions, tuple[int, int, int]]]:
        stated, game = self.stated, console(self.game)
        switches = product([None, *game.modes[1:]], [None, *game.difficulties[1:]])
        skips = dict.fromkeys((stated.frame_skip, 1, 4, 3, 2, 5))
        for options, shift in [
            *((replace(stated, frame_skip=skip), (0, 0, 0)) for skip in skips),
            *((stated, shift) for shift in SHIFTS if any(shift)),
            *((replace(stated, mode=m, difficulty=d), (0, 0, 0)) for m, d in switches),
        ]:
            yield options, shift
            is_full = stated.action_set == "full"
            yield replace(options, action_set="minimal" if is_full else "full"), shift

    def _match(
        self, options: SourceOptions, shift: tuple[int, int, int] = (0, 0, 0)
    ) -> SourceOptions | None:
        """Play once, and give `options` with a pooling and a clipping that fit, its own first."""
        if (ids := full_ids(self.game, self.numbers, options)) is None:
            return None
        late_actions, late_rewards, early_frames = shift
        poolings = [*dict.fromkeys([options.pooling or "none", *POOLINGS])]
        clippings, switches = [options.clipped_rewards, True], (options.mode, options.difficulty)
        frames, rewards = islice(self.screens or (), len(ids)), iter(self.rewards[late_rewards:])
        first = None if early_frames else next(frames, None)
        if first is not None and not np.array_equal(first, _opening(self.game, *switches)):
            return None
        emulator, screen = console(self.game).emulator, console(self.game).start(*switches)
        for action in held(ids)[late_actions:].tolist():
            if emulator.game_over:
                return None
            earned, reward, frame = 0, next(rewards, np.nan), next(frames, None)
            for _ in range(options.frame_skip or 1):
                earned += emulator.act(action)
                if frame is not None:
                    before, screen = screen, emulator.grey()
            logged = {False: earned, True: max(-1, min(earned, 1))}
            clippings = [clip for clip in clippings if not abs(logged[clip] - reward) > 0]
            if frame is not None and not emulator.game_over:
                poolings = [p for p in poolings if np.array_equal(frame, pool(before, screen, p))]
            if not (poolings and clippings):
                return None
        return replace(options, pooling=poolings[0], clipped_rewards=clippings[0])

    def refuse_misreading(self, name: str, given: SourceOptions) -> None:
        """Raise if a replay, or the first frame, shows that the file needs other flags."""
        if advice := self.advice():
            raise LfdError(f"{name}: does not replay as it was read, but {advice}")
        if not self.screens:
            return
        first, game = next(iter(self.screens)), console(self.game)
        is_right = np.array_equal(first, _opening(self.game, None, None))
        if np.array_equal(first, game.first_in_bgr) and not is_right:
            cause = "its pictures have red and blue swapped, as when OpenCV saves an RGB screen"
            raise LfdError(f"{name}: {cause}; swap them back")
        may_be_pooled = self.screens.came_resized and not given.pooling
        if may_be_pooled and _is_resized_by_area(self.game, first) and not self.matches():
            raise LfdError(
                f"{name}: its pictures look like those of the usual Atari wrappers; give those of "
                f"{WRAPPER_FLAGS} that apply, and --pooling none if they were not pooled"
            )

    def refuse_unclear_action_set(self, name: str) -> None:
        """Raise if the actions look like minimal-set indices, and no replay settles it."""
        own, used = minimal_actions(self.game), set(self.numbers.tolist()) - {LOST}
        odd = sorted(used - set(own))
        if odd and max(used) < len(own) and (self.matches(action_set="minimal") >= self.matches()):
            raise LfdError(
                f"{name}: {self.game} has no use for action {odd[0]} ({ACTION_NAMES[odd[0]]}); "
                "give --action-set minimal for Gymnasium's numbers, or --action-set full for ALE's"
            )


def with_clipping(name: str, game: str, options: SourceOptions, largest: float) -> SourceOptions:
    """`options` with clipped rewards, if the `largest` is 1 in a game that always pays more."""
    if largest == 1 and not options.clipped_rewards and _never_pays_one(game):
        log.warning("%s: no reward is over 1, unlike %s's: clipped", name, game)
        return replace(options, clipped_rewards=True)
    return options


@cache
def _never_pays_one(game: str) -> bool:
    """Whether random play earns points, and never a single one."""
    emulator, pays = console(game).emulator, False
    console(game).start()
    for action in np.random.default_rng(0).choice(minimal_actions(game), 500).repeat(8).tolist():
        if abs(reward := emulator.act(action)) == 1:
            return False
        pays |= reward != 0
        if emulator.game_over:
            console(game).start()
    return pays


def unwrapped(name: str, rewards: np.ndarray) -> np.ndarray:
    """Undo the falls that old emulators logged when a score counter rolled over."""
    rewards = rewards.astype(float)
    for step in np.flatnonzero(rewards < -0.9 * min(COUNTERS)):
        fall, score = -rewards[step], np.nansum(rewards[:step])
        for counter in COUNTERS:
            # No game takes 90,000 points away; a lesser fall must be of points that were won.
            if 0.9 * counter < fall < counter and (counter >= 10**5 or score >= fall):
                rewards[step] += counter
                log.warning("%s: the score wraps at %d on step %d", name, counter, step)
    return rewards


def with_switches(name: str, game: str, options: SourceOptions) -> SourceOptions:
    """`options` with None for a default mode or difficulty. One that the game lacks is an error."""
    if (options.mode, options.difficulty) == (None, None):
        return options
    offers = {"mode": console(game).modes, "difficulty": console(game).difficulties}
    for switch, offered in offers.items():
        if (value := getattr(options, switch)) not in (None, *offered):
            raise LfdError(f"{name}: {game} has no {switch} {value!r}; it has {offered}")
    mode = None if options.mode == offers["mode"][0] else options.mode
    return replace(options, mode=mode, difficulty=options.difficulty or None)


def completed(plain: Episode, options: SourceOptions, rewards: np.ndarray | None = None) -> Episode:
    """`plain` as `options` describe it, replayable if it replays. `rewards` has NaN for unknown."""
    known = unwrapped(plain.name, plain.rewards if rewards is None else rewards)
    episode = replace(
        plain,
        rewards=np.nan_to_num(known),
        frame_skip=options.frame_skip or 1,
        pooling=options.pooling or "none",
        mode=options.mode,
        difficulty=options.difficulty,
        clipped_rewards=options.clipped_rewards,
    )
    if options.episodic_life:
        console(plain.game).start(options.mode, options.difficulty)
        if console(plain.game).emulator.lives > 1:
            episode = replace(episode, terminated=False, episodic_life=True)
        else:
            log.warning("%s: has no spare lives, so --episodic-life has no effect", plain.game)
    if options.clipped_rewards:
        if (np.abs(known) > 1).any():
            raise LfdError(f"{plain.name}: has rewards over 1; leave out --clipped-rewards")
        known = np.where(known == 0, 0, np.nan)
    episode = replayed_if_exact(episode, known)
    if episode.replayable:
        return replace(episode, clipped_rewards=False)
    if unknown := rewards is not None and bool(np.isnan(rewards).all()):
        log.warning("%s: has no rewards and does not replay, so its score is unknown", plain.name)
    return replace(episode, unknown_rewards=unknown)


def stated_or_usual(name: str, game: str, given: SourceOptions) -> SourceOptions:
    """For a file that does not say how it was played: the flags, or else Gymnasium's defaults."""
    options = given.or_else(action_set="minimal", frame_skip=4, pooling="none")
    if not (given.action_set and given.frame_skip and given.pooling):
        how = options.action_set, options.frame_skip, options.pooling
        log.warning("%s: read as --action-set %s --frame-skip %d --pooling %s", name, *how)
    return with_switches(name, game, options)
