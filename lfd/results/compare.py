"""Put the scores of several runs side by side: rows, their differences, and notes."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pandas as pd

import lfd
from lfd.common.errors import LfdError, log, unknown
from lfd.common.settings import check_names, check_types, field_names
from lfd.common.text import some
from lfd.play.protocol import Protocol
from lfd.results.layout import FORMATS
from lfd.results.protocols import not_evaluated, on_noop_starts, one_protocol
from lfd.results.scales import SCALES, Anchors, unranked
from lfd.results.scores import (
    REFERENCES,
    Choice,
    Datasets,
    Given,
    Opener,
    Result,
    Source,
    play_of,
    player_label,
    split_player,
    takeover_curve,
)
from lfd.results.statistics import START, estimate, interquartile_mean, mean_over_games, paired
from lfd.results.table import (
    games_table,
    origin_of,
    row_name,
    row_settings,
    rules_of,
    settings_of,
    with_default_rows,
    without_copies,
)
from lfd.store.dataset import Dataset
from lfd.training.config import BUDGETS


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
        against: A baseline: RUN, RUN:PLAYER, or the name of a row. Adds each row's difference from
            it, paired by start, and the probability of improvement.
        player: Show only this one of the agents' players; by default, all that were evaluated.
        dataset: Take the evaluations whose starts come from this dataset, and let its
            demonstrators be 1 on the normalised scale.
        format: The format of the text. `csv` has a line for each figure; `latex` needs booktabs.
    """
    check_names(settings, Protocol)
    settings, opener = check_types(Protocol, settings), Opener()
    if not (choices := [choice for each in runs for choice in opener.open(each)]):
        raise LfdError("no run is given; name some, or the folder of a sweep")
    if player not in (None, "all"):
        if all(choice.player for choice in choices):
            log.warning("--player has no effect, as each run names its own")
        choices = [c if c.player else Choice(c.source, player, optional=True) for c in choices]
    baselines = open_baseline(against, opener)
    named, sources = [] if dataset is None else [Dataset(dataset)], opener.sources.values()
    if named and (game := named[0].game) not in {source.game for source in sources}:
        raise LfdError(f"{dataset}: holds {game}, which no run here plays; leave out --dataset")
    datasets = Datasets(sources, named)
    chosen = one_protocol([*choices, *baselines], settings, datasets)
    if baselines and not any(r in chosen.get(c.source, ()) for c in baselines for r in c.results):
        source, results = next(iter(chosen.items()))
        raise not_evaluated(baselines[0], settings, (Choice(source), results[0]), datasets)
    _add_random(chosen, datasets)

    table = games_table(chosen, datasets)
    table["rival"] = table["result"].map(id).isin({id(r) for c in choices for r in c.results})
    result = tabulate(table := shown_games(table, baselines, player), datasets)
    if baselines and not result["differences"]:
        _refuse_unpaired(table[table["baseline"]], _rivals(table), datasets)
    return result | {"text": FORMATS[format](result)}


