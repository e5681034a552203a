"""Everything about the steps but their pictures, in flat arrays of about 25 bytes a row."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lfd.atari.actions import fold_table, held
from lfd.common.errors import LfdError
from lfd.data.config import DataConfig
from lfd.data.labels import chosen, decisions, delayed, latest, relabel
from lfd.data.returns import discounted, step_rewards, transformed
from lfd.episode import LOST
from lfd.store.dataset import Dataset
from lfd.store.splits import Span

Made = TypeVar("Made")
SEGMENT = np.dtype(
    [
        *((name, np.int64) for name in ("episode", "origin", "first", "last", "end", "stride")),
        *((name, np.bool_) for name in ("terminal", "finished", "pooled")),
        ("score", np.float64),
    ]
)
"""Rows up to `end`, through which returns flow. Of its span, `first` and `last` are the outer
rows, `origin` is where the episode's step 0 would lie, and `finished` says that the game ends."""


class StepTable:
    def __init__(
        self,
        dataset: Dataset,
        spans: Sequence[Span],
        config: DataConfig,
        allowed: Sequence[int],
        frame_skip: int,
        score_scale: float,
        reward_scale: float,
        life_lag: int,
    ) -> None:
        """A lost life counts `life_lag` frames before the game takes it."""
        self.reward_scale, self.life_lag = reward_scale, life_lag
        self.config, self.frame_skip, self.score_scale = config, frame_skip, score_scale
        self.dataset, self.spans = dataset, spans
        size = sum(span.stop - span.start for span in spans)
        self.actions = np.zeros(size, np.int8)
        self.success = np.zeros(size, bool)
        """Points are won before a life or points are lost."""
        self._labels: dict[tuple[str, ...], np.ndarray] = {}
        self._stored: dict[str, np.ndarray] = {}
        self._derived: dict[Callable, Any] = {}
        self.returns: dict[str, np.ndarray] = {
            # Doubles, since an n-step reward is the difference of two of these.
            "discounted": np.zeros(size, np.float64),
            "short": np.zeros(size, np.float32),
            "final": np.zeros(size, np.float32),
        }
        self.usable = np.zeros(size, bool)
        self._fold = fold_table(allowed)
        only_agents = (dataset.episodes["agent_frames"] == dataset.episodes["frames"]).all()
        self._agent_steps = config.include_agent_steps or bool(only_agents)
        episodes = dataset.episodes.to_dict("records")
        segments, first = [], 0
        for span in spans:
            steps = dataset.steps(span.episode)
            if config.life_terminal and steps["lives"].isna().all():
                raise LfdError(
                    f"{dataset.path}: episode {span.episode} does not record lives; "
                    "use --no-life-terminal"
                )
            segments += self._fill(first, span, episodes[span.episode], steps)
            first += span.stop - span.start
        self.segments = np.array(segments, SEGMENT)
        self._ends = self.segments["end"].copy()
        self.rows: np.ndarray = np.flatnonzero(self.usable).astype(
            np.int32 if size < 2**31 else np.int64
        )
        """The rows that are samples."""

    def segments_of(self, rows: np.ndarray) -> np.ndarray:
        return self.segments[np.searchsorted(self._ends, rows, side="right")]

    def labels_by(self, rules: tuple[str, ...]) -> np.ndarray:
        """[rows, rules], worked out when first asked for."""
        if rules not in self._labels:
            labels = self._labels[rules] = np.zeros((len(self.actions), len(rules)), np.int8)
            for first, last, stride in set(self.segments[["first", "last", "stride"]].tolist()):
                here, row_frames = slice(first, last + 1), self.frame_skip // stride
                for column, rule in enumerate(rules):
                    labels[here, column] = relabel(self.actions[here], rule, row_frames)
        return self._labels[rules]

    def soft_labels(self, rows: np.ndarray, window_frames: int, actions: int) -> np.ndarray:
        """[rows, actions]: the labels' shares over the window, times each step's weight."""
        segments = self.segments_of(rows)
        config, row_frames = self.config, self.frame_skip // segments["stride"][:, None]
        frames = np.arange(window_frames)
        window = np.minimum(rows[:, None] + frames // row_frames, segments["last"][:, None])
        cells = self.labels_by((config.label,))[window, 0] + actions * np.arange(len(rows))[:, None]
        weights = np.where(self.success[rows], config.success_weight, 1) / self._mean_weight
        shares = (frames[::-1] + 1) / (frames + 1).sum() * weights[:, None]
        return np.bincount(cells.ravel(), shares.ravel(), len(rows) * actions).reshape(-1, actions)

    @cached_property
    def _mean_weight(self) -> float:
        successes = np.count_nonzero(self.success & self.usable) / max(1, len(self.rows))
        return 1 + (self.config.success_weight - 1) * successes

    def stored(self, column: str) -> np.ndarray:
        """A column of the dataset's steps as float32 [rows], read when first asked for."""
        if column not in self._stored:
            episodes = self.dataset.episodes.index
            if all(self.dataset.steps(episode)[column].isna().all() for episode in episodes):
                raise LfdError(
                    f"{self.dataset.path}: does not record {column}, which the agent needs; "
                    "use a dataset that does"
                )
            parts = [self.dataset.steps(s.episode)[column][s.start : s.stop] for s in self.spans]
            self._stored[column] = np.concatenate(parts, dtype=np.float32)
        return self._stored[column]

    def derived(self, make: Callable[["StepTable"], Made]) -> Made:
        """`make(self)`, worked out when first asked for."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    def _fill(self, first: int, span: Span, episode: dict, steps: pd.DataFrame) -> list[tuple]:
        config, row_frames = self.config, episode["frame_skip"]
        stride, stop = self.frame_skip // row_frames, span.stop
        finished = episode["terminated"] and stop == episode["steps"]
        if stop == episode["steps"] and not finished and not episode["final_screen"]:
            stop -= 1  # there is no picture to bootstrap from
        if stop == span.start:
            return []
        life_lost = (steps["lives"].diff() < 0).to_numpy()[span.start : stop]
        steps = steps.iloc[span.start : stop]
        here = slice(first, first + len(steps))

        keys = steps["action"].fillna(LOST).to_numpy(np.int8)
        chooses = decisions(keys, stride) if config.aligned_steps else np.ones(len(keys), bool)
        keys = delayed(chosen(keys, chooses), round(config.action_delay / row_frames))
        # A collected game is there to be learnt from, whoever else played in the dataset.
        by_agent = (steps["actor"] == "agent").to_numpy() & (episode["source"] != "collect")
        self.usable[here] = chooses & (keys != LOST) & (self._agent_steps | ~by_agent)
        self.actions[here] = self._fold[held(keys)]

        rewards = steps["reward"].to_numpy(np.float64)
        self.returns["final"][here] = rewards[::-1].cumsum()[::-1] / self.score_scale
        next_event = latest(((rewards != 0) | life_lost)[::-1])
        self.success[here] = (rewards > 0)[::-1][next_event][::-1]
        fatal = np.maximum(np.flatnonzero(life_lost) - self.life_lag // row_frames, 0)
        life_lost = np.isin(np.arange(len(steps)), fatal)
        terminals = life_lost & config.life_terminal
        terminals[-1] |= finished
        ends = [*(np.flatnonzero(terminals[:-1]) + 1), len(steps)]
        for start, end in zip([0, *ends], ends, strict=False):
            part = slice(start, end)
            self._fill_returns(
                first + start, rewards[part], life_lost[part], stride, terminals[end - 1]
            )
        shape = (span.episode, first - span.start, first, here.stop - 1)
        facts = (finished, episode["pooling"] != "none", episode["score"])
        return [(*shape, first + end, stride, terminals[end - 1], *facts) for end in ends]

    def _fill_returns(
        self, first: int, rewards: np.ndarray, life_lost: np.ndarray, stride: int, terminal: bool
    ) -> None:
        config, here = self.config, slice(first, first + len(rewards))
        raw = step_rewards(rewards, stride)
        shaped = transformed(raw, config.reward, self.reward_scale)
        shaped -= config.life_cost * step_rewards(life_lost, stride)
        shaped[-stride:] += config.terminal_bonus * terminal
        self.returns["discounted"][here] = discounted(shaped, stride, config.discount)
        self.returns["short"][here] = discounted(raw / self.score_scale, stride, config.discount)
