"""`--against`: each row less a baseline, start by start."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lfd.common.errors import LfdError
from lfd.results.comparison.entries import Choice, Entry
from lfd.results.comparison.protocols import default_player, evaluation
from lfd.results.comparison.rows import Row
from lfd.results.comparison.scales import distinct
from lfd.results.paired import paired
from lfd.results.scores import REFERENCES


def baseline_label(choice: Choice, entry: Entry, preferred: str | None) -> str:
    """The player named, or the only one with a score, or else the run's first."""
    labels = [label for label, result in entry.players.items() if choice.takes(result)]
    if len(labels) == 1:
        return labels[0]
    for name in (choice.player, preferred):
        if name in labels:
            return name
    if (first := default_player(choice.scored)) in labels:
        return first
    options = (f"--against {shlex.quote(f'{choice.scored.name}:{label}')}" for label in labels)
    raise LfdError(f"{choice.scored.name}: has several players; choose with {' or '.join(options)}")


def baseline_row(baseline: Mapping[Entry, str], rows: Sequence[Row]) -> Row:
    """The baseline's own runs, which may be fewer than those of its row in the table."""
    (entry, label), *_ = baseline.items()
    if label in REFERENCES:
        return Row(None, {}, label, distinct(list(baseline), label))
    holders = [row for row in rows if any(baseline.get(e) == row.label for e in row.entries)]
    if len(holders) > 1:
        raise LfdError(
            f"--against holds several kinds of run ({', '.join(row.name for row in holders[:3])}); "
            f"name one, such as --against {shlex.quote(entry.scored.name)}"
        )
    return Row(holders[0].agent, holders[0].settings, label, list(baseline))


def differences(rows: Sequence[Row], baseline: Row) -> tuple[list[dict[str, Any]], list[str]]:
    """A difference for each row and game, and notes on what could not be paired."""
    found, notes = [], []
    for row, game, theirs in _rivals(rows, baseline):
        if not (ours := baseline.results(game)):
            notes.append(f"{game}: no differences, as the baseline has no score there.")
        elif (figures := paired(theirs, ours)) is None:
            notes.append(f"{game}: {row.name} shares no start with the baseline.")
        else:
            found.append(row.identity() | {"game": game} | figures)
            if figures["starts"] < max(len(result["episodes"]) for result in (*theirs, *ours)):
                notes.append(f"{game}: {row.name} is paired on {figures['starts']} shared starts.")
    if not found:
        raise _nothing_to_pair(rows, baseline)
    return found, list(dict.fromkeys(notes))


def _rivals(rows: Sequence[Row], baseline: Row) -> Iterator[tuple[Row, str, list[dict[str, Any]]]]:
    for row in rows:
        rivals = [
            e for e in row.entries if row.label != baseline.label or e not in baseline.entries
        ]
        for game in sorted({entry.game for entry in rivals}):
            yield row, game, [entry.players[row.label] for entry in rivals if entry.game == game]


def _nothing_to_pair(rows: Sequence[Row], baseline: Row) -> LfdError:
    first = baseline.entries[0]
    rivals = [(row, game) for row, game, _ in _rivals(rows, baseline)]
    if not rivals:
        return LfdError(f"{first.scored.name}: is all there is to compare; name another run too")
    for row, game in rivals:
        for ours in (entry for entry in baseline.entries if entry.game == game):
            theirs = next(entry for entry in row.entries if entry.game == game)
            commands = [
                evaluation(Choice(entry.scored, label), {"episodes": entry.rules["episodes"]})
                for entry, label in ((theirs, row.label), (ours, baseline.label))
            ]
            return LfdError(
                f"{theirs.scored.name} and {ours.scored.name}: held out different demonstrations, "
                "so they share no start to pair by; compare with --starts noop, after "
                f"{' && '.join(commands)}"
            )
    return LfdError(
        f"{first.scored.name}: plays {first.game}, and the others do not; "
        f"give --against a run of {rivals[0][1]}"
    )
