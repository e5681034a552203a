"""Apply to an episode what its source, or the user, says of it, and mend what is plainly off."""

from dataclasses import replace

import numpy as np

from lfd.atari.replay import replayed_if_exact
from lfd.common.errors import LfdError, log
from lfd.episode import Episode
from lfd.formats.base import SourceOptions
from lfd.formats.witness import console

COUNTERS = (10**6, 10**5, 10**4, 10**3)
"""Where games' score counters start again from 0."""


def unwrapped(name: str, rewards: np.ndarray) -> np.ndarray:
    """Undo the falls that old emulators logged when a score counter rolled over."""
    falls = np.flatnonzero(rewards < -0.9 * min(COUNTERS))
    if len(falls):
        rewards = rewards.astype(float)
    for step in falls:
        fall, score = -rewards[step], np.nansum(rewards[:step])
        for counter in COUNTERS:
            # No game takes 90,000 points away; a lesser fall must be of points that were won.
            if 0.9 * counter < fall < counter and (counter >= 10**5 or score >= fall):
                rewards[step] += counter
                log.warning(
                    "%s: the score wraps at %s on step %d, so its reward of %d is read as %d",
                    *(name, f"{counter:,}", step, -fall, rewards[step]),
                )
    return rewards


def with_switches(name: str, game: str, options: SourceOptions) -> SourceOptions:
    """`options` with None for a default mode or difficulty. One that the game lacks is an error."""
    if (options.mode, options.difficulty) == (None, None):
        return options
    offers = {"mode": console(game).modes, "difficulty": console(game).difficulties}
    for switch, offered in offers.items():
        if (value := getattr(options, switch)) not in (None, *offered):
            known = ", ".join(map(str, offered))
            raise LfdError(f"{name}: {game} has no {switch} {value!r}; it has {known}")
    mode = None if options.mode == offers["mode"][0] else options.mode
    return replace(options, mode=mode, difficulty=options.difficulty or None)


def completed(plain: Episode, options: SourceOptions, rewards: np.ndarray | None = None) -> Episode:
    """`plain` as `options` describe it, and replayable if it replays.

    `rewards` stands in for its own where some are unknown.
    """
    known = unwrapped(plain.name, plain.rewards if rewards is None else rewards)
    episode = replace(
        plain,
        rewards=np.nan_to_num(known),
        mode=options.mode,
        difficulty=options.difficulty,
        clipped_rewards=options.clipped_rewards,
    )
    if options.episodic_life and _has_lives(plain.game, options):
        log.warning(
            "%s: ends at a lost life, so it is stored as cut short; its score is one life's, "
            "not a finished game's",
            plain.name,
        )
        episode = replace(episode, terminated=False, episodic_life=True)
    elif options.episodic_life:
        log.warning("%s: has no spare lives, so --episodic-life has no effect", plain.game)
    if options.clipped_rewards:
        if (np.abs(known) > 1).any():
            log.warning("%s: is stored as clipped, though it has rewards over 1", plain.name)
        known = np.where(known == 0, 0, np.nan)
    episode = replayed_if_exact(episode, known)
    return replace(episode, clipped_rewards=False) if episode.replayable else episode


def _has_lives(game: str, options: SourceOptions) -> bool:
    console(game).start(options.mode, options.difficulty)
    return console(game).emulator.lives > 1


def name_unused(name: str, headings: list[str]) -> None:
    if headings:
        listed = ", ".join(heading[:40] for heading in headings[:30])
        more = f" and {len(headings) - 30} more" if len(headings) > 30 else ""
        log.warning("%s: not used: %s%s", name, listed, more)
