"""`--detours`: leave a recording by chance, and label the way back.

A person's recordings show few mistakes, so a clone does not learn to mend its own. Here the
emulator makes them (after the perturbed trajectories of Bansal et al. 2019).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lfd.atari.actions import AXES
from lfd.atari.emulator_pool import borrowed
from lfd.play.game import Game
from lfd.play.protocol import Protocol

STEPS = 8
"""Of a detour. Later, the rest of the game is too unlike the recording."""
NOISE, LONGEST_NOISE = 0.25, 2
"""The chance that a step begins a random move, and the most steps that one lasts."""
FULL_DEBT = 6
"""A debt of so many frames turns a label by one place along its axis."""
_AXES = np.array(AXES)


class Astray(NamedTuple):
    """The state after a step of a detour."""

    frame: int
    picture: np.ndarray
    debt: np.ndarray
    """[2]: for how many frames up, and right, the recording is ahead of the detour."""


def detour(
    game: Game, keys: np.ndarray, start: int, random: np.random.Generator
) -> Iterator[Astray]:
    """In a copy of `game`, follow its recording's `keys` up to frame `start`, and there leave them.

    After each random move, it makes for the recording again.
    """
    skip, actions = game.view.frame_skip, np.array(game.view.actions)
    moves = _AXES[actions][_AXES[actions, 0] == 0, 1:]
    with borrowed(*game.view.setup) as emulator:
        copy, debt, noisy_steps = game.fork(), np.zeros(2), 0
        copy.emulator = emulator
        emulator.restore(game.emulator.save())
        for key in keys[game.frames : start].tolist():
            copy.step_with([key], np.zeros(1, bool), look=False)
        for frame in range(start, len(keys), skip)[:STEPS]:
            if copy.over:
                break
            if not noisy_steps and (frame == start or random.random() < NOISE):
                noisy_steps, move = int(random.integers(LONGEST_NOISE)) + 1, random.choice(moves)
            debt = debt + _AXES[keys[frame : frame + skip], 1:].sum(0)
            wanted = [_AXES[keys[frame], 0], *(move if noisy_steps else debt / skip)]
            action = actions[nearest(np.array(wanted), actions)]
            copy.step_with([action] * skip, random.random(skip) < Protocol.sticky)
            debt = debt - _AXES[[*copy.pressed[-skip:]], 1:].sum(0)
            noisy_steps = max(0, noisy_steps - 1)
            yield Astray(copy.frames, copy.observation[-1], debt)


def way_back(
    labels: np.ndarray, debts: np.ndarray, actions: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """The recording's labels [B, rules], turned towards their debts [B, 2].

    A part of a place is made up or dropped by `chances` [B, rules, 2], which lie between 0 and 1.
    """
    axes = _AXES[actions[labels]]
    axes[..., 1:] += np.floor(debts[:, None] / FULL_DEBT + chances).astype(int)
    return nearest(axes, actions)


def nearest(axes: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """[..., 3] -> [...]: the places in `actions` of the nearest in fire, up and right.

    Where a game cannot fire on the move, the move wins.
    """
    return (np.abs(axes.clip(-1, 1)[..., None, :] - _AXES[actions]) @ (2, 3, 3)).argmin(-1)
