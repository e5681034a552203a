"""Inputs that a batch carries by name. A new one is a function here, and a line in EXTRAS."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from lfd.common.errors import unknown
from lfd.data import auxiliary
from lfd.data.table import StepTable


def episode(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """int64 [B]: the episode's number in the dataset."""
    return table.segments_of(rows)["episode"]


def step(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """int64 [B]: the stored step's number in its episode."""
    return rows - table.segments_of(rows)["origin"]


def score(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """float32 [B]: the episode's whole score, in points."""
    return table.segments_of(rows)["score"].astype(np.float32)


def gaze(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """float32 [B, 2]: x and y in pixels of the raw screen, NaN where unknown."""
    return np.stack([table.stored("gaze_x")[rows], table.stored("gaze_y")[rows]], axis=1)


EXTRAS: dict[str, Callable[[StepTable, np.ndarray], np.ndarray]] = {
    "episode": episode,
    "step": step,
    "score": score,
    "gaze": gaze,
    "ram_labels": auxiliary.ram,
    "point_labels": auxiliary.point,
    "life_labels": auxiliary.life,
    "gaze_labels": auxiliary.gaze,
}


def gather_extras(names: Iterable[str], table: StepTable, rows: np.ndarray) -> dict[str, Tensor]:
    for name in names:
        if name not in EXTRAS:
            raise unknown("extra", name, EXTRAS)
    return {name: torch.from_numpy(EXTRAS[name](table, rows).copy()) for name in names}
