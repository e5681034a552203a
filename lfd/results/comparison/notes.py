"""What a reader must know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lfd.common.files import json_checksum
from lfd.results.comparison.datasets import Datasets
from lfd.results.comparison.rows import Row, settings_of
from lfd.results.comparison.scales import Anchors
from lfd.results.scores import FEW_DEMONSTRATIONS
from lfd.runs.run import Run
from lfd.training.config import BUDGETS

FEW_RUNS = 5


def notes(rows: Sequence[Row], games: Mapping[str, Anchors], datasets: Datasets) -> Iterator[str]:
    """`rows` are those of the agents, without the references."""
    online = {entry.scored.online_frames for row in rows for entry in row.entries}
    if len({frames > 0 for frames in online if frames is not None}) > 1:
        yield (
            "Some runs were trained or chosen with rollouts in the emulator and some without; "
            "only those with no online frames are purely offline."
        )
    counts = [len(row.results(game)) for row in rows for game in games]
    if 1 in counts:
        yield (
            "Where a game has one run, its interval resamples episodes, "
            "and does not show how another seed would differ."
        )
    if any(1 < count < FEW_RUNS for count in counts):
        yield f"With fewer than {FEW_RUNS} runs of a game, intervals tend to be too narrow."
    if 0 in counts:
        yield "A row that lacks a game has no aggregate."
    if None in online:
        yield "Where the online frames are unknown, the policy may not be offline."
    for row in (row for row in rows if row.entries[0].scored.run is None):
        if any(len(row.results(game)) > 1 for game in games):
            yield f"The results named {row.agent} count as seeds; other names would part them."
    yield from _differing(rows, datasets)
    by_text = defaultdict(list)
    for game, anchors in games.items():
        for text in (*_starts([r for row in rows for r in row.results(game)]), *anchors.notes):
            by_text[text].append(game)
    yield from (f"{', '.join(names)}: {text}." for text, names in by_text.items())


def _starts(results: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if len({json_checksum(result["protocol"]) for result in results}) > 1:
        yield "the runs held out different demonstrations, so their starts differ"
    fewest = min((result["demonstrations"] for result in results), default=0)
    if 0 < fewest < FEW_DEMONSTRATIONS:
        yield (
            f"the starts come from only {fewest} demonstration{'s' * (fewest > 1)}; with fewer "
            f"than {FEW_DEMONSTRATIONS}, intervals understate how other openings would differ"
        )


def _differing(rows: Sequence[Row], datasets: Datasets) -> Iterator[str]:
    """The budgets and settings in which rows of one game differ."""
    values: dict[str, dict[str, dict[str, set[str]]]] = {}  # by setting, game and row
    agents = {row.name: str(row.agent) for row in rows}
    for row in rows:
        for entry in row.entries:
            run = entry.scored.run
            for name, value in (_chosen(run, datasets) if run else {}).items():
                by_row = values.setdefault(name, {}).setdefault(entry.game, {})
                by_row.setdefault(row.name, set()).add(value)
    told = {}
    for name, by_game in values.items():
        holders = defaultdict(set)
        for by_row in by_game.values():
            if len(set(map(frozenset, by_row.values()))) > 1:
                for row_name, found in by_row.items():
                    holders["/".join(sorted(found))].add(agents[row_name])
        several = len(set().union(*holders.values())) > 1
        told[name] = " or ".join(
            f"{value} ({', '.join(sorted(who))})" if several else value
            for value, who in holders.items()
        )
    if budgets := told.pop("budget", ""):
        yield f"Budgets differ: {budgets}."
    if settings := [f"{name} {text}" for name, text in told.items() if text]:
        yield f"Settings differ: {'; '.join(settings)}."


def _chosen(run: Run, datasets: Datasets) -> dict[str, str]:
    """A run's settings in words, with its budget as one."""
    asked, settings = (settings_of(run, datasets, asked) for asked in (True, False))
    settings |= {"frame_skip": run.stats.frame_skip, "pooling": run.stats.pooling}  # if unset too
    spent = asked if any(asked.get(unit) for unit in BUDGETS) else settings
    budget = " and ".join(f"{spent[unit]:,.10g} {unit}" for unit in BUDGETS if spent.get(unit))
    words = {name: _in_words(value) for name, value in settings.items() if name not in BUDGETS}
    return words | {"budget": budget}


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(str, value)) or "none"
    return "unset" if value is None else str(value)
