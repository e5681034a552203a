"""Saved evaluations as tables and plots. Only those of one protocol are set side by side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lfd.common.files import json_checksum
from lfd.common.text import number
from lfd.episode import switches_of
from lfd.play.protocol import in_words
from lfd.results.demonstrators import cut_short, has_game_scores, is_capped, recorded_scores
from lfd.results.reporting import plots
from lfd.results.reporting.parts import HALF, Part, Plot, Table
from lfd.results.reporting.players import observation_of
from lfd.results.reporting.studied import Studied
from lfd.results.scored import Scored, dataset_names
from lfd.results.scores import REFERENCES, looked_ahead, player_label, saw_ram
from lfd.results.statistics import mean_interval

Result = dict[str, Any]


@dataclass(frozen=True)
class Board:
    """The scores of one game under one protocol."""

    results: dict[str, Result]
    """By label: the agents' players, then the references."""
    demonstrators: list[dict[str, Any]]
    """A `_recorded` row for each dataset."""
    capped: bool

    @property
    def first(self) -> Result:
        return next(iter(self.results.values()))

    @property
    def heading(self) -> str:
        version = "".join(f", {name} {value}" for name, value in switches_of(self.first).items())
        return f"{self.first['game']}{version}: {in_words(self.first['protocol'])}"


def boards(scored: Mapping[str, Scored], runs: Sequence[Studied], name_runs: bool) -> list[Board]:
    groups: dict[tuple[str, str], list[tuple[str, Result]]] = defaultdict(list)
    for name, each in scored.items():
        for result in each.results:
            result = result | {"online_frames": each.online_frames, "game": each.game}
            groups[each.game, json_checksum([result["protocol"], switches_of(result)])].append(
                (name, result)
            )
    return [
        _board(_labelled(group, name_runs), [run for run in runs if run.name in dict(group)])
        for group in groups.values()
    ]


def score_parts(board: Board) -> Iterator[Part]:
    first, rules = board.first, f"{board.heading}."
    if first["demonstrations"]:
        rules += f" Openings from {first['demonstrations']} demonstration(s)."
    ahead = {label: result for label, result in board.results.items() if looked_ahead(result)}
    plain = {label: result for label, result in board.results.items() if label not in ahead}
    from_ram = {label: plain.pop(label) for label in [*plain] if saw_ram(plain[label])}
    rows = pd.DataFrame([*(_row(*each) for each in plain.items()), *board.demonstrators])
    if plain and "takeover" in first:
        yield from (_table("Takeover scores", rules, rows), _takeover(plain, rules))
    elif plain:
        about = rules + _on_recordings(board)
        title = f"Scores from {first['protocol']['starts']} starts"
        caption = "Means, with 95% bootstrap intervals, as in the table."
        size = (HALF, max(2.0, 0.8 + 0.3 * len(rows)))
        yield _table(title, about, rows)
        yield Plot(title, caption, rows.assign(protocol=about), plots.scores, size)
    if from_ram:
        rows = pd.DataFrame([_row(*each) for each in from_ram.items()])
        about = f"{rules} These players read the console's memory, and see no pictures."
        yield _table("Scores from RAM", about, rows)
    if ahead:
        players = [
            _row(label, result) | {"simulated_frames": result.get("simulated_frames")}
            for label, result in ahead.items()
        ]
        rows = pd.DataFrame([*players, *board.demonstrators])
        about = f"{rules} These players hold the emulator, so their scores are no policy's."
        yield _table("Scores with look-ahead", about + _on_recordings(board), rows)


def _on_recordings(board: Board) -> str:
    if not board.demonstrators or "takeover" in board.first:
        return ""
    if board.capped:
        return " The demonstrator's recordings are capped by the same limits."
    return " The demonstrator's scores are of whole recordings, not under this protocol."


def _labelled(group: list[tuple[str, Result]], name_runs: bool) -> dict[str, Result]:
    """A reference that played alike for two runs shows once."""
    results = {
        f"{name}: " * name_runs + player_label(result) + " (RAM)" * saw_ram(result): result
        for name, result in group
        if result["player"] not in REFERENCES
    }
    for player in sorted(REFERENCES, reverse=True):  # tape, the one to beat, comes first
        distinct = {
            json_checksum(result["episodes"]): (name, result | {"online_frames": 0})
            for name, result in group
            if result["player"] == player
        }
        for name, result in distinct.values():
            results[player if len(distinct) == 1 else f"{player} ({name})"] = result
    return results