def compare_policies(policies: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """Score policies on the same starts, and `compare` them against the first.

    It returns what `compare` does, with each policy's evaluation under `results`.

    Args:
        policies: By name, anything that `evaluate` takes.
        settings: Those of `evaluate` that all the policies can share.
    """
    if own := sorted(settings.keys() & {"name", "out", "player", "video"}):
        raise LfdError(f"compare_policies takes no {own[0]}=; give it to evaluate, for one policy")
    if len(policies) < 2:
        raise LfdError("compare_policies needs two policies or more; score one with evaluate")
    results = {name: lfd.evaluate(x, name=name, **settings) for name, x in policies.items()}
    rows = [*results.values()]
    return compare(rows, against=rows[0], dataset=settings.get("dataset")) | {"results": results}


def _add_random(chosen: dict[Source, list[Result]], datasets: Datasets) -> None:
    """Play the random player on each set of starts on which it has no score yet."""
    for source in sorted(chosen, key=lambda source: source.run is None):
        run, model, rules = source.run, chosen[source][0], chosen[source][0]["protocol"]
        same_game = [r for other in chosen if other.game == source.game for r in chosen[other]]
        if any(r["player"] == "random" and r["protocol"] == rules for r in same_game):
            continue
        settings = {name: rules[name] for name in field_names(Protocol)}
        settings |= {"game": source.game, "dataset": datasets.path(rules.get("dataset"))}
        # The random player never calls the policy, so any function can stand in for it.
        policy = (
            run.path if run and not (run.config["own_agent"] or run.code) else lambda observation: 0
        )
        with suppress(LfdError):  # the note on the scale says what is missing
            result = lfd.evaluate(policy, player="random", **settings)
            if result["protocol"] == rules and origin_of(result) == origin_of(model):
                chosen[source].append(result)


def open_baseline(against: Given | None, opener: Opener) -> list[Choice]:
    """A path or a result, or else NAME[:PLAYER] of a row or a sweep's cell, in all games."""
    if not isinstance(against, str | Path) or split_player(against)[0].exists():
        return [] if against is None else opener.open(against)
    sources, rows = [x for x in opener.sources.values() if x.results], defaultdict(list)
    for source, settings, _ in row_settings(sources, Datasets(sources)):
        rows[row_name(source, settings)].append(source)
        if "=" in (cell := Path(source.name).parent.name):
            rows[cell].append(source)
    name, _, player = (text, "", "") if (text := str(against)) in rows else text.rpartition(":")
    if name not in rows:
        raise LfdError(f"--against: {unknown('run or row', text, sorted(rows))}")
    return [Choice(source, player or None) for source in rows[name]]


def shown_games(table: pd.DataFrame, baselines: list[Choice], player: str | None) -> pd.DataFrame:
    """The games of the rivals, the references and the baseline, which it marks.

    A baseline's player is the only one with a score, the one named, or the run's first.
    """
    marked, present = [], set(map(id, table["result"]))
    for choice in baselines:
        results = {player_label(r): r for r in choice.results if id(r) in present}
        labels = [x for x in results if len(results) == 1 or x == (choice.player or player)]
        labels = labels or [x for x in choice.source.players[:1] if x in results]
        if results and not labels:
            name = choice.source.name
            options = " or ".join(f"--against {shlex.quote(f'{name}:{x}')}" for x in results)
            raise LfdError(f"{name}: has several players; choose with {options}")
        marked += [id(results[label]) for label in labels]
    table = table.assign(baseline=table["result"].map(id).isin(marked))
    table = with_default_rows(table.query("rival or baseline or reference"))
    if (games := table[table["baseline"]]).empty:
        return table
    counts = games.groupby("row")["evaluation"].nunique()
    if counts.max() < games["evaluation"].nunique():
        raise LfdError(
            f"--against holds several kinds of run ({some(games['name'].unique().tolist())}); "
            f"name one, such as --against {shlex.quote(games['run'].iloc[0])}"
        )
    return table.assign(baseline=table["baseline"] & (table["row"] == counts.idxmax()))


def _rivals(table: pd.DataFrame) -> pd.DataFrame:
    """The games to set against the baseline: not its own, nor a copy of them."""
    is_baseline = table["evaluation"].isin(table["evaluation"][table["baseline"]])
    return without_copies(table[table["rival"] & ~is_baseline])


def _refuse_unpaired(baseline: pd.DataFrame, rivals: pd.DataFrame, datasets: Datasets) -> None:
    """Raise if no rival shares a start with the baseline."""
    name, shared = baseline["run"].iloc[0], rivals[rivals["game"].isin(baseline["game"])]
    if rivals.empty:
        raise LfdError(f"{name}: is all there is to compare; name another run too")
    if shared.empty:
        game = rivals["game"].iloc[0]
        raise LfdError(f"{name}: plays none of the others' games; give --against a run of {game}")
    if shared.merge(baseline, on=["game", *START]).empty:
        pair = shared.iloc[0], baseline[baseline["game"] == shared["game"].iloc[0]].iloc[0]
        choices = [Choice(each["source"], each["label"]) for each in pair]
        advice = on_noop_starts(choices, pair[0]["result"]["protocol"], datasets)
        raise LfdError(f"{pair[0]['run']} and {pair[1]['run']}: share no start; {advice}")


def tabulate(table: pd.DataFrame, datasets: Datasets) -> Result:
    """The JSON of `compare`, from the games of one protocol. It adds the column `unranked`."""
    table["unranked"] = pd.concat(unranked(games) for _, games in table.groupby("game"))
    distinct, baseline, first = (
        without_copies(table),
        without_copies(table[table["baseline"]]),
        table["result"].iloc[0],
    )
    anchors = {game: Anchors(games, datasets) for game, games in distinct.groupby("game")}
    rows = [_row(games, anchors) for _, games in distinct.groupby("row", sort=False)]
    order = {player: index for index, player in enumerate(REFERENCES)}
    rows.sort(key=lambda row: (row["lookahead"], row["from_ram"], order.get(row["player"], -1)))
    sources = table["source"][table["rival"] | table["baseline"]].unique()
    differences = []
    for (_, game), games in _rivals(table).groupby(["row", "game"], sort=False):
        theirs = baseline[baseline["game"] == game]
        if len(theirs) and not (games["unranked"].any() or theirs["unranked"].any()):
            found = paired(games, theirs)
            differences += [_identity(games) | {"game": game} | found] if found else []
    return {
        "protocol": rules_of(first) | {"episodes": first["protocol"]["episodes"]},
        "games": {game: ends.describe() for game, ends in anchors.items()},
        "rows": rows,
        "against": _identity(baseline) if len(baseline) else None,
        "differences": differences,
        "notes": [*_notes(distinct, anchors), *differing(sources, datasets)],
    }


def _identity(games: pd.DataFrame) -> Result:
    """What names a row, and the most frames that any of its runs used; None if one is unknown."""
    first, results = games.iloc[0], games.drop_duplicates("evaluation")["result"]
    play, reference = play_of(first["result"]), bool(first["reference"])
    online = [0 if reference else source.online_frames for source in games["source"].unique()]
    simulated = [result.get("simulated_frames") if play["lookahead"] else 0 for result in results]
    return play | {
        "player": first["label"].partition(",")[0],
        "agent": None if reference else first["source"].agent,
        "settings": first["settings"],
        "label": [first["name"], first["label"]],
        "observation": "/".join(sorted({play_of(result)["observation"] for result in results})),
        "runs": games["run"].unique().tolist(),
        "reference": reference,
        "online_frames": None if None in online else max(online),
        "simulated_frames": None if None in simulated else max(simulated),
    }


def _row(table: pd.DataFrame, anchors: Mapping[str, Anchors]) -> Result:
    row: Result = _identity(table) | {"games": dict.fromkeys(anchors), **dict.fromkeys(SCALES)}
    scaled = defaultdict[str, list](list)
    for game, games in table.groupby("game"):
        found, cut_short = estimate(games), int(games["truncated"].sum())
        scores = row["games"][game] = {
            "runs": games["run"].unique().tolist(),
            "seeds": len(found.seeds),
            "seed_means": found.seeds.tolist(),
            "demonstrations": len(set(games["demonstration"]) - {-1}),
            "resampled": "runs" if len(found.seeds) > 1 else "episodes",
            "mean": found.value,
            "ci95": found.ci95,
            "cut_short": cut_short,
            "ranked": not games["unranked"].any(),
            "takeover": takeover_curve(games),
        }
        for scale, refused in (("normalized", not scores["ranked"]), ("published", cut_short)):
            ends = None if refused else getattr(anchors[game], scale)
            scores[scale] = ends and found.scaled(*ends).value
            scaled[scale] += [found.scaled(*ends)] if ends else []
    for scale, estimates in scaled.items():
        if len(estimates) == len(anchors):  # means over different games do not compare
            both = {"mean": mean_over_games(estimates), "iqm": interquartile_mean(estimates)}
            row[scale] = {name: {"value": x.value, "ci95": x.ci95} for name, x in both.items()}
    return row


def _notes(table: pd.DataFrame, anchors: Mapping[str, Anchors]) -> Iterator[str]:
    """What a reader must know to read the figures."""
    own = table[~table["reference"]]
    online = {source.online_frames for source in own["source"].unique()}
    seeds = own.groupby(["row", "game"])["seed"].nunique()
    if len({frames > 0 for frames in online - {None}}) > 1:
        yield "Some runs used the emulator; only those with no online frames are purely offline."
    if (seeds == 1).any():
        yield "Where a game has one seed, its interval does not show how another would differ."
    if seeds.unstack().isna().any(axis=None):
        yield "A row that lacks a game has no aggregate."
    if None in online:
        yield "Where the online frames are unknown, the policy may not be offline."
    by_text = defaultdict(list)
    for game, ends in anchors.items():
        for text in ends.notes:
            by_text[text].append(game)
    yield from (f"{', '.join(games)}: {text}." for text, games in by_text.items())


def differing(sources: Iterable[Source], datasets: Datasets) -> Iterator[str]:
    """The budgets and settings in which the runs of some game differ, and who has which."""
    runs = []
    for source, run in ((source, source.run) for source in sources if source.run):
        settings = settings_of(run, datasets, asked=False)
        spent = settings | settings_of(run, datasets)
        settings |= {"frame_skip": run.stats.frame_skip, "pooling": run.stats.pooling}
        words = {name: str(x) for name, x in settings.items() if name not in BUDGETS}
        budget = " and ".join(f"{spent[unit]:,.10g} {unit}" for unit in BUDGETS if spent.get(unit))
        runs.append(words | {"budget": budget, "game": source.game, "agent": source.agent})
    table, told = pd.DataFrame(runs), {}
    for name in table.columns.drop(["game", "agent"], errors="ignore"):
        if len(some_game := table[table.groupby("game")[name].transform("nunique") > 1]):
            holders = some_game.groupby(name, sort=False)["agent"].unique()
            told[name] = " or ".join(f"{x} ({', '.join(who)})" for x, who in holders.items())
    if budgets := told.pop("budget", ""):
        yield f"Budgets differ: {budgets}."
    if told:
        yield f"Settings differ: {'; '.join(f'{name} {text}' for name, text in told.items())}."
