"""How each episode opens, before the agent takes over."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lfd.atari.actions import NOOP
from lfd.common.errors import LfdError
from lfd.data.config import DataConfig
from lfd.episode import RamWrite
from lfd.play.protocol import MAX_NOOPS, Protocol
from lfd.store.dataset import Dataset


@dataclass(frozen=True)
class Takeover:
    """A point along a demonstration, and the demonstrator's score from there on."""

    fraction: float
    further_score: float
    max_frames: int
    """The agent's limit. Where the recording stops before the game does, so must the agent."""


@dataclass(frozen=True)
class Start:
    seed: int
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    """The opening: a full-set action for each frame."""
    demonstration: int | None = None
    ram_write: RamWrite | None = None
    recorded_score: float | None = None
    """What an exact opening must earn."""
    takeover: Takeover | None = None


class Starts:
    """Makes a protocol's starts. Human and open-loop ones come from `episodes` of `dataset`."""

    def __init__(
        self, protocol: Protocol, dataset: Dataset | None = None, episodes: Sequence[int] = ()
    ) -> None:
        self.protocol, self.dataset = protocol, dataset
        self.demonstrations = _usable(protocol, dataset, episodes) if dataset else []
        self._recordings: dict[int, tuple[np.ndarray, np.ndarray, RamWrite | None]] = {}

    def all(self, first_seed: int | None = None) -> list[Start]:
        """The demonstrations take turns. The seeds are evaluation's, or count from `first_seed`."""
        first = self.protocol.episode_seed(0) if first_seed is None else first_seed
        if self.protocol.takeover:
            return self._takeovers(self.protocol.takeover, first)
        return [self.make(first + n, n) for n in range(self.protocol.episodes)]

    def make(self, seed: int, turn: int = 0) -> Start:
        random = np.random.default_rng([seed, 0])
        noops = np.full(random.integers(1, MAX_NOOPS + 1), NOOP, np.int8)
        if self.dataset is None:
            return Start(seed, noops) if self.protocol.starts == "noop" else Start(seed)
        episode = self.demonstrations[turn % len(self.demonstrations)]
        keys, *_ = self._recording(episode)
        frames = random.integers(*self.protocol.prefix_bounds(len(keys)), endpoint=True)
        if self.protocol.starts == "open-loop":
            return Start(seed, np.append(noops, keys[:frames]), episode)
        return self.exact(episode, int(frames), seed)

    def exact(self, episode: int, frames: int, seed: int) -> Start:
        """The state that a replayable episode reached after `frames` frames."""
        keys, rewards, ram_write = self._recording(episode)
        return Start(seed, keys[:frames], episode, ram_write, float(rewards[:frames].sum()))

    def longest(self) -> Iterator[Start]:
        """Each demonstration's longest exact opening: it passes through all the others."""
        for episode in self.demonstrations if self.protocol.starts == "human" else ():
            _, frames = self.protocol.prefix_bounds(len(self._recording(episode)[0]))
            yield self.exact(episode, frames, seed=0)

    def _recording(self, episode: int) -> tuple[np.ndarray, np.ndarray, RamWrite | None]:
        """Its actions and rewards, for each frame, and its write to RAM."""
        if episode not in self._recordings and (dataset := self.dataset):
            rewards = dataset.steps(episode)["reward"].to_numpy(np.float64)
            self._recordings[episode] = dataset.keys(episode), rewards, dataset.ram_write(episode)
        return self._recordings[episode]

    def _takeovers(self, count: int, first_seed: int) -> list[Start]:
        points = [self._takeover(e, p, count) for e in self.demonstrations for p in range(count)]
        rounds = math.ceil(self.protocol.episodes / len(points))
        return [replace(start, seed=first_seed + n) for n, start in enumerate(points * rounds)]

    def _takeover(self, episode: int, point: int, count: int) -> Start:
        (_, rewards, _), max_frames = self._recording(episode), self.protocol.max_frames
        frames = len(rewards) * point // count
        if self.dataset and not self.dataset.episodes.at[episode, "terminated"]:
            max_frames = min(max_frames, len(rewards) - frames)
        takeover = Takeover(point / count, float(rewards[frames:][:max_frames].sum()), max_frames)
        return replace(self.exact(episode, frames, seed=0), takeover=takeover)


def episodes_of(dataset: Dataset, split: str, settings: Mapping[str, Any]) -> list[int]:
    """The episodes of a split. One that training had a part of is not among the held-out."""
    train, _ = DataConfig.plain(settings).split(dataset.episodes)
    trained, every = [span.episode for span in train], dataset.episodes.index
    parts = {"all": every, "train": trained, "validation": every.difference(trained)}
    return list(map(int, parts[split]))


def _usable(protocol: Protocol, dataset: Dataset, episodes: Sequence[int]) -> list[int]:
    if (rows := dataset.episodes.loc[list(episodes)]).empty:
        raise LfdError(f"{dataset.path}: the split holds no whole episode; choose another")
    if (rows := rows[rows["human"]]).empty:
        raise LfdError(
            f"{dataset.path}: an agent played in every episode that may give a start; "
            "use --starts noop, or another --dataset"
        )
    if (rows := rows[~rows["continued"]]).empty:
        raise LfdError(
            f"{dataset.path}: no episode that may give a start begins at a reset; "
            "use --starts noop, or another --dataset"
        )
    if protocol.starts == "human" and (rows := rows[rows["replayable"]]).empty:
        raise LfdError(
            f"{dataset.path}: no episode that may give a start replays exactly; "
            "use --starts open-loop"
        )
    if protocol.starts == "human" and not rows["unchecked"].all():
        rows = rows[~rows["unchecked"]]
    elif protocol.takeover:
        raise LfdError(
            f"{dataset.path}: nothing verified that its actions replay the recorded games, so the "
            "person's points are unknown; leave out --takeover, or preprocess a table with rewards"
        )
    bounds = {episode: protocol.prefix_bounds(frames) for episode, frames in rows["frames"].items()}
    if usable := [episode for episode, (low, high) in bounds.items() if low <= high]:
        return usable
    raise LfdError(
        f"{dataset.path}: the longest episode that may give a start has "
        f"{rows['frames'].max()} frames; lower --prefix-frames"
    )
