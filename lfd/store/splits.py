"""Which episodes train, and which are held out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lfd.common.errors import LfdError, log, unknown
from lfd.store.dataset import Dataset


@dataclass(frozen=True)
class Span:
    """Steps `start` up to `stop` of an episode."""

    episode: int
    start: int
    stop: int


def parse_fold(fold: str) -> tuple[int, int] | None:
    if fold.lower() == "none":
        return None
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", fold)
    if not match or not 1 <= int(match[1]) <= int(match[2]) or int(match[2]) < 2:
        raise LfdError(
            f"--fold is {fold!r}; use K/N with K from 1 to N and N from 2, such as 1/8, or none"
        )
    return int(match[1]), int(match[2])


def whole(episodes: pd.DataFrame) -> list[Span]:
    return [Span(episode, 0, steps) for episode, steps in enumerate(episodes["steps"].tolist())]


def split(
    episodes: pd.DataFrame, fold: str, held_out: Sequence[int] | None = None
) -> tuple[list[Span], list[Span]]:
    """The training and the validation spans, by the episodes that are named or else by the fold.

    A fold keeps a chain together, and holds out no correction. Its special cases for small data
    depend on the first import alone, so appending changes no episode's side.
    """
    spans, parsed = whole(episodes), parse_fold(fold)
    candidates = episodes[~episodes["correction"]]
    if held_out is not None or parsed is None or candidates.empty:
        return _apart(spans, set(held_out or ()))
    k, n = parsed
    groups, _ = pd.factorize(candidates["chain"].fillna("#" + candidates["episode"].astype(str)))
    is_first = (candidates["import_number"] == candidates["import_number"].min()).to_numpy()
    first_groups = groups[is_first].max() + 1
    if first_groups > 1:
        in_fold = (groups % n == k - 1) | (groups == (k - 1) % first_groups)
        return _apart(spans, set(candidates.index[in_fold]))
    # A lone episode or chain gives up its tail, and the folds count from the group after it.
    steps, cuts = candidates["steps"][is_first], episodes["steps"].copy()
    cuts[steps.index] = (steps.sum() - steps.sum() // n - (steps.cumsum() - steps)).clip(0, steps)
    cuts[candidates.index[(groups > 0) & ((groups - 1) % n == k - 1)]] = 0
    pairs = list(zip(spans, cuts.tolist(), strict=True))
    return (
        [Span(span.episode, 0, cut) for span, cut in pairs if cut > 0],
        [Span(span.episode, cut, span.stop) for span, cut in pairs if cut < span.stop],
    )


def _apart(spans: list[Span], held_out: set[int]) -> tuple[list[Span], list[Span]]:
    if missing := held_out - {span.episode for span in spans}:
        raise LfdError(f"--held-out names episode {min(missing)}; use 0 to {len(spans) - 1}")
    if len(held_out) == len(spans):
        raise LfdError("--held-out names every episode; leave some to train on")
    return (
        [span for span in spans if span.episode not in held_out],
        [span for span in spans if span.episode in held_out],
    )


def part(
    episodes: pd.DataFrame, name: str, fold: str, held_out: Sequence[int] | None = None
) -> list[Span]:
    train, validation = split(episodes, fold, held_out)
    parts = {"all": whole(episodes), "train": train, "validation": validation}
    if name not in parts:
        raise unknown("split", name, parts)
    return parts[name]


def named(episodes: pd.DataFrame, spans: list[Span], numbers: Sequence[int]) -> list[Span]:
    """The spans of these episodes, for `--train-episodes`."""
    if not numbers:
        raise LfdError("--train-episodes names no episode; name some, or leave it out")
    if wrong := set(numbers) - {span.episode for span in spans}:
        cause = "is held out" if min(wrong) in episodes.index else "does not exist"
        choices = in_words([span.episode for span in spans])
        raise LfdError(f"--train-episodes: episode {min(wrong)} {cause}; choose among {choices}")
    wanted = set(numbers)
    return [span for span in spans if span.episode in wanted]


def parse_subset(rule: str) -> tuple[str, int] | None:
    if not (match := re.fullmatch(r"all|(best|worst|random):([1-9]\d{0,8})", rule)):
        raise LfdError(f"--subset is {rule!r}; use best:N, worst:N or random:N, N from 1, or all")
    return (match[1], int(match[2])) if match[1] else None


def subset(episodes: pd.DataFrame, spans: list[Span], rule: str, seed: int = 0) -> list[Span]:
    """The spans that a `--subset` keeps, in their own order. Corrections are always kept."""
    if not (parsed := parse_subset(rule)):
        return spans
    (kind, count), rows = parsed, episodes.loc[[span.episode for span in spans]]
    ranks = rows["score"] * (-1 if kind == "best" else 1)
    if kind == "random":  # by episode number, so that appending keeps the others' order
        ranks[:] = np.random.default_rng(seed).random(len(episodes))[rows.index]
    ranks = ranks[~rows["correction"]]
    if count > len(ranks):
        raise LfdError(f"--subset is {rule}, but {len(ranks)} episode(s) can train; ask for fewer")
    left_out = set(ranks.sort_values(kind="stable").index[count:])
    return [span for span in spans if span.episode not in left_out]


def warn_of_odd_split(dataset: Dataset, fold: str, held_out: Sequence[int] | None) -> None:
    """Warn if a fold holds out far more or less than its share, or all of one source."""
    if held_out is not None or not (parsed := parse_fold(fold)):
        return
    episodes, (train, validation) = dataset.episodes, split(dataset.episodes, fold)
    share = sum(span.stop - span.start for span in validation) / episodes["steps"].sum()
    expected = 1 / min(parsed[1], len(episodes)) if len(episodes) > 1 else share
    lopsided = share > min(max(2 * expected, 1 / 4), (1 + expected) / 2) or share < expected / 10
    missed = {*episodes["source"]} - {*episodes["source"][[span.episode for span in train]]}
    if not validation:
        log.warning("%s: too small to hold anything out", dataset.path)
    elif lopsided or missed:
        log.warning(
            "%s: --fold %s holds out episode %s: %.1f%% of the steps%s; to choose otherwise, use "
            "--held-out or --fold",
            *(dataset.path, fold, in_words([span.episode for span in validation]), 100 * share),
            "".join(f", and all of {name}" for name in sorted(missed)),
        )


def in_words(episodes: Sequence[int], limit: int = 8) -> str:
    """`0, 2-5, 9`, cut short after `limit` parts."""
    runs = np.split(np.array(episodes), np.flatnonzero(np.diff(episodes) != 1) + 1)
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run)]
    return ", ".join(parts[:limit] + ["..."] * (len(parts) > limit))
