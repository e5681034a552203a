"""Sum up a table of games under one protocol: its rows, their differences, and notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lfd.results.scales import SCALES, Anchors, unranked
from lfd.results.scores import REFERENCES, play_of
from lfd.results.sources import Datasets
from lfd.results.statistics import interquartile_mean, mean_over_games
from lfd.results.table import estimate, once, paired, rivals, rules_of, settings_of
from lfd.training.config import BUDGETS


def tabulate(table: pd.DataFrame, datasets: Datasets) -> dict[str, Any]:
    """The JSON of `compare`."""
    table = table.assign(unranked=pd.concat(unranked(x) for _, x in table.groupby("game")))
    distinct, baseline = once(table), once(table[table["baseline"]])
    anchors = {game: Anchors.of(games, datasets) for game, games in distinct.groupby("game")}
    rows = [_row(games, anchors) for _, games in distinct.groupby("row", sort=False)]
    order = {player: index for index, player in enumerate(REFERENCES)}
    rows.sort(key=lambda row: (row["lookahead"], row["from_ram"], order.get(row["player"], -1)))
    notes, differences = [*_notes(distinct, anchors), *_differing(distinct, datasets)], []
    for (_, game), games in (
        rivals(table).groupby(["row", "game"], sort=False) if len(baseline) else ()
    ):
        theirs, name = baseline[baseline["game"] == game], games["name"].iloc[0]
        if games["unranked"].any() or theirs["unranked"].any():
            continue
        if found := len(theirs) and paired(games, theirs):
            differences.append(_identity(games) | {"game": game} | found)
        if (starts := found["starts"] if found else 0) < games["start"].nunique():
            notes.append(
                f"{game}: {name} shares {starts or 'none'} of its starts with the baseline."
            )
    first = table["result"].iloc[0]
    return {
        "protocol": rules_of(first) | {"episodes": first["protocol"]["episodes"]},
        "games": {game: ends.describe() for game, ends in anchors.items()},
        "rows": rows,
        "against": _identity(baseline) | {"runs": _runs(baseline)} if len(baseline) else None,
        "differences": differences,
        "notes": list(dict.fromkeys(notes)),
    }


def _identity(games: pd.DataFrame) -> dict[str, Any]:
    """What names a row, and the most frames that any of its runs used; None if one is unknown."""
    first, results = games.iloc[0], games.drop_duplicates("evaluation")["result"]
    play, reference = play_of(first["result"]), bool(first["reference"])
    online = [0 if reference else source.online_frames for source in games["source"].unique()]
    simulated = [result.get("simulated_frames") if play["lookahead"] else 0 for result in results]
    return play | {
        "agent": None if reference else first["source"].agent,
        "settings": first["settings"],
        "label": [first["name"], first["label"]],
        "observation": "/".join(sorted({play_of(result)["observation"] for result in results})),
        "reference": reference,
        "online_frames": None if None in online else max(online),
        "simulated_frames": None if None in simulated else max(simulated),
    }


def _runs(games: pd.DataFrame) -> list[str]:
    return [source.name for source in games["source"].unique()]


def _row(table: pd.DataFrame, anchors: Mapping[str, Anchors]) -> dict[str, Any]:
    row = _identity(table) | {"games": dict.fromkeys(anchors)}
    scaled: dict[str, list[Any]] = {scale: [] for scale in SCALES}
    for game, games in table.groupby("game"):
        found, cut_short = estimate(games), int(games["truncated"].sum())
        scores = row["games"][game] = {"runs": _runs(games), "seeds": len(found.seeds)}
        scores |= {"mean": found.value, "ci95": found.ci95, "cut_short": cut_short}
        scores["resampled"] = "runs" if len(found.seeds) > 1 else "episodes"
        scores["ranked"] = not games["unranked"].any()
        if games["human_fraction"].notna().any():
            scores["takeover"] = takeover_curve(games)
        for scale, refused in (("normalized", not scores["ranked"]), ("published", cut_short)):
            ends = None if refused else getattr(anchors[game], scale)
            scores[scale] = ends and found.scaled(*ends).value
            scaled[scale] += [found.scaled(*ends)] if ends else []
    for scale, estimates in scaled.items():
        row[scale] = None
        if len(estimates) == len(anchors):  # means over different games do not compare
            both = {"mean": mean_over_games(estimates), "iqm": interquartile_mean(estimates)}
            row[scale] = {name: {"value": x.value, "ci95": x.ci95} for name, x in both.items()}
    return row


def takeover_curve(games: pd.DataFrame) -> list[dict[str, Any]]:
    curve = []
    for fraction, here in games.groupby("human_fraction"):
        ours, theirs = estimate(here), estimate(here.assign(score=here["human_further_score"]))
        point = {"human_fraction": fraction, "mean": ours.value, "ci95": ours.ci95}
        curve.append(point | {"human_further_score": theirs.value})
    return curve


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
    for game, games in table.groupby("game"):
        texts, starts = [*anchors[game].notes], games.groupby("row")["demonstration"].agg(frozenset)
        if starts.nunique() > 1:
            texts.append("the runs held out different demonstrations, so their starts differ")
        if any(len(each) == 1 and -1 not in each for each in starts):
            texts.append("the starts come from one demonstration, so intervals hold for it alone")
        if games["truncated"].any() and anchors[game].published:
            texts.append("a row whose games were cut short has no published score")
        if games["unranked"].any():
            texts.append(
                "points can be lost and stalling pays, so a row whose games were cut short has "
                "no normalised score and no difference"
            )
        for text in texts:
            by_text[text].append(game)
    yield from (f"{', '.join(games)}: {text}." for text, games in by_text.items())


def _differing(table: pd.DataFrame, datasets: Datasets) -> Iterator[str]:
    """The budgets and settings in which the rows of some game differ."""
    values: dict[tuple[str, str], Any] = defaultdict(lambda: defaultdict(set))
    for each in table[~table["reference"]].drop_duplicates("source").itertuples():
        if run := each.source.run:
            settings = settings_of(run, datasets, asked=False)
            asked = settings | settings_of(run, datasets)
            settings["budget"] = " and ".join(
                f"{asked[x]:,.10g} {x}" for x in BUDGETS if asked.get(x)
            )
            settings |= {"frame_skip": run.stats.frame_skip, "pooling": run.stats.pooling}
            for name in sorted(settings.keys() - set(BUDGETS)):
                values[name, each.game][each.name, each.source.agent].add(str(settings[name]))
    holders: dict[str, Any] = defaultdict(lambda: defaultdict(set))
    for (name, _), by_row in values.items():
        for (_, agent), found in (
            by_row.items() if len({*map(frozenset, by_row.values())}) > 1 else ()
        ):
            holders[name]["/".join(sorted(found))].add(agent)
    told = {
        name: " or ".join(f"{value} ({', '.join(sorted(who))})" for value, who in by_value.items())
        for name, by_value in holders.items()
    }
    if budgets := told.pop("budget", ""):
        yield f"Budgets differ: {budgets}."
    if told:
        yield f"Settings differ: {'; '.join(f'{name} {text}' for name, text in told.items())}."
