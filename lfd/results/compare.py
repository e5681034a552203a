"""Put the scores of several runs side by side."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pandas as pd

import lfd
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_names, check_types, field_names
from lfd.common.text import some
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.layout import FORMATS
from lfd.results.protocols import not_evaluated, on_noop_starts, one_protocol
from lfd.results.scores import Result, player_label
from lfd.results.sources import Choice, Datasets, Given, Opener, Source
from lfd.results.table import START, games_table, rivals
from lfd.results.tabulate import tabulate
from lfd.store.dataset import Dataset


def compare(
    runs: Sequence[Given],
    *,
    against: Given | None = None,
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
        format: The format of the text. `csv` has a line for each figure; `latex` needs booktabs.
    """
    check_names(settings, Protocol)
    settings, opener = check_types(Protocol, settings), Opener()
    given = [runs] if isinstance(runs, str | Path | Mapping) else runs
    choices = _with_player([choice for each in given for choice in opener.open(each)], player)
    baselines = [] if against is None else opener.open(against)
    named, sources = [] if dataset is None else [Dataset(dataset)], opener.sources.values()
    if named and (game := named[0].game) not in {source.game for source in sources}:
        raise LfdError(
            f"{dataset}: holds {game}, which none of the runs plays; leave out --dataset"
        )
    datasets = Datasets(sources, named)
    protocols = one_protocol([*choices, *baselines], settings, datasets)
    chosen = {
        c.source: [r for r in c.source.results if r["protocol"] == x] for c, x in protocols.items()
    }
    if baselines and not protocols.keys() & baselines:
        first = next(iter(protocols))
        raise not_evaluated(baselines[0], settings, (first, chosen[first.source][0]), datasets)
    _add_random(chosen, datasets)

    table = with_baseline(games_table(chosen, datasets), baselines, player)
    table["rival"] = table["result"].map(id).isin({id(r) for c in choices for r in c.results})
    result = tabulate(table[table["rival"] | table["baseline"] | table["reference"]], datasets)
    if baselines and not result["differences"]:
        _refuse_unpaired(table, datasets)
    return result | {"text": FORMATS[format](result)}


def _with_player(choices: list[Choice], player: str | None) -> list[Choice]:
    """--player holds for the runs that name none of their own. Those that lack it are left out."""
    if not choices:
        raise LfdError("no run is given; name some, or the folder of a sweep")
    if player in (None, "all"):
        return choices
    if all(choice.player for choice in choices):
        log.warning("--player has no effect, as each run names its own")
    return [c if c.player else Choice(c.source, player, optional=True) for c in choices]


def _add_random(chosen: dict[Source, list[Result]], datasets: Datasets) -> None:
    """Play the random player on each set of starts on which it has no score yet."""
    for source in sorted(chosen, key=lambda source: source.run is None):
        model, run = chosen[source][0], source.run
        same_game = [r for other in chosen if other.game == source.game for r in chosen[other]]
        if any(r["player"] == "random" and r["protocol"] == model["protocol"] for r in same_game):
            continue
        settings = {name: model["protocol"][name] for name in field_names(Protocol)}
        settings["dataset"] = datasets.path(model["protocol"].get("dataset"))
        # The random player never calls the policy, so any function can stand in for it.
        policy = run.path if run and not run.config["own_agent"] else lambda observation: 0
        with suppress(LfdError):  # the note on the scale says what is missing
            result = lfd.evaluate(policy, game=source.game, player="random", **settings)
            if result["protocol"] == model["protocol"] and switches_of(result) == switches_of(
                model
            ):
                chosen[source].append(result)


def with_baseline(
    table: pd.DataFrame, baselines: Sequence[Choice], player: str | None = None
) -> pd.DataFrame:
    """Mark each choice's player: the only one with a score, the one named, or the run's first."""
    marked, present = [], set(map(id, table["result"]))
    for choice in baselines:
        results = {player_label(r): r for r in choice.results if id(r) in present}
        labels = (
            [*results] if len(results) < 2 else [x for x in (choice.player, player) if x in results]
        )
        if results and not (
            labels := labels or [x for x in choice.source.players()[:1] if x in results]
        ):
            options = (f"--against {shlex.quote(f'{choice.source.name}:{x}')}" for x in results)
            raise LfdError(
                f"{choice.source.name}: has several players; choose with {' or '.join(options)}"
            )
        marked += [id(results[label]) for label in labels[:1]]
    table = table.assign(baseline=table["result"].map(id).isin(marked))
    if len(rows := table[table["baseline"]].drop_duplicates("row")) > 1:
        raise LfdError(
            f"--against holds several kinds of run ({some(rows['name'].tolist())}); "
            f"name one, such as --against {shlex.quote(rows['source'].iloc[0].name)}"
        )
    return table


def _refuse_unpaired(table: pd.DataFrame, datasets: Datasets) -> None:
    """Raise if no row shares a start with the baseline."""
    baseline, others = table[table["baseline"]], rivals(table)
    name, game = baseline["source"].iloc[0].name, baseline["game"].iloc[0]
    if others.empty:
        raise LfdError(f"{name}: is all there is to compare; name another run too")
    if (shared := others[others["game"].isin(baseline["game"])]).empty:
        advice = f"give --against a run of {others['game'].iloc[0]}"
        raise LfdError(f"{name}: plays {game}, and the others do not; {advice}")
    if shared.merge(baseline, on=["game", *START]).empty:
        pair = shared.iloc[0], baseline[baseline["game"] == shared["game"].iloc[0]].iloc[0]
        choices = [Choice(each["source"], each["label"]) for each in pair]
        raise LfdError(
            f"{' and '.join(c.source.name for c in choices)}: held out different demonstrations, so "
            f"they share no start; {on_noop_starts(choices, pair[0]['result']['protocol'], datasets)}"
        )
