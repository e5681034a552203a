"""Inputs that a batch carries by name. A new one is a function here, and a line in EXTRAS.

The auxiliary labels are int64 [B, columns], or UNKNOWN.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lfd.atari.emulator import Emulator
from lfd.common.errors import LfdError, unknown
from lfd.data.cache import observations_file
from lfd.data.frames import Frames
from lfd.data.table import StepTable
from lfd.episode import GAZE_SIDE, LABEL_SHAPES, RAM_BYTES, UNKNOWN

SURVEYED_FRAMES = 100_000
"""The most frames that are read to find the values that each byte takes."""
RAM_CACHE_MB = 128


def ram_labels(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """Each byte's bin. Bytes that never vary are unknown, as are episodes that do not replay."""
    frames, bins = table.derived(_ram_and_bins)
    segments = table.segments_of(rows)
    first = np.array([frames.first.get(e, UNKNOWN) for e in segments["episode"].tolist()])
    labels, replays = np.full((len(rows), RAM_BYTES), UNKNOWN), first != UNKNOWN
    if replays.any():
        numbers = (first + rows - segments["origin"])[replays]
        labels[replays] = bins[np.arange(RAM_BYTES), _bytes(frames, numbers)]
    return labels


def point_labels(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """The steps to the next point."""
    return _waits(table, rows, table.derived(_points))


def life_labels(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """The steps to the next lost life."""
    waits = _waits(table, rows, table.derived(_lost_lives))
    return np.where(np.isnan(table.stored("lives")[rows, None]), UNKNOWN, waits)


def gaze(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """float32 [B, 2]: x and y in pixels of the raw screen, NaN where unknown."""
    return np.stack([table.stored("gaze_x")[rows], table.stored("gaze_y")[rows]], axis=1)


def gaze_labels(table: StepTable, rows: np.ndarray) -> np.ndarray:
    """The cell that the player looked at, row by row. A gaze off the screen is unknown."""
    cells = np.floor(gaze(table, rows)[:, ::-1] * GAZE_SIDE / table.derived(_screen_shape))
    on_screen = ((cells >= 0) & (cells < GAZE_SIDE)).all(axis=1)
    return np.where(on_screen, cells @ (GAZE_SIDE, 1), UNKNOWN).astype(np.int64)[:, None]


def _waits(table: StepTable, rows: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Class k is up to 2ᵏ steps, and the last is more, or never. It is unknown past a cut."""
    segments, last_class = table.segments_of(rows), LABEL_SHAPES["point"][1] - 1
    end = segments["last"] + 1
    following = np.minimum(np.append(events, end.max())[np.searchsorted(events, rows)], end)
    steps = (following - rows) // segments["stride"] + 1
    classes = np.minimum(np.ceil(np.log2(steps)).astype(np.int64), last_class)
    unseen = np.where(segments["finished"] | (classes == last_class), last_class, UNKNOWN)
    return np.where(following < end, classes, unseen)[:, None]


def _points(table: StepTable) -> np.ndarray:
    return np.flatnonzero(table.stored("reward") > 0)


def _lost_lives(table: StepTable) -> np.ndarray:
    drops = np.flatnonzero(np.diff(table.stored("lives")) < 0) + 1
    return np.setdiff1d(drops, table.segments["first"])


def _screen_shape(table: StepTable) -> tuple[int, ...]:
    return Emulator(table.dataset.game).grey().shape


def _ram_and_bins(table: StepTable) -> tuple[Frames, np.ndarray]:
    """The bins [128, 256] share out evenly the values that each byte takes in training."""
    dataset, episodes = table.dataset, table.dataset.episodes
    replayable = episodes.index[episodes["replayable"]].tolist()
    spans = [span for span in table.config.training(episodes) if span.episode in replayable]
    if not spans:
        raise LfdError(
            f"{dataset.path}: --auxiliary ram is made by replay, and no training episode replays "
            "exactly; leave it out, or use recordings that replay"
        )
    files = partial(observations_file, dataset, "ram", "none")
    frames = Frames(dataset, replayable, RAM_CACHE_MB, "ram", files)
    # An odd stride, or it would miss values of the bytes that count frames.
    stride = sum(span.stop - span.start for span in spans) // SURVEYED_FRAMES + 1 | 1
    seen = np.zeros((RAM_BYTES, 256), bool)
    for span in spans:
        numbers = frames.first[span.episode] + np.arange(span.start, span.stop, stride)
        seen[np.arange(RAM_BYTES), _bytes(frames, numbers)] = True
    ranks, counts = np.maximum(seen.cumsum(axis=1) - 1, 0), seen.sum(axis=1, keepdims=True)
    return frames, np.where(counts > 1, ranks * LABEL_SHAPES["ram"][1] // counts, UNKNOWN)


def _bytes(frames: Frames, numbers: np.ndarray) -> np.ndarray:
    return frames.stacks(numbers[:, None, None])[:, 0].numpy()


EXTRAS: dict[str, Callable[[StepTable, np.ndarray], np.ndarray]] = {
    "episode": lambda table, rows: table.segments_of(rows)["episode"],
    "step": lambda table, rows: rows - table.segments_of(rows)["origin"],
    "score": lambda table, rows: table.segments_of(rows)["score"].astype(np.float32),
    "gaze": gaze,
    "ram_labels": ram_labels,
    "point_labels": point_labels,
    "life_labels": life_labels,
    "gaze_labels": gaze_labels,
}


def gather_extras(names: Iterable[str], table: StepTable, rows: np.ndarray) -> dict[str, Tensor]:
    for name in names:
        if name not in EXTRAS:
            raise unknown("extra", name, EXTRAS)
    return {name: torch.from_numpy(EXTRAS[name](table, rows).copy()) for name in names}
