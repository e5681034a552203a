"""Which episodes train, and which are held out."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lfd.errors import LfdError, unknown


@dataclass(frozen=True)
class Span:
    """Steps `start` up to `stop` of an episode."""

    episode: int
    start: int
    stop: int


def parse_fold(fold: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", fold)
    if not match or not 1 <= int(match[1]) <= int(match[2]) or int(match[2]) < 2:
        raise LfdError(f"--fold is {fold!r}; use K/N with K from 1 to N and N from 2, such as 1/8")
    return int(match[1]), int(match[2])


def whole(episodes: pd.DataFrame) -> list[Span]:
    return [Span(episode, 0, steps) for episode, steps in enumerate(episodes["steps"].tolist())]


def split(episodes: pd.DataFrame, fold: str) -> tuple[list[Span], list[Span]]:
    """The training and the validation spans. A chain of continued games stays together."""
    k, n = parse_fold(fold)
    spans = whole(episodes)
    groups, names = pd.factorize(episodes["chain"].fillna("#" + episodes["episode"].astype(str)))
    if len(names) > 1:
        held_out = groups % n == (k - 1) % min(n, len(names))
        return (
            [span for span in spans if not held_out[span.episode]],
            [span for span in spans if held_out[span.episode]],
        )
    # A lone episode or chain gives up its tail.
    starts = np.cumsum([0, *episodes["steps"]]).tolist()
    cut = starts[-1] - starts[-1] // n
    cuts = [(span, min(max(cut - starts[span.episode], 0), span.stop)) for span in spans]
    return (
        [Span(span.episode, 0, at) for span, at in cuts if at > 0],
        [Span(span.episode, at, span.stop) for span, at in cuts if at < span.stop],
    )


def part(episodes: pd.DataFrame, name: str, fold: str) -> list[Span]:
    train, validation = split(episodes, fold)
    parts = {"all": whole(episodes), "train": train, "validation": validation}
    if name not in parts:
        raise unknown("split", name, parts)
    return parts[name]


def best(episodes: pd.DataFrame, spans: list[Span], percent: float) -> list[Span]:
    """The spans of the highest-scoring episodes, at least one, in their own order."""
    scores = episodes["score"].to_numpy()[[span.episode for span in spans]]
    kept = np.argsort(-scores, kind="stable")[: math.ceil(len(spans) * percent / 100)]
    return [spans[place] for place in np.sort(kept)]
