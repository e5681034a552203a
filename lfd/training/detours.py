"""`--detours`: branch off a recording with random actions, and label the way to recover.

A person's recordings show few mistakes, so a clone does not learn to mend its own. Here the
emulator makes them (after the perturbed trajectories of Bansal et al. 2019).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from lfd.agents.base import Agent
from lfd.agents.bc import Cloning
from lfd.atari.actions import AXES
from lfd.atari.emulator_pool import borrowed
from lfd.batch import Batch, Needs, joined
from lfd.common.errors import LfdError
from lfd.data.samplers import sample_weights
from lfd.data.transitions import Transitions
from lfd.play.game import Game
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import View
from lfd.training.config import TrainConfig
from lfd.training.learner import Update
from lfd.training.offline import Demonstrations, OfflineLoop
from lfd.training.ranks import Ranks
from lfd.training.trainer import Trainer

STEPS = 8
"""The length of a detour. After more steps, the game differs too much from the recording."""
NOISE, MAX_NOISY_STEPS = 0.25, 2
"""The probability that a step begins a random move, and the most steps that one lasts."""
FULL_OFFSET = 6
"""An offset of this many frames from the recording moves a label one joystick position."""
MAX_SPACING_FRAMES = 48
_AXES = np.array(AXES)


class DetourLoop(OfflineLoop):
    """Half of each batch is detours. The seed gives the same ones after a resume, and on every
    rank, so they are not saved, and count once."""

    def __init__(
        self, agent: Agent, data: Transitions, config: TrainConfig, ranks: Ranks, size: int
    ) -> None:
        if not isinstance(agent, Cloning) or agent.needs(0).window:
            raise LfdError(
                "--detours have labels, but no rewards and no past; use bc without --memory, and "
                "give that run as --init to another agent"
            )
        if agent.config.auxiliary:
            raise LfdError("--auxiliary labels recordings, not --detours; choose one")
        if size % (2 * ranks.size):
            raise LfdError(
                f"--batch-size is {config.batch_size}, and --detours fill half of each batch; "
                f"use a multiple of {2 * ranks.size}"
            )
        super().__init__(Demonstrations(data, config, ranks, size // 2))
        self.detours = Detours(View.of(agent.stats), data, config)
        self.frames = self.detours.frames

    def adjusted(self, update: Update, trainer: Trainer) -> Update:
        random = np.random.default_rng([trainer.config.seed, trainer.step, trainer.ranks.rank])
        detours = self.detours.batch(len(update.weights), random).to(trainer.device)
        weights = torch.cat([update.weights, torch.ones_like(update.weights)])
        return Update(joined(update.gather(update.inputs), detours), weights, update.progress)


class Detours:
    """Plays and stores the detours. Each step reuses the recording's sample of the same frame,
    with its own observation and a corrected label."""

    def __init__(self, view: View, data: Transitions, config: TrainConfig) -> None:
        self.view, self.data, self.frames = view, data, 0
        self.random, dataset = np.random.default_rng(config.seed), data._dataset
        spans = [s for s in data._table.spans if dataset.episodes.at[s.episode, "replayable"]]
        if not spans:
            raise LfdError(
                f"{dataset.path}: --detours are made by replay, and no training episode replays "
                "exactly; leave them out, or use recordings that replay"
            )
        spans.sort(key=lambda span: -dataset.episodes.at[span.episode, "score"])  # the best first
        recorded = {span.episode: dataset.keys(span.episode)[: span.stop] for span in spans}
        spacing = min(MAX_SPACING_FRAMES, sum(map(len, recorded.values())) // config.detours)
        moments = ((e, game) for e in recorded for game in self._moments(e, recorded[e], spacing))
        samples, found = lru_cache(1)(partial(_samples, data)), []
        self.stacks = np.empty((config.detours, view.history + STEPS, *view.shape[1:]), "u1")
        for number, (episode, game) in enumerate(islice(moments, config.detours)):
            frame, write = game.frames, game.emulator.ram_write
            # Branch at any frame of the next step, or all detours would begin on step boundaries.
            starts = [frame + n + 1 for n in range(view.frame_skip)]
            starts = [start for start in starts if start in samples(episode)]
            if not starts or (write and frame <= write.frame):  # the write would undo the detour
                continue
            index = samples(episode)[start := int(self.random.choice(starts))]
            self.stacks[number, : view.history] = data.gather([index], Needs()).observations[0]
            for step, (copy, offset) in enumerate(self._detour(game, recorded[episode], start), 1):
                self.stacks[number, step + view.history - 1] = copy.observation[-1]
                if (frame := copy.frames) in samples(episode):
                    found.append((samples(episode)[frame], number, step, *offset))
            self.frames += frame - game.frames
        self.found = np.array(found, np.int64).reshape(-1, 5)
        weighed = config.weigh_by if config.sampler == "weighted" else ()
        self.ends = sample_weights(data, weighed)[self.found[:, 0]].cumsum()

    def batch(self, size: int, random: np.random.Generator) -> Batch:
        if not self.ends.any():
            return self.data.gather(random.integers(len(self.data), size=size), Needs())
        drawn = self.found[self.ends.searchsorted(random.random(size) * self.ends[-1], "right")]
        (indices, numbers, steps), offsets = drawn.T[:3], drawn[:, 3:]
        batch, actions = self.data.gather(indices, Needs()), np.array(self.view.actions)
        labels = way_back(batch.labels.numpy(), offsets, actions, random.random((size, 2)))
        seen = self.stacks[numbers[:, None], steps[:, None] + np.arange(self.view.history)]
        return replace(
            batch, observations=torch.from_numpy(seen), labels=torch.from_numpy(labels), extras={}
        )

    def _moments(self, episode: int, recorded: np.ndarray, spacing_frames: int) -> Iterator[Game]:
        """Replay a recording, and yield the game about once in every `spacing_frames`."""
        skip = self.view.frame_skip
        spacing = max(1, spacing_frames // skip)
        with borrowed(*self.view.setup) as emulator:
            whole = Protocol(sticky=0, max_frames=len(recorded) + 1, stuck_frames=len(recorded) + 1)
            game = Game(self.view, whole, Start(seed=0), None, emulator)
            emulator.ram_write = self.data._dataset.ram_write(episode)
            for step, some in enumerate(recorded[: len(recorded) // skip * skip].reshape(-1, skip)):
                if game.over:
                    break
                if step % spacing == 0:  # jitter, since a fixed period aliases with flicker
                    chosen = step + self.random.integers(spacing)
                before = game.frames
                game.step_with(some.tolist(), np.zeros(skip, bool))
                self.frames += game.frames - before
                if step == chosen:
                    yield game

    def _detour(self, game: Game, recorded: np.ndarray, start: int) -> Iterator[tuple[Game, Any]]:
        """In a copy of `game`, follow the recording up to frame `start`, and there move at random.

        Yields the copy after each step, and its offset: for how many more frames the recording has
        pressed up, and right.
        """
        skip, actions, random = self.view.frame_skip, np.array(self.view.actions), self.random
        moves = _AXES[actions][_AXES[actions, 0] == 0, 1:]
        with borrowed(*self.view.setup) as emulator:
            copy, offset, noisy_steps = game.fork(), np.zeros(2), 0
            copy.emulator = emulator
            emulator.restore(game.emulator.save())
            for action in recorded[game.frames : start].tolist():
                copy.step_with([action], np.zeros(1, bool), look=False)
            for frame in range(start, len(recorded), skip)[:STEPS]:
                if copy.over:
                    break
                if not noisy_steps and (frame == start or random.random() < NOISE):
                    noisy_steps, move = (
                        int(random.integers(MAX_NOISY_STEPS)) + 1,
                        random.choice(moves),
                    )
                offset = offset + _AXES[recorded[frame : frame + skip], 1:].sum(0)
                wanted = [_AXES[recorded[frame], 0], *(move if noisy_steps else offset / skip)]
                action = actions[nearest(np.array(wanted), actions)]
                copy.step_with([action] * skip, random.random(skip) < Protocol.sticky)
                offset = offset - _AXES[[*copy.pressed[-skip:]], 1:].sum(0)
                noisy_steps = max(0, noisy_steps - 1)
                yield copy, offset


def way_back(
    labels: np.ndarray, offsets: np.ndarray, actions: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The recording's labels [B], corrected for their offsets [B, 2] with stochastic rounding."""
    axes = _AXES[actions[labels]]
    axes[:, 1:] += np.floor(offsets / FULL_OFFSET + noise).astype(int)
    return nearest(axes, actions)


def nearest(axes: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """[..., 3] -> [...]: the index in `actions` of the action nearest to each (fire, up, right).

    Where a game has no action that both fires and moves, the move is kept.
    """
    return (np.abs(axes.clip(-1, 1)[..., None, :] - _AXES[actions]) @ (2, 3, 3)).argmin(-1)


def _samples(data: Transitions, episode: int) -> dict[int, int]:
    """The indices of an episode's samples, by frame."""
    indices = np.flatnonzero(data.column("episode") == episode)
    return dict(zip(data.column("step")[indices].tolist(), indices.tolist(), strict=True))