def _board(results: dict[str, Result], runs: Sequence[Studied]) -> Board:
    """Adds each dataset that was learnt from. Clipped returns and single lives are no scores."""
    first = next(iter(results.values()))
    if "takeover" in first:
        return Board(results, [_from_the_same_states(first["episodes"])], capped=False)
    facts = {studied.run.config["dataset"]["fingerprint"]: studied for studied in runs}
    names = dataset_names({key: each.run.config["dataset"]["path"] for key, each in facts.items()})
    rows, capped = [], False
    for fingerprint, studied in facts.items():
        label = "demonstrator" if len(facts) == 1 else f"demonstrator ({names[fingerprint]})"
        if not has_game_scores(about := studied.run.config["dataset"]):
            continue
        if studied.dataset:
            rows.append(_recorded(label, recorded_scores(studied.dataset, first)))
            capped |= is_capped(studied.dataset, first)
        elif not any(map(cut_short, results.values())):
            rows.append({"label": label, "mean": about["mean_score"]})
    return Board(results, rows, capped)


def _row(label: str, result: dict[str, Any]) -> dict[str, Any]:
    (low, high), episodes = result["ci95"], result["episodes"]
    return {
        "label": label,
        "mean": result["mean"],
        "low": low,
        "high": high,
        "episodes": len(episodes),
        "cut_short": sum(bool(episode.get("truncated")) for episode in episodes),
        "online_frames": result["online_frames"],
        "observation": observation_of(result),
    }


def _recorded(label: str, scores: list[float], groups: list[int] | None = None) -> dict[str, Any]:
    low, high = mean_interval(scores, groups)
    return {
        "label": label,
        "mean": np.mean(scores),
        "low": low,
        "high": high,
        "episodes": len(scores),
    }


def _from_the_same_states(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    made = {(e["demonstration"], e["human_fraction"]): e["human_further_score"] for e in episodes}
    return _recorded("demonstrator", list(made.values()), [episode for episode, _ in made])


def _table(title: str, rules: str, rows: pd.DataFrame) -> Table:
    def counts(column: str) -> pd.Series:
        absent = np.where(rows["cut_short"].isna(), "–", "unknown")  # the demonstrator has none
        return rows[column].astype(float).map("{:,.0f}".format).where(rows[column].notna(), absent)

    seen = rows["observation"].fillna("")  # RAM is in the label already
    interval = rows["low"].map(number) + " to " + rows["high"].map(number)
    cells = {
        "player": rows["label"]
        + (" (" + seen + ")").where(seen.isin(("sprites", "grey", "color")), ""),
        "score": rows["mean"].map(number),
        "95% interval": interval.where(rows["low"].notna(), "–"),
        "episodes": counts("episodes"),
        "cut short": counts("cut_short"),
        "online frames": counts("online_frames"),
    }
    if "simulated_frames" in rows:
        cells["simulated frames"] = counts("simulated_frames")
    return Table(title, rules, pd.DataFrame(cells))


def _takeover(results: dict[str, dict[str, Any]], rules: str) -> Plot:
    curve = next(iter(results.values()))["takeover"]
    rows: list[tuple[Any, ...]] = [
        ("demonstrator", p["human_fraction"], p["human_further_score"], np.nan, np.nan)
        for p in curve
    ]
    for label, result in results.items():
        rows += [(label, p["human_fraction"], p["mean"], *p["ci95"]) for p in result["takeover"]]
    numbers = pd.DataFrame(rows, columns=["label", "human_fraction", "mean", "low", "high"])
    caption = (
        "Each player takes over a held-out demonstration part of the way through, beside what "
        "the demonstrator made from the same state. Bands are 95% intervals."
    )
    return Plot(
        "Takeover curve", caption, numbers.assign(protocol=rules), plots.takeover, (HALF, 3.6)
    )
