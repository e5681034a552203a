"""Label rules. People press nothing on most frames, which hides the few presses that matter."""

import re
from collections.abc import Iterable

import numpy as np

from lfd.common.errors import LfdError
from lfd.store.dataset import Dataset
from lfd.store.splits import Span

MAX_WINDOW_FRAMES = 32


def parse_rule(rule: str) -> list[tuple[str, int]]:
    """`delayed:8,next:60` -> [("delayed", 8), ("next", 60)]."""
    if not re.fullmatch(r"(raw|(delayed|next|last):\d{1,6})(,(delayed|next|last):\d{1,6})*", rule):
        raise LfdError(f"--label is {rule!r}; use raw, delayed:N, next:N or last:N, N in frames")
    return [(kind, int(frames)) for kind, frames in re.findall(r"(\w+):(\d+)", rule)]


def delayed(values: np.ndarray, rows: int) -> np.ndarray:
    """Each value from `rows` later; the last one repeats."""
    return values[np.minimum(np.arange(len(values)) + rows, len(values) - 1)]


def relabel(actions: np.ndarray, rule: str, row_frames: int) -> np.ndarray:
    """Apply a rule to one episode's actions, where 0 is NOOP and a row lasts `row_frames`."""
    for kind, frames in parse_rule(rule):
        apply = {"delayed": delayed, "next": _next_press, "last": _last_press}[kind]
        actions = apply(actions, round(frames / row_frames))
    return actions


def press_frames(dataset: Dataset, spans: Iterable[Span]) -> int:
    """The median number of frames for which an action other than NOOP is held."""
    lengths = [np.zeros(0, int)]
    for span in spans:
        frames = dataset.episodes.at[span.episode, "frame_skip"]
        actions = dataset.keys(span.episode)[span.start * frames : span.stop * frames]
        starts = np.flatnonzero(np.diff(actions, prepend=-1))
        lengths.append(np.diff(starts, append=len(actions))[actions[starts] > 0])
    held = np.concatenate(lengths)
    return min(MAX_WINDOW_FRAMES, int(np.median(held))) if len(held) else 1


def decisions(actions: np.ndarray, stride: int) -> np.ndarray:
    """For each row, whether the player could choose an action there. A person can on any row. An
    agent that repeats each action for `stride` rows is detected by where its actions change."""
    changes = np.bincount((np.flatnonzero(np.diff(actions)) + 1) % stride, minlength=stride)
    # Halfway from even shares to all at one offset, since sticky actions delay some changes.
    regular = changes.sum() >= 20 and changes.max() > changes.sum() * (1 + 1 / stride) / 2
    return (np.arange(len(actions)) % stride == changes.argmax()) | (not regular)


def chosen(actions: np.ndarray, decides: np.ndarray) -> np.ndarray:
    """For each row, the action just before the next decision: sticky actions override a choice on
    its first frames, but seldom on its last."""
    (ends,) = np.append(decides[1:], True).nonzero()
    return actions[ends[ends.searchsorted(np.arange(len(actions)))]]


def latest(present: np.ndarray) -> np.ndarray:
    """For each row, the last row up to it where `present` holds, or 0 if there is none."""
    return np.maximum.accumulate(np.where(present, np.arange(len(present)), 0))


def _next_press(actions: np.ndarray, rows: int) -> np.ndarray:
    return _last_press(actions[::-1], rows)[::-1]


def _last_press(actions: np.ndarray, rows: int) -> np.ndarray:
    pressed = latest(actions > 0)
    return np.where(np.arange(len(actions)) - pressed <= rows, actions[pressed], actions)
