"""The report's opening: who played best, and whether that means anything."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lfd.common.text import count, number, signed
from lfd.results.paired import paired
from lfd.results.reporting.findings import on_accuracy, on_values
from lfd.results.reporting.parts import Part, Prose, Section
from lfd.results.reporting.players import players_table
from lfd.results.reporting.scores import Board, boards
from lfd.results.reporting.studied import Studied
from lfd.results.scored import Scored
from lfd.results.scores import FEW_DEMONSTRATIONS, REFERENCES, looked_ahead, saw_ram
from lfd.store.dataset import Dataset

Result = Mapping[str, Any]


def conclusion(
    scored: Mapping[str, Scored], runs: Sequence[Studied], datasets: Mapping[str, Dataset]
) -> Section:
    found = boards(scored, runs, name_runs=len(scored) > 1)
    paragraphs = [(board.heading, " ".join(_on_scores(board))) for board in found]
    for studied in runs:
        said = [*on_accuracy(studied), *on_values(studied.held_out)]
        if all(result["player"] in REFERENCES for result in scored[studied.name].results):
            command = shlex.join(["lfd", "evaluate", str(studied.run.path), "--player", "all"])
            said.insert(0, f"How well it plays is unknown, until you run: {command}.")
        paragraphs.append((studied.name, " ".join(said)))
    paragraphs += [(name, _on_dataset(data)) for name, data in datasets.items()]
    parts: list[Part] = [Prose([(heading, text) for heading, text in paragraphs if text])]
    parts += players_table(result for each in scored.values() for result in each.results)
    return Section("Conclusion", "", parts=parts)


def _on_scores(board: Board) -> Iterator[str]:
    own = {k: result for k, result in board.results.items() if result["player"] not in REFERENCES}
    apart = [k for k in own if looked_ahead(own[k]) or saw_ram(own[k])]
    plain = sorted((k for k in own if k not in apart), key=lambda k: -own[k]["mean"])
    if plain:
        best, interval = own[plain[0]], " to ".join(map(number, own[plain[0]]["ci95"]))
        most = f"the most of {len(plain)} players, " * (len(plain) > 1)
        yield (
            f"{plain[0]} scores {number(best['mean'])} ({most}95% interval {interval}, "
            f"{len(best['episodes'])} games; online frames: {count(best['online_frames'])})."
        )
        yield from (f"It {text}." for rival in plain[1:2] if (text := _versus(best, rival, own)))
        yield _learnt(best, board.results)
        yield from _on_demonstrators(board)
        if 0 < best["demonstrations"] < FEW_DEMONSTRATIONS:
            yield (
                f"The starts come from only {best['demonstrations']} demonstration(s), "
                "so the intervals are too narrow."
            )
    for label in apart:
        how = "from the console's memory"
        if looked_ahead(own[label]):
            how = f"with {count(own[label].get('simulated_frames'))} simulated frames"
        opening = "Apart from that, " * bool(plain)
        yield f"{opening}{label} scores {number(own[label]['mean'])} {how}."
    if apart and not plain:
        yield from _on_demonstrators(board)


def _on_demonstrators(board: Board) -> Iterator[str]:
    where = "under the same cap" if board.capped else "over whole recordings"
    where = "from the same states" if "takeover" in board.first else where
    for row in board.demonstrators:
        yield f"The {row['label']} scores {number(row['mean'])} {where}."


def _learnt(best: Result, results: Mapping[str, Result]) -> str:
    """Against the strongest player that never looks at the screen."""
    blind = [label for label, result in results.items() if result["player"] in REFERENCES]
    strongest = max(blind, key=lambda label: results[label]["mean"], default=None)
    if strongest is None or not (text := _versus(best, strongest, results)):
        return "No blind player was scored, so it is unknown whether it has learnt anything."
    if not text.startswith("beats"):
        return f"It {text}, which never looks at the screen, so nothing shows that it has learnt."
    if any(results[label]["player"] == "tape" for label in blind):
        return f"It {text}, the best of the references, which never look at the screen."
    return f"It {text}; tape, which is often harder to beat, was not scored."


def _versus(best: Result, rival: str, results: Mapping[str, Result]) -> str | None:
    if (difference := paired([best], [results[rival]])) is None:
        return None
    low, high = difference["ci95"]
    verb = "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"
    if difference["starts"] == 1:  # whose interval has no width
        return f"cannot be told from {rival} by one game"
    figures = f"{signed(difference['mean'])} on the same starts, {signed(low)} to {signed(high)}"
    return f"{verb} {rival} ({figures})"


def _on_dataset(data: Dataset) -> str:
    episodes = data.episodes
    return (
        f"{len(episodes):,} recordings of {data.game}, "
        f"{episodes['frames'].sum() / 3600:,.1f} minutes in all, of which "
        f"{episodes['replayable'].sum():,} replay exactly and so can give human starts."
    )
