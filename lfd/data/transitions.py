"""A dataset's steps as a torch Dataset that gathers whole batches."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map

from lfd.atari.actions import AXES
from lfd.atari.emulator import allowed_actions
from lfd.batch import SOFT_LABELS, Ahead, Batch, DataStats, Needs, Window, joined
from lfd.common.errors import unknown
from lfd.common.settings import check_names, check_value, checked
from lfd.data.cache import observations_file
from lfd.data.config import DataConfig
from lfd.data.extras import gather_extras
from lfd.data.frames import Frames
from lfd.data.sprites import DatasetSprites
from lfd.data.table import StepTable
from lfd.sprites.model import SpriteModel
from lfd.store import splits
from lfd.store.dataset import Dataset


class Transitions(torch.utils.data.Dataset[Batch]):
    """One sample for each stored step whose action is known.

    Args:
        dataset: The dataset's folder.
        split: `train` and `validation` are divided by episode, as `fold` or `held_out` says.
            `all` gives both, and a list of episodes' numbers just those.
        n_step: How far `batch.ahead[0]` looks; 0 leaves it out.
        sprite_model: For `observation="sprites"`, a run's; by default, the training episodes'.
        settings: The data settings of `lfd train`, such as `frame_skip` or `discount`.
    """

    @checked
    def __init__(
        self,
        dataset: str | Path | Dataset,
        split: str | Sequence[int] = "train",
        *,
        n_step: int = 1,
        sprite_model: SpriteModel | None = None,
        **settings: Any,
    ) -> None:
        check_names(settings, DataConfig)
        check_value("n_step", n_step, 0)
        source = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        if not isinstance(split, str):
            split, settings = "all", settings | {"train_episodes": tuple(split), "held_out": ()}
        self._config = config = DataConfig.plain(settings)
        self._needs = Needs(n_steps=(n_step,) if n_step else ())
        self._dataset, episodes = source, source.episodes
        _, pooling = config.rate(episodes, source.path)
        self.actions = allowed_actions(source.game)
        """The full-set id of each action number in a batch."""

        spans = splits.part(episodes, split, config.fold, config.held_out)
        training = config.training(episodes, None if split == "validation" else spans)
        spans = spans if split == "validation" else training
        self._sprite_model: SpriteModel | None = None
        files: Callable[[int], Path] = source.frames_file
        if config.observation == "sprites":
            sprites = DatasetSprites(source, config, sprite_model)
            self._sprite_model, files = sprites.model, sprites.file
        elif (episodes["pooling"] == "none").all():
            files = partial(observations_file, source, config.observation, pooling)
        lag = self._sprite_model.life_lag if self._sprite_model else 0
        self._table = StepTable(source, spans, training, config, lag)
        numbers = [span.episode for span in spans]
        self._frames = Frames(source, numbers, config.cache_mb, config.observation, files)
        self._stacks: Callable[[np.ndarray], Tensor] = self._frames.stacks
        self._first_frame = np.array([self._frames.first.get(e, 0) for e in episodes.index])

    def __len__(self) -> int:
        return len(self._table.rows)

    def __getitem__(self, index: int) -> Batch:
        """A batch of one."""
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int] | np.ndarray) -> Batch:
        return self.gather(indices, self._needs)

    def gather(self, indices: Sequence[int] | np.ndarray, needs: Needs) -> Batch:
        """The batch of these samples, with the parts that `needs` asks for."""
        table, indices = self._table, np.array(indices, np.int64)
        rows = table.rows[indices].astype(np.int64)
        segments = table.segments_of(rows)
        future = rows[:, None] + np.arange(needs.future_actions) * segments["stride"][:, None]
        extras = gather_extras(needs.extras, table, rows)
        if table.window_frames > 1 or self._config.success_weight != 1:
            extras[SOFT_LABELS] = _floats(table.soft_labels(rows, len(self.actions)))
        return Batch(
            indices=_longs(indices),
            observations=self._observations(rows, segments),
            actions=_longs(table.actions[rows]),
            labels=_longs(table.labels[rows]),
            returns={kind: _floats(values[rows]) for kind, values in table.returns.items()},
            known={k: torch.tensor(known) for k, known in self._known(rows, segments).items()},
            expert_weights=_floats(np.maximum(segments["score"] / table.score_scale, 0)),
            past_actions=self._past_actions(rows, segments, needs.past_actions),
            future_actions=_longs(table.actions[np.minimum(future, segments["last"][:, None])]),
            ahead=tuple(self._ahead(rows, segments, n, needs) for n in needs.n_steps),
            other_labels=_longs(table.labels_by(needs.label_rules)[rows]),
            extras=extras,
            windows=(self._window(rows, segments, needs.window),) if needs.window else (),
        )

    def column(
        self,
        name: Literal[
            "episode", "step", "action", "label", "score", "return", "success", "correction"
        ],
    ) -> np.ndarray:
        """One value for each sample, to make sampler weights from."""
        table = self._table
        by_row: dict[str, np.ndarray] = {
            "action": table.actions,
            "label": table.labels,
            "return": table.returns["discounted"],
            "success": table.success,
            "correction": table.corrected,
        }
        if name in by_row:
            return by_row[name][table.rows]
        if name not in ("episode", "step", "score"):
            raise unknown("column", name, ["episode", "step", "score", *by_row])
        counts = np.diff(np.searchsorted(table.rows, table.segments["end"]), prepend=0)
        if name == "step":
            return table.rows - np.repeat(table.segments["origin"], counts)
        return np.repeat(table.segments[name], counts)

    def trajectories(self) -> list[np.ndarray]:
        """The indices of each unbroken run of samples that lie an agent's step apart, in order.

        One ends with its episode, before an unknown action or, with `life_terminal`, with a life.
        """
        table, found = self._table, []
        edges = np.searchsorted(table.rows, table.segments["end"])
        for rows, first, stride in zip(
            np.split(table.rows, edges), [0, *edges], table.segments["stride"], strict=False
        ):
            if len(rows):
                kept = np.flatnonzero((rows - rows[0]) % stride == 0)
                found += np.split(first + kept, np.flatnonzero(np.diff(rows[kept]) > stride) + 1)
        return found

    def in_order(self, transform: Callable[[Tensor], Tensor] | None = None) -> Batch:
        """All of `trajectories()` as one batch in memory. `extras["steps_left"]` counts the steps
        that follow each in its trajectory. Observations pass through `transform`, 256 at a time."""
        runs, shown = self.trajectories(), copy(self)
        if transform is not None:
            shown._stacks = lambda frames: transform(self._stacks(frames))
        chunks = _longs(np.concatenate(runs)).split(256)
        batch = joined(*(shown.gather(chunk.tolist(), self._needs) for chunk in chunks))
        batch.extras["steps_left"] = torch.cat([torch.arange(len(run)).flip(0) for run in runs])
        return batch

    def stats(self) -> DataStats:
        """What an agent is built from."""
        table, moments = self._table, np.zeros(3)
        ranges = dict.fromkeys(table.returns, (np.inf, -np.inf))
        for start in range(0, len(self), 2**16):  # in pieces, to keep memory flat
            rows = table.rows[start : start + 2**16]
            for kind, known in self._known(rows, table.segments_of(rows)).items():
                values, (low, high) = table.returns[kind][rows[known]], ranges[kind]
                ranges[kind] = values.min(initial=low), values.max(initial=high)
                if kind == "discounted":
                    moments += len(values), values.sum(), np.square(values).sum()
        _, mean, mean_square = moments / max(1, moments[0])

        def shares(column: np.ndarray) -> tuple[float, ...]:
            return tuple((np.bincount(column, minlength=len(self.actions)) / len(self)).tolist())

        return DataStats(
            game=self._dataset.game,
            actions=self.actions,
            action_axes=tuple(AXES[action] for action in self.actions),
            action_frequencies=shares(self.column("action")),
            label_frequencies=shares(self.column("label")),
            mean_score=float(table.scores.mean()),
            return_ranges={
                kind: (float(low), float(high)) if low <= high else (0.0, 0.0)
                for kind, (low, high) in ranges.items()
            },
            return_variance=max(0.0, float(mean_square - mean**2)),
            frame_skip=table.frame_skip,
            history=self._config.history,
            pooling=table.pooling,
            mode=self._dataset.mode,
            difficulty=self._dataset.difficulty,
            observation=self._config.observation,
            score_range=(float(table.scores.min()), float(table.scores.max())),
            reward_scale=table.reward_scale,
            sprite_model=self._sprite_model,
        )

    def _table_on(self, device: torch.device, needs: Needs) -> Batch:
        """All samples as one batch, with the numbers of their frames in place of observations."""
        numbered = copy(self)
        numbered._stacks = torch.from_numpy
        chunks = np.array_split(np.arange(len(self)), len(self) // 2**16 + 1)
        return joined(*(numbered.gather(chunk, needs).to(device) for chunk in chunks))

    def _known(self, rows: np.ndarray, segments: np.ndarray) -> dict[str, np.ndarray]:
        # After 3 / (1 - γ) steps, what a cut recording hides weighs less than 5%.
        steps_left = (segments["end"] - rows) / segments["stride"]
        far = segments["terminal"] | (steps_left * (1 - self._config.discount) > 3)
        return {"discounted": far, "short": far, "final": segments["finished"]}

    def _observations(self, rows: np.ndarray, segments: np.ndarray, earlier: int = 0) -> Tensor:
        back = np.arange(self._config.history + earlier)[::-1] * segments["stride"][:, None]
        steps = ((rows - segments["origin"])[:, None] - back)[..., None]
        if self._table.pooling == "max" and not (self._sprite_model or segments["pooled"].all()):
            steps = steps - np.array([0, 1]) * ~segments["pooled"][:, None, None]
        first = self._first_frame[segments["episode"]]
        return self._stacks(first[:, None, None] + np.maximum(steps, 0))

    def _past_actions(self, rows: np.ndarray, segments: np.ndarray, count: int) -> Tensor:
        past = rows[:, None] - np.arange(count, 0, -1) * segments["stride"][:, None]
        inside = past >= segments["first"][:, None]
        return _longs(self._table.actions[past * inside] * inside)

    def _window(self, rows: np.ndarray, segments: np.ndarray, length: int) -> Window:
        table, first = self._table, segments["first"][:, None]
        steps = rows[:, None] - np.arange(length)[::-1] * segments["stride"][:, None]
        inside, steps = steps >= first, np.maximum(steps, first)
        return Window(
            frames=self._observations(rows, segments, earlier=length - 1),
            labels=_longs(table.labels[steps]),
            last_actions=self._past_actions(rows, segments, length),
            inside=torch.from_numpy(inside),
            usable=torch.from_numpy(inside & table.usable[steps]),
        )

    def _ahead(self, rows: np.ndarray, segments: np.ndarray, n: int, needs: Needs) -> Ahead:
        returns = self._table.returns["discounted"]
        end, stride = segments["end"], segments["stride"]
        steps = np.minimum(n, -((rows - end) // stride))
        reached = np.minimum(rows + steps * stride, end)
        stored = np.minimum(reached, segments["last"])
        discounts = float(self._config.discount) ** steps
        rewards = returns[rows] - discounts * returns[stored] * (reached < end)
        return Ahead(
            rewards=_floats(rewards.round(10)),
            discounts=_floats(discounts * ~((reached == end) & segments["terminal"])),
            observations=self._observations(reached, segments),
            actions=_longs(self._table.actions[stored]),
            past_actions=self._past_actions(reached, segments, needs.past_actions),
        )


def collate(batch: Batch | Sequence[Batch], **_: Any) -> Batch:
    """What a `DataLoader` does by default. `Transitions` has gathered the whole batch already,
    but a `ConcatDataset` gives batches of one."""
    return batch if isinstance(batch, Batch) else joined(*batch)


default_collate_fn_map[Batch] = collate  # torch's documented way to extend its collation


def _longs(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64))


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
