"""Everything about the steps but their frames, in flat arrays of about 25 bytes a row."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lfd.atari.actions import fold_table, held
from lfd.atari.emulator import allowed_actions
from lfd.common.errors import LfdError
from lfd.data.config import DataConfig
from lfd.data.labels import chosen, decisions, delayed, latest, press_frames, relabel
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
"""A run of rows, up to `end`, over which returns add up. `first` and `last` are its span's outer
rows, `origin` is the row of its episode's step 0, and `finished` says that the span ends a game."""


class StepTable:
    def __init__(
        self,
        dataset: Dataset,
        spans: Sequence[Span],
        training_spans: Sequence[Span],
        config: DataConfig,
        life_lag: int,
    ) -> None:
        """The rows of `spans`, on the scales of `training_spans`. A lost life counts `life_lag`
        frames before the game takes it."""
        self.dataset, self.spans, self.config, self.life_lag = dataset, spans, config, life_lag
        self.frame_skip, self.pooling = config.rate(dataset.episodes, dataset.path)
        self.scores = dataset.episodes["score"][[span.episode for span in training_spans]]
        self.score_scale = self.reward_scale = max(1.0, abs(float(self.scores.mean())))
        if config.reward == "relative":
            self.reward_scale = _mean_log_reward(dataset, training_spans)
        self.window_frames = config.label_window or press_frames(dataset, training_spans)
        size = sum(span.stop - span.start for span in spans)
        self.actions = np.zeros(size, np.int8)
        self.success = np.zeros(size, bool)
        """Whether points are won next, before a life or points are lost."""
        self.corrected = np.zeros(size, bool)
        """Whether a person had taken over from an agent, or a teacher labelled its step."""
        self._taught = (
            np.zeros(size, np.int8) if dataset.episodes["labelled"].any() else self.actions
        )
        """What the label rules begin from: a teacher's action, or else the one that was taken."""
        self._derived: dict[tuple, Any] = {}
        self.returns: dict[str, np.ndarray] = {
            # Doubles, since an n-step reward is the difference of two of these.
            "discounted": np.zeros(size, np.float64),
            "short": np.zeros(size, np.float32),
            "final": np.zeros(size, np.float32),
        }
        self.usable = np.zeros(size, bool)
        self._fold = fold_table(allowed_actions(dataset.game))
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
        self.rows = np.flatnonzero(self.usable).astype("int32" if size < 2**31 else "int64")
        """The rows that are samples."""

    def segments_of(self, rows: np.ndarray) -> np.ndarray:
        return self.segments[np.searchsorted(self._ends, rows, side="right")]

    def derived(self, make: Callable[..., Made], *arguments: Any) -> Made:
        """`make(self, *arguments)`, computed on first use and then kept."""
        if (key := (make, *arguments)) not in self._derived:
            self._derived[key] = make(self, *arguments)
        return self._derived[key]

    def stored(self, column: str) -> np.ndarray:
        """A column of the dataset's steps, as float32 [rows]."""
        return self.derived(StepTable._read, column)

    def labels_by(self, rules: tuple[str, ...]) -> np.ndarray:
        """[rows, rules]."""
        return self.derived(StepTable._relabelled, rules)

    @property
    def labels(self) -> np.ndarray:
        return self.labels_by((self.config.label,))[:, 0]

    def soft_labels(self, rows: np.ndarray, actions: int) -> np.ndarray:
        """[rows, actions]: the labels' shares over the window, times each step's weight."""
        segments = self.segments_of(rows)
        config, row_frames = self.config, self.frame_skip // segments["stride"][:, None]
        frames = np.arange(self.window_frames)
        window = np.minimum(rows[:, None] + frames // row_frames, segments["last"][:, None])
        cells = self.labels[window] + actions * np.arange(len(rows))[:, None]
        weights = np.where(self.success[rows], config.success_weight, 1) / self._mean_weight
        shares = (frames[::-1] + 1) / (frames + 1).sum() * weights[:, None]
        return np.bincount(cells.ravel(), shares.ravel(), len(rows) * actions).reshape(-1, actions)

    @cached_property
    def _mean_weight(self) -> float:
        successes = np.count_nonzero(self.success & self.usable) / max(1, len(self.rows))
        return 1 + (self.config.success_weight - 1) * successes

    def _relabelled(self, rules: tuple[str, ...]) -> np.ndarray:
        labels = np.zeros((len(self.actions), len(rules)), np.int8)
        for first, last, stride in set(self.segments[["first", "last", "stride"]].tolist()):
            here, row_frames = slice(first, last + 1), self.frame_skip // stride
            for column, rule in enumerate(rules):
                labels[here, column] = relabel(self._taught[here], rule, row_frames)
        return labels

    def _read(self, column: str) -> np.ndarray:
        dataset = self.dataset
        if all(dataset.steps(episode)[column].isna().all() for episode in dataset.episodes.index):
            raise LfdError(
                f"{dataset.path}: does not record {column}, which the agent needs; "
                "use a dataset that does"
            )
        parts = [dataset.steps(s.episode)[column][s.start : s.stop] for s in self.spans]
        return np.concatenate(parts, dtype=np.float32)

    def _fill(self, first: int, span: Span, episode: dict, steps: pd.DataFrame) -> list[tuple]:
        config, row_frames = self.config, episode["frame_skip"]
        stride, stop = self.frame_skip // row_frames, span.stop
        finished = episode["terminated"] and stop == episode["steps"]
        if stop == episode["steps"] and not finished and not episode["final_screen"]:
            stop -= 1  # there is no frame to bootstrap from
        if stop == span.start:
            return []
        life_lost = (steps["lives"].diff() < 0).to_numpy()[span.start : stop]
        steps = steps.iloc[span.start : stop]
        here = slice(first, first + len(steps))

        actions = steps["action"].fillna(LOST).to_numpy(np.int8)
        decides = (
            decisions(actions, stride) if config.aligned_steps else np.ones(len(actions), bool)
        )
        delay = round(config.action_delay / row_frames)
        actions = delayed(chosen(actions, decides), delay)
        # A collected game is there to be learnt from, whoever else played in the dataset.
        by_agent = (steps["actor"] == "agent").to_numpy() & (not episode["collected"])
        self.usable[here] = decides & (actions != LOST) & (self._agent_steps | ~by_agent)
        self.actions[here] = self._taught[here] = self._fold[held(actions)]
        self.corrected[here] = episode["correction"] & ~by_agent
        if episode["labelled"]:  # only the steps with a teacher's label are samples
            labels = delayed(chosen(steps["label"].fillna(LOST).to_numpy(np.int8), decides), delay)
            self.usable[here] &= labels != LOST
            self._taught[here] = self._fold[held(labels)]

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


def step_rewards(rewards: np.ndarray, stride: int) -> np.ndarray:
    """For each row, the raw reward of the step that starts there."""
    total = np.append(0, rewards.cumsum(dtype=np.float64))
    return total[np.minimum(np.arange(len(rewards)) + stride, len(rewards))] - total[:-1]


def transformed(rewards: np.ndarray, kind: str, scale: float) -> np.ndarray:
    """The rewards of `DataConfig.reward`. `scale` is `DataStats.reward_scale`."""
    if kind == "clip":
        return rewards.clip(-1, 1)
    if kind in ("log", "relative"):
        rewards = np.sign(rewards) * np.log1p(np.abs(rewards))
    return rewards / (scale if kind in ("scale", "relative") else 1)


def _mean_log_reward(dataset: Dataset, spans: Sequence[Span]) -> float:
    """The mean of ln(1 + |r|) over the rewards that are not 0."""
    episodes = (dataset.steps(s.episode)["reward"].to_numpy()[s.start : s.stop] for s in spans)
    paid = np.concatenate([rewards[rewards != 0] for rewards in episodes], dtype=np.float64)
    return float(np.log1p(np.abs(paid)).mean()) if len(paid) else 1.0


def discounted(rewards: np.ndarray, stride: int, discount: float) -> np.ndarray:
    """G[t] = rewards[t] + discount * G[t + stride], in log(rows) passes that double the reach."""
    returns = rewards.astype(np.float64)
    while stride < len(returns) and discount > 0:
        returns[:-stride] += discount * returns[stride:]
        stride, discount = 2 * stride, discount**2
    return returns
