"""How each episode opens, before the agent takes over."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lfd.atari.actions import NOOP
from lfd.common.errors import LfdError
from lfd.episode import RamWrite
from lfd.play.protocol import MOST_NOOPS, Protocol
from lfd.store.dataset import Dataset


@dataclass(frozen=True)
class Takeover:
    """A point along a demonstration, and what the demonstrator made of it."""

    fraction: float
    further_score: float
    max_frames: int
    """For both. Where the recording stops before the game does, so must the agent."""


@dataclass(frozen=True)
class Start:
    seed: int
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    """A full-set id for each frame of the opening."""
    demonstration: int | None = None
    ram_write: RamWrite | None = None
    recorded_score: float | None = None
    """What an exact opening must earn."""
    takeover: Takeover | None = None


@dataclass(frozen=True)
class _Recording:
    keys: np.ndarray
    rewards: np.ndarray
    ram_write: RamWrite | None


class Starts:
    """Makes a protocol's starts. Human and open-loop ones come from `episodes` of `dataset`."""

    def __init__(
        self, protocol: Protocol, dataset: Dataset | None = None, episodes: Sequence[int] = ()
    ) -> None:
        self.protocol, self.dataset = protocol, dataset
        self.demonstrations = _usable(protocol, dataset, episodes) if dataset else []
        self._recordings: dict[int, _Recording] = {}

    def all(self, first_seed: int | None = None) -> list[Start]:
        """The demonstrations take turns. The seeds are evaluation's, or count from `first_seed`."""
        first = self.protocol.episode_seed(0) if first_seed is None else first_seed
        if self.protocol.takeover:
            return self._takeovers(self.protocol.takeover, first)
        return [self.make(first + n, n) for n in range(self.protocol.episodes)]

    def make(self, seed: int, turn: int = 0) -> Start:
        random = np.random.default_rng([seed, 0])
        noops = np.full(random.integers(1, MOST_NOOPS + 1), NOOP, np.int8)
        if self.dataset is None:
            return Start(seed, noops) if self.protocol.starts == "noop" else Start(seed)
        episode = self.demonstrations[turn % len(self.demonstrations)]
        keys = self._recording(episode).keys
        frames = random.integers(*self.protocol.prefix_bounds(len(keys)), endpoint=True)
        if self.protocol.starts == "open-loop":
            return Start(seed, np.append(noops, keys[:frames]), episode)
        return self.exact(episode, int(frames), seed)

    def exact(self, episode: int, frames: int, seed: int) -> Start:
        """The state that a replayable episode reached after `frames` frames."""
        recording = self._recording(episode)
        score = float(recording.rewards[:frames].sum())
        return Start(seed, recording.keys[:frames], episode, recording.ram_write, score)

    def longest(self) -> Iterator[Start]:
        """Each demonstration's longest exact opening: it passes through all the others."""
        for episode in self.demonstrations if self.protocol.starts == "human" else ():
            _, frames = self.protocol.prefix_bounds(len(self._recording(episode).keys))
            yield self.exact(episode, frames, seed=0)

    def _recording(self, episode: int) -> _Recording:
        if episode not in self._recordings and (dataset := self.dataset):
            rewards = dataset.steps(episode)["reward"].to_numpy(np.float64)
            recording = _Recording(dataset.keys(episode), rewards, dataset.ram_write(episode))
            self._recordings[episode] = recording
        return self._recordings[episode]

    def _takeovers(self, count: int, first_seed: int) -> list[Start]:
        points = [self._takeover(e, p, count) for e in self.demonstrations for p in range(count)]
        rounds = math.ceil(self.protocol.episodes / len(points))
        return [replace(start, seed=first_seed + n) for n, start in enumerate(points * rounds)]

    def _takeover(self, episode: int, point: int, count: int) -> Start:
        rewards, max_frames = self._recording(episode).rewards, self.protocol.max_frames
        frames = len(rewards) * point // count
        if self.dataset and not self.dataset.episodes.at[episode, "terminated"]:
            max_frames = min(max_frames, len(rewards) - frames)
        takeover = Takeover(point / count, float(rewards[frames:][:max_frames].sum()), max_frames)
        return replace(self.exact(episode, frames, seed=0), takeover=takeover)


def _usable(protocol: Protocol, dataset: Dataset, episodes: Sequence[int]) -> list[int]:
    rows = dataset.episodes.loc[list(episodes)]
    rows = rows[~rows["continued"]]
    if rows.empty:
        raise LfdError(
            f"{dataset.path}: no episode that may give a start begins at a reset; "
            "use --starts noop, or another --dataset"
        )
    if protocol.starts == "human" and (rows := rows[rows["replayable"]]).empty:
        raise LfdError(
            f"{dataset.path}: no episode that may give a start replays exactly; "
            "use --starts open-loop"
        )
    bounds = {episode: protocol.prefix_bounds(frames) for episode, frames in rows["frames"].items()}
    if usable := [episode for episode, (low, high) in bounds.items() if low <= high]:
        return usable
    raise LfdError(
        f"{dataset.path}: the longest episode that may give a start has "
        f"{rows['frames'].max()} frames; lower --prefix-frames"
    )
