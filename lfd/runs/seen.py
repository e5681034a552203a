"""Recognise the episodes that a run was trained on, even after another import has changed them.

An episode's digest changes with any pixel, reward or last row. So a run also keeps a few *marks* of
each episode. A mark is the hash of a window of consecutive presses, where a press is an action and
the number of frames that it was held for. Other games are very unlikely to repeat such a window.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from lfd.store.dataset import Dataset

DIGEST_LENGTH = 12
PRESSES = 20
"""The number of presses in a window."""
VARIETY = 6
"""A window with fewer distinct presses is too common to identify an episode."""
MARKS = 4
"""The most marks that are kept of an episode."""
_POWERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, PRESSES + 1, dtype=np.uint64)


@dataclass(frozen=True)
class Seen:
    digests: tuple[str, ...]
    marks: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    """The digests of the held-out episodes. They count as unseen even if a mark matches."""

    @classmethod
    def of(cls, dataset: Dataset, train: Iterable[int], held_out: Iterable[int]) -> "Seen":
        digests, train = short_digests(dataset), list(train)
        marks = [mark for episode in train for mark in marks_of(dataset.keys(episode))]
        seen = cls(tuple(digests[train]), tuple(marks), tuple(digests[list(held_out)]))
        # Training on collected games also counts as seeing what their player was trained on.
        for record in dataset.episodes["player_seen"][train].dropna().unique():
            seen |= cls.read(json.loads(record))
        return seen

    @classmethod
    def read(cls, record: Mapping[str, Any]) -> "Seen":
        return cls(*(tuple(record.get(key, ())) for key in _KEYS))

    def record(self) -> dict[str, list[str]]:
        return dict(zip(_KEYS, map(list, (self.digests, self.marks, self.spared)), strict=True))

    def __or__(self, other: "Seen") -> "Seen":
        digests, marks = self.digests + other.digests, self.marks + other.marks
        return Seen(tuple(dict.fromkeys(digests)), tuple(dict.fromkeys(marks)), self.spared)

    def among(self, dataset: Dataset) -> pd.Series:
        """For each of the dataset's episodes, whether its digest or one of the marks matches."""
        digests = short_digests(dataset)
        seen = digests.isin(self.digests)
        marks = np.array([int(mark, 16) for mark in self.marks], np.uint64)
        for episode in digests.index[~seen & ~digests.isin(self.spared)] if len(marks) else ():
            seen[episode] = np.isin(marks, _windows(dataset.keys(episode)) @ _POWERS).any()
        return seen


_KEYS = ("training_digests", "training_marks", "validation_digests")


def short_digests(dataset: Dataset) -> pd.Series:
    return dataset.episodes["digest"].str[:DIGEST_LENGTH]


def _windows(actions: np.ndarray) -> np.ndarray:
    """uint64 [N, PRESSES]. The first and last press are left out: trimming may shorten them."""
    starts = np.flatnonzero(np.diff(actions)) + 1
    presses = (np.diff(starts) * 32 + actions[starts[:-1]]).astype(np.uint64)
    if len(presses) < PRESSES:
        return np.zeros((0, PRESSES), np.uint64)
    return sliding_window_view(presses, PRESSES)


def marks_of(actions: np.ndarray) -> list[str]:
    windows = _windows(actions)
    varied = windows[np.count_nonzero(np.diff(np.sort(windows)), axis=1) + 1 >= VARIETY]
    spread = varied[:: max(1, -(-len(varied) // MARKS))]
    return [f"{mark:x}" for mark in (spread @ _POWERS).tolist()]
