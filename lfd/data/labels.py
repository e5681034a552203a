"""Label rules. People press nothing on most frames, which hides the few presses that matter."""

import re

import numpy as np

from lfd.errors import LfdError


def parse_rule(rule: str) -> tuple[str, int]:
    """`next:60` -> ("next", 60)."""
    match = re.fullmatch(r"raw|(delayed|next|last):(\d{1,6})", rule)
    if not match:
        raise LfdError(f"--label is {rule!r}; use raw, delayed:N, next:N or last:N, N in frames")
    return (match[1], int(match[2])) if match[1] else ("delayed", 0)


def delayed(values: np.ndarray, rows: int) -> np.ndarray:
    """Each value from `rows` later; the last one repeats."""
    return values[np.minimum(np.arange(len(values)) + rows, len(values) - 1)]


def relabel(actions: np.ndarray, rule: str, row_frames: int) -> np.ndarray:
    """Apply a rule to one episode's actions, where 0 is NOOP and a row lasts `row_frames`."""
    kind, frames = parse_rule(rule)
    rows = round(frames / row_frames)
    if kind == "delayed":
        return delayed(actions, rows)
    if kind == "next":
        return _last_key(actions[::-1], rows)[::-1]
    return _last_key(actions, rows)


def latest(present: np.ndarray) -> np.ndarray:
    """For each row, the last row up to it where `present` holds, or 0 if there is none."""
    return np.maximum.accumulate(np.where(present, np.arange(len(present)), 0))


def _last_key(actions: np.ndarray, rows: int) -> np.ndarray:
    pressed = latest(actions > 0)
    return np.where(np.arange(len(actions)) - pressed <= rows, actions[pressed], actions)
