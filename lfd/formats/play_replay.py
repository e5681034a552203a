"""The episodes of a table without frames, made by playing its actions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lfd.atari.actions import held
from lfd.atari.emulator import Emulator
from lfd.atari.replay import DivergenceError, diverged, replay
from lfd.common.errors import log
from lfd.episode import LOST, Episode
from lfd.formats import checks
from lfd.formats.base import Pending
from lfd.formats.play import AUTORESET, Play

CHANCE = "sticky actions, random no-ops, the emulator's seed or earlier play"


def replayed(play: Play) -> Iterator[Pending]:
    if play.given.pooling:
        log.warning("%s: has no pictures, so --pooling has no effect", play.name)
    if play.given.episodic_life:
        _join_lives(play)
    spans = [*play.spans.values()]
    check, session, played = play.check(spans[0]), _emulator(play), 0
    play.refuse_misreading(check)

    def episode(name: str, number: int, rows: range) -> Episode:
        nonlocal played
        play.check_rows(name, rows, play.skip)
        if len(lost := np.flatnonzero(play.actions[rows] == LOST)):
            raise play.table.fault(rows[lost[0]], "has no action", "fill it in")
        try:
            return _replay(play, name, rows, _emulator(play))
        except DivergenceError as error:
            cause = error.cause
        if play.may_be_autoreset(rows.start) and play.check(rows[1:]).matches():
            log.warning(AUTORESET, play.name)
            return _replay(play, name, rows[1:], _emulator(play))
        if number and play.check(rows).can_verify:  # some resets remember earlier play
            for earlier in spans[played:number]:
                if earlier is not spans[0]:
                    session.ale.reset_game()
                for action in held(play.actions[earlier]).repeat(play.skip).tolist():
                    session.act(action)
            session.ale.reset_game()
            played = number + 1
            with suppress(DivergenceError):
                return replace(_replay(play, name, rows, session), replayable=False)
        advice = f"if {CHANCE} shaped it, supply its pictures"
        if not check.matches():
            flags = "check --game, --action-set and --frame-skip, or give --column reward=none"
            advice = f"{flags}; {advice}"
        raise diverged(name, cause, advice)

    yield from ((name, episode, n, rows) for n, (name, rows) in enumerate(play.named()))


def _emulator(play: Play) -> Emulator:
    return Emulator(play.game, mode=play.options.mode, difficulty=play.options.difficulty)


def _join_lives(play: Play) -> None:
    """Join each episode that ends at a lost life to the next, as a replay shows them."""
    games, label = dict[str, range](), None
    for own_label, rows in play.spans.items():
        if label is None:
            label, start, emulator = own_label, rows.start, _emulator(play)
        for action in held(play.actions[rows]).tolist():
            lives = emulator.lives
            for _ in range(play.skip):
                emulator.act(action)
        games[label] = range(start, rows.stop)
        label = None if emulator.game_over or emulator.lives >= lives else label
    play.spans = games


def _replay(play: Play, name: str, rows: range, emulator: Emulator) -> Episode:
    """Raises DivergenceError unless it has the table's rewards, lives and ending."""
    table, skip, logged = play.table, play.skip, checks.unwrapped(name, play.rewards[rows])
    actions = play.actions[rows].repeat(skip)
    episode = replay(name, play.game, actions, spare=skip - 1, emulator=emulator)
    rewards, starts = checks.unwrapped(name, episode.rewards), np.arange(len(rows)) * skip
    earned = np.add.reduceat(rewards, starts)
    earned = earned.clip(-1, 1) if play.options.clipped_rewards else earned
    differs = np.abs(earned - logged) > 0
    if "reward" in table.headings and not table.is_certain(table.headings["reward"]):
        # A column such as `rew` may be scaled or shaped, so only where it rises and falls counts.
        usual = np.median(np.nan_to_num(logged[earned == 0])) if 0 in earned else 0
        differs &= ((earned > 0) != (logged > usual)) | ((earned < 0) & (logged >= usual))
    if len(bad := np.flatnonzero(differs)):
        row = table.layout.locate(rows[bad[0]])
        raise diverged(name, f"{row} earns {earned[bad[0]]:g}, not {logged[bad[0]]:g}")
    lives = play.lives[rows]  # noted before the step or after it
    after = np.asarray(episode.lives)[np.minimum(starts + skip, len(rewards)) - 1]
    if len(bad := np.flatnonzero(abs(lives[1:] - after[1:]) * abs(lives[1:] - after[:-1]) > 0)):
        raise diverged(name, f"its lives differ at step {bad[0] + 1}")
    is_cut = play.terminated[rows[-1]] and not (episode.terminated or play.given.episodic_life)
    # Gym's `done` is also true at a time limit.
    if is_cut and ("terminated" in table.headings or np.ptp(after[-2:])):
        raise diverged(name, "the game goes on after its end, as under --episodic-life")
    has_rewards = ~np.isnan(logged)
    is_verified = earned[has_rewards].any() or np.ptp(lives) > 0 or episode.terminated
    each_frame = rows.start + np.arange(len(rewards)) // skip
    return replace(
        episode,
        rewards=rewards,
        verified=True if is_verified else None if has_rewards.any() else False,
        actors=None if play.actors is None else play.actors[each_frame],
        gaze=play.gaze[each_frame],
        mode=play.options.mode,
        difficulty=play.options.difficulty,
    )
