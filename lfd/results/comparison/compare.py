"""Put the scores of several runs side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from lfd.common.errors import LfdError, log
from lfd.common.settings import check_names, check_types
from lfd.play.protocol import Protocol
from lfd.results.comparison.datasets import Datasets
from lfd.results.comparison.differences import baseline_label, baseline_row, differences
from lfd.results.comparison.entries import Choice, Entry, Opener
from lfd.results.comparison.latex import as_latex
from lfd.results.comparison.notes import notes
from lfd.results.comparison.protocols import not_evaluated, one_protocol
from lfd.results.comparison.rows import own_rows, reference_rows
from lfd.results.comparison.scales import Anchors, add_random
from lfd.results.comparison.tables import as_csv, as_text
from lfd.results.scored import Scored, Source
from lfd.results.scores import looked_ahead, saw_ram

FORMATS = {"table": as_text, "csv": as_csv, "latex": as_latex}


def compare(
    runs: Sequence[Source],
    *,
    against: Source | None = None,
    player: str | None = None,
    dataset: str | Path | None = None,
    format: Literal["table", "csv", "latex"] = "table",
    **settings: Any,
) -> dict[str, Any]:
    """Tabulate saved evaluations. Runs that differ only in game and seed share a row.

    Args:
        runs: Runs, folders that hold some, such as a sweep's, or results of `evaluate` as JSON
            files. RUN:PLAYER takes one player of a run.
        against: A baseline, as RUN or RUN:PLAYER. Adds each row's difference from it, paired by
            start, and the probability of improvement.
        player: Show only this one of the agents' players; by default, all that were evaluated.
        dataset: Take the evaluations whose starts come from this dataset, and let its
            demonstrators be 1 on the normalised scale.
        format: Of the text. `csv` has a line for each figure; `latex` needs the booktabs package.
    """
    check_names(settings, Protocol)
    settings = check_types(Protocol, settings)
    opener = Opener()
    sources = [runs] if isinstance(runs, str | Path | Mapping) else runs
    choices = _with_player([c for source in sources for c in opener.choices(source)], player)
    baselines = [] if against is None else opener.choices(against)
    datasets = Datasets([choice.scored for choice in (*choices, *baselines)], dataset)
    chosen = one_protocol([*choices, *baselines], settings, datasets)

    entries: dict[Scored, Entry] = {}  # one for each run, however often it was named
    shown: dict[Entry, list[str]] = {}
    baseline: dict[Entry, str] = {}
    for choice in chosen:
        entry = entries.setdefault(choice.scored, chosen[choice])
        labels = [label for label, result in entry.players.items() if choice.takes(result)]
        if choice in baselines:
            baseline[entry] = baseline_label(choice, entry, player)
            labels = [*labels, baseline[entry]] if choice in choices else [baseline[entry]]
        shown[entry] = list(dict.fromkeys([*shown.get(entry, []), *labels]))
    if baselines and not baseline:
        raise not_evaluated(baselines[0], settings, next(iter(chosen.values())), datasets)
    result = _tabulate(shown, baseline, datasets)
    return result | {"text": FORMATS[format](result)}


def _with_player(choices: list[Choice], player: str | None) -> list[Choice]:
    """--player holds for the runs that name none of their own. Those that lack it are left out."""
    if not choices:
        raise LfdError("no run is given; name some, or the folder of a sweep")
    if player in (None, "all"):
        return choices
    if all(choice.player for choice in choices):
        log.warning("--player has no effect, as each run names its own")
    asked = [Choice(c.scored, c.player or player, c.optional) for c in choices]
    if not any(choice.entries for choice in asked):
        return [Choice(choice.scored, choice.player) for choice in asked]
    return [Choice(c.scored, c.player, c.optional or c.player == player) for c in asked]


def _tabulate(
    shown: Mapping[Entry, list[str]], baseline: Mapping[Entry, str], datasets: Datasets
) -> dict[str, Any]:
    entries, own = list(shown), own_rows(shown, datasets)
    against = baseline_row(baseline, own) if baseline else None
    named = {label for entry in shown for label in shown[entry] if label != baseline.get(entry)}
    rivals = [*own, *(row for row in reference_rows(entries) if row.label in named)]
    found, unpaired = differences(rivals, against) if against else ([], [])

    add_random(entries, datasets)
    games = {}
    for game in sorted({entry.game for entry in entries}):
        here = [entry for entry in entries if entry.game == game]
        results = [entry.players[label] for entry in here for label in shown[entry]]
        games[game] = Anchors.of(here, results, datasets)
    rows = [*own, *reference_rows(entries)]
    rows.sort(key=lambda row: (looked_ahead(row.results()[0]), saw_ram(row.results()[0])))
    return {
        "protocol": entries[0].rules,
        "games": {game: anchors.describe() for game, anchors in games.items()},
        "rows": [row.describe(games) for row in rows],
        "against": against and against.identity() | {"runs": [e.scored.name for e in baseline]},
        "differences": found,
        "notes": [*notes(own, games, datasets), *unpaired],
    }
