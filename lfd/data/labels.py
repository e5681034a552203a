"""Label rules. People press nothing on most frames, which hides the few presses that matter."""

import re
from collections.abc import Iterable

import numpy as np

from lfd.common.errors import LfdError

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
        apply = {"delayed": delayed, "next": _next_key, "last": _last_key}[kind]
        actions = apply(actions, round(frames / row_frames))
    return actions


def press_frames(episodes: Iterable[np.ndarray]) -> int:
    """How long a key is usually held, given each episode's keys for every frame."""
    lengths = [np.zeros(0, int)]
    for keys in episodes:
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        lengths.append(np.diff(starts, append=len(keys))[keys[starts] > 0])
    held = np.concatenate(lengths)
    return min(MAX_WINDOW_FRAMES, int(np.median(held))) if len(held) else 1


def decisions(keys: np.ndarray, stride: int) -> np.ndarray:
    """For each row, whether the player could choose there. A person can on any; an agent that
    holds each key for `stride` rows gives itself away by where its keys change."""
    changes = np.bincount((np.flatnonzero(np.diff(keys)) + 1) % stride, minlength=stride)
    # Halfway from even shares to all in one place, since sticky actions delay some changes.
    regular = changes.sum() >= 20 and changes.max() > changes.sum() * (1 + 1 / stride) / 2
    return (np.arange(len(keys)) % stride == changes.argmax()) | (not regular)


def chosen(keys: np.ndarray, chooses: np.ndarray) -> np.ndarray:
    """For each row, the keys just before the next decision: sticky actions hide a choice on its
    first frames, but seldom on its last."""
    (ends,) = np.append(chooses[1:], True).nonzero()
    return keys[ends[ends.searchsorted(np.arange(len(keys)))]]


def latest(present: np.ndarray) -> np.ndarray:
    """For each row, the last row up to it where `present` holds, or 0 if there is none."""
    return np.maximum.accumulate(np.where(present, np.arange(len(present)), 0))


def _next_key(actions: np.ndarray, rows: int) -> np.ndarray:
    return _last_key(actions[::-1], rows)[::-1]


def _last_key(actions: np.ndarray, rows: int) -> np.ndarray:
    pressed = latest(actions > 0)
    return np.where(np.arange(len(actions)) - pressed <= rows, actions[pressed], actions)
