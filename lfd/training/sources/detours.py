"""Batches that are half demonstrations, and half detours from them."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.agents.bc import Cloning
from lfd.batch import Batch, Needs, joined
from lfd.common.errors import LfdError
from lfd.data.transitions import Transitions
from lfd.data.weights import sample_weights
from lfd.play.view import View
from lfd.training.config import TrainConfig
from lfd.training.detours import STEPS, detour, way_back
from lfd.training.moments import Moments
from lfd.training.ranks import Ranks
from lfd.training.sources.base import Draw, Plan, Source
from lfd.training.sources.shards import ShardSource


class DetourSource(Source):
    """A checkpoint leaves the detours out, for their size: the seed gives the same ones again.

    Every rank makes those same ones too, so they count once.
    """

    detours: "Detours"

    def __init__(self, agent: Agent, data: Transitions, config: TrainConfig, ranks: Ranks) -> None:
        _check(agent, data, config, ranks)
        self.view, self.data, self.config, self.ranks = View.of(agent.stats), data, config, ranks
        self.shards = ShardSource(data, replace(config, batch_size=config.batch_size // 2), ranks)
        self._frames = self._step = 0

    @property
    def frames(self) -> int:
        return self._frames

    def prepare(self) -> None:
        self.detours = Detours(self.view, self.data, self.config)
        self._frames = self.detours.frames

    def draws(self, plan: Plan, device: torch.device) -> Generator[Draw, None, None]:
        with closing(self.shards.draws(plan, device)) as demonstrations:
            for batch, weights, progress in demonstrations:
                random = np.random.default_rng([self.config.seed, self._step, self.ranks.rank])
                astray = self.detours.batch(len(weights), plan(0)[1], random).to(device)
                weights = torch.cat([weights, torch.ones_like(weights)])
                yield Draw(joined(batch, astray), weights, progress)

    def update(self, priorities: Tensor) -> None:
        self._step += 1
        self.shards.update(priorities.chunk(2, dim=1)[0])

    def state_dict(self) -> dict[str, Any]:
        return self.shards.state_dict() | {"step": self._step, "detour_frames": self._frames}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shards.load_state_dict(state)
        self._step, self._frames = state["step"], state["detour_frames"]


class Detours:
    """Each of their steps stands in for the recording's sample of the same frame."""

    def __init__(self, view: View, data: Transitions, config: TrainConfig) -> None:
        self.view, self.data = view, data
        random = np.random.default_rng(config.seed)
        keys = {episode: data._dataset.keys(episode) for episode in replayable(data)}
        samples = lru_cache(1)(partial(_samples, data))
        moments, found, self.frames = Moments(view, data._dataset, random), [], 0
        self.pictures = np.empty((config.detours, view.history + STEPS, *view.shape[1:]), "u1")
        for number, (episode, game) in enumerate(moments.along([*keys], config.detours)):
            frame, write = game.frames, game.emulator.ram_write
            # From any frame of the next step, since the moments lie whole steps apart.
            starts = [frame + n + 1 for n in range(view.frame_skip)]
            starts = [start for start in starts if start in samples(episode)]
            if not starts or (write and frame <= write.frame):  # the write would undo the detour
                continue
            index = samples(episode)[start := int(random.choice(starts))]
            self.pictures[number, : view.history] = data.gather([index], Needs()).observations[0]
            astray = detour(game, keys[episode], start, random)
            for step, (frame, picture, debt) in enumerate(astray, start=1):
                self.pictures[number, step + view.history - 1] = picture
                if frame in samples(episode):
                    found.append((samples(episode)[frame], number, step, *debt))
            self.frames += frame - game.frames
        self.frames += moments.frames
        self.found = np.array(found, np.int64).reshape(-1, 5)
        weighed = config.weigh_by if config.sampler == "weighted" else ()
        self.ends = sample_weights(data, weighed)[self.found[:, 0]].cumsum()

    def batch(self, size: int, needs: Needs, random: np.random.Generator) -> Batch:
        if not self.ends.any():  # as when they all began in what is held out
            return self.data.gather(random.integers(len(self.data), size=size), needs)
        drawn = self.found[self.ends.searchsorted(random.random(size) * self.ends[-1], "right")]
        (indices, numbers, steps), debts = drawn.T[:3], drawn[:, 3:]
        batch = self.data.gather(indices, needs)
        labels = torch.cat([batch.labels[:, None], batch.other_labels], dim=1).numpy()
        chances = random.random((*labels.shape, 2))
        turned = torch.from_numpy(way_back(labels, debts, np.array(self.view.actions), chances))
        seen = self.pictures[numbers[:, None], steps[:, None] + np.arange(self.view.history)]
        batch = replace(batch, labels=turned[:, 0], other_labels=turned[:, 1:], extras={})
        return replace(batch, observations=torch.from_numpy(seen))


def replayable(data: Transitions) -> list[int]:
    """Only there do the keys lead to the moments that they were pressed for."""
    episodes = np.unique(data.column("episode"))
    return episodes[data._dataset.episodes["replayable"][episodes]].tolist()


def _samples(data: Transitions, episode: int) -> dict[int, int]:
    """The indices of an episode's samples, by frame."""
    indices = np.flatnonzero(data.column("episode") == episode)
    return dict(zip(data.column("step")[indices].tolist(), indices.tolist(), strict=True))


def _check(agent: Agent, data: Transitions, config: TrainConfig, ranks: Ranks) -> None:
    if not isinstance(agent, Cloning) or agent.needs(0).window:
        raise LfdError(
            "--detours have labels, but no rewards and no past; use bc without --memory, and "
            "give that run as --init to another agent"
        )
    if agent.config.auxiliary:
        raise LfdError("--auxiliary labels recordings, not --detours; choose one")
    if config.batch_size % (2 * ranks.size):
        raise LfdError(
            f"--batch-size is {config.batch_size}, and --detours fill half of each batch; "
            f"use a multiple of {2 * ranks.size}"
        )
    if not replayable(data):
        raise LfdError(
            f"{data._dataset.path}: --detours are made by replay, and no training episode replays "
            "exactly; leave them out, or use recordings that replay"
        )
