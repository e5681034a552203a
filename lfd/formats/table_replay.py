"""Make the episodes of a table that has no pictures, by playing its actions."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from lfd.atari.actions import held
from lfd.atari.emulator import Emulator
from lfd.atari.replay import DivergenceError, diverged, replay
from lfd.common.errors import log
from lfd.episode import LOST, Episode
from lfd.formats.facts import unwrapped
from lfd.formats.table_steps import Steps
from lfd.formats.witness import Reading, Testimony

AUTORESET = (
    "the row after each game's end is a vector environment's autoreset, whose action was not "
    "played; it is no step"
)
LIVES = "if each ends at a lost life, give --episodic-life"
CHANCE = "sticky actions, random no-ops, the emulator's seed or earlier play"
ADVICE = (
    "check --game, --action-set and --frame-skip, and that each game has its own file or "
    f"episode id; if {CHANCE} shaped it, supply its pictures"
)


class Replayer:
    def __init__(self, steps: Steps, spans: list[slice]) -> None:
        self.steps, self.spans, self.reading = steps, spans, steps.reading
        self._played = 0
        """How many episodes the session's emulator has behind it."""
        self._better: list[Reading | None] = []

    def episode(self, name: str, number: int) -> Episode:
        steps, rows = self.steps, self.spans[number]
        if len(lost := np.flatnonzero(steps.actions[rows] == LOST)):
            raise steps.table.fault(
                rows.start + lost[0], "has no action", "fill it in, or supply the pictures"
            )
        try:
            return self._replayed(name, rows)
        except DivergenceError as error:
            cause = error.cause
        later = slice(rows.start + 1, rows.stop)
        if steps.may_be_autoreset(rows.start) and self._is_borne_out(later):
            with suppress(DivergenceError):
                episode = self._replayed(name, later)
                log.warning("%s: %s", steps.table.name, AUTORESET)
                return episode
        if number and self.testimony(rows).is_telling:
            with suppress(DivergenceError):
                episode = self._replayed(name, rows, self._after_earlier_games(number))
                log.warning("%s: replays only after the earlier play, so it opens no game", name)
                return replace(episode, replayable=False)
        advice, table = self._advice(rows), steps.table
        if "reward" in table.columns and table.is_firm("action") and not table.is_firm("reward"):
            with suppress(DivergenceError):
                return self._despite_rewards(name, rows, cause, advice)
        if unused := table.unused():  # one of which may be its pictures
            cause += f"; not used: {', '.join(unused[:9])[:200]}"
        raise diverged(name, cause, advice)

    def _despite_rewards(self, name: str, rows: slice, cause: str, advice: str) -> Episode:
        """A column such as `rew` may hold shaped rewards, so it refuses no episode."""
        episode = self._replayed(name, rows, verify=False)
        heading = self.steps.table.columns["reward"].heading
        log.warning(
            "%s: does not replay (%s), so %s is not used, and what is stored may be another game "
            "than was recorded; %s. Name the column reward to have such episodes skipped",
            *(name, cause, heading, advice),
        )
        paid = np.flatnonzero(episode.rewards) // self.reading.frame_skip
        noted = np.flatnonzero(np.abs(self.steps.rewards[rows]) > 0)
        return replace(episode, replayable=set(paid) == set(noted))

    def testimony(self, rows: slice) -> Testimony:
        return Testimony(self.steps.game, self.steps.numbers[rows], self.steps.rewards[rows])

    def _is_borne_out(self, rows: slice) -> bool:
        return self.testimony(rows).is_telling and self.testimony(rows).bears_out(self.reading)

    def _new_emulator(self) -> Emulator:
        return Emulator(self.steps.game, mode=self.reading.mode, difficulty=self.reading.difficulty)

    @cached_property
    def _session(self) -> Emulator:
        return self._new_emulator()

    def _after_earlier_games(self, number: int) -> Emulator:
        """Some games' resets remember what was played before."""
        for earlier in range(self._played, number):
            if earlier:
                self._session.ale.reset_game()
            keys = held(self.steps.actions[self.spans[earlier]])
            for key in keys.repeat(self.reading.frame_skip).tolist():
                self._session.act(key)
        self._session.ale.reset_game()
        self._played = number + 1
        return self._session

    @cached_property
    def _flags_are_right(self) -> bool:
        return len(self.spans) > 1 and any(map(self._is_borne_out, self.spans[:5]))

    def _advice(self, rows: slice) -> str:
        if self._flags_are_right:
            return f"other episodes do, so {CHANCE} shaped this one; supply its pictures"
        if not self._better:  # one search for a table
            self._better.append(self.testimony(rows).best(self.reading))
        better = self._better[0]
        if better and better != self.reading and self.testimony(rows).bears_out(better):
            return better.advice(self.reading)
        return ADVICE

    def _replayed(
        self, name: str, rows: slice, emulator: Emulator | None = None, verify: bool = True
    ) -> Episode:
        steps, skip = self.steps, self.reading.frame_skip
        actions, rewards = steps.actions[rows], unwrapped(name, steps.rewards[rows])
        keys = np.repeat(actions, skip)
        emulator = emulator or self._new_emulator()
        episode = replay(name, steps.game, keys, spare=skip - 1, emulator=emulator)
        points = unwrapped(name, episode.rewards)
        earned = np.add.reduceat(points, np.arange(len(actions)) * skip)
        earned = earned.clip(-1, 1) if self.reading.clipped_rewards else earned
        if verify and len(bad := np.flatnonzero(np.abs(earned - rewards) > 0)):
            row = f"{steps.table.unit} {steps.table.places[rows.start + bad[0]]}"
            raise diverged(name, f"{row} earns {earned[bad[0]]:g}, not {rewards[bad[0]]:g}")
        ends = np.minimum((np.arange(len(actions)) + 1) * skip, len(episode.actions)) - 1
        # Lives may have been noted before the step or after it.
        if episode.lives is not None and not np.isnan(lives := steps.lives[rows]).any():
            after = episode.lives[ends]
            if len(bad := np.flatnonzero((lives[1:] != after[1:]) & (lives[1:] != after[:-1]))):
                raise diverged(name, f"its lives differ at step {bad[0] + 1}")
        if steps.terminated[rows][-1] and not (episode.terminated or steps.options.episodic_life):
            lost_a_life = episode.lives is not None and np.ptp(episode.lives[-skip - 1 :]) > 0
            log.warning(
                "%s: is marked as ended, but its replay is not at game over; %s",
                *(name, LIVES if lost_a_life else ADVICE),
            )
        each_frame = rows.start + np.arange(len(episode.actions)) // skip
        return replace(
            episode,
            rewards=points,
            actors=None if steps.actors is None else steps.actors[each_frame],
            gaze=steps.gaze[each_frame],
            mode=self.reading.mode,
            difficulty=self.reading.difficulty,
        )
