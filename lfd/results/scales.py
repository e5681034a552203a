"""The scores that count as 0 and as 1 in a game, and which games may be set against them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.scores import Datasets, takeover_curve
from lfd.results.statistics import START, estimate
from lfd.store.dataset import Dataset

SCALES = {
    "normalized": "0 is the random player on the same starts, and 1 the demonstrators' mean.",
    "published": "0 and 1 are the published random and human scores, which were measured from "
    "no-op starts without sticky actions.",
}
_PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#")
PUBLISHED = {game: (random, human) for game, random, human in _PUBLISHED.to_numpy().tolist()}


def unranked(games: pd.DataFrame) -> pd.Series:
    """For each game in one Atari game's table: whether cut games may flatter its row's score.

    Where points can only be won, a cut game's score is a lower bound. Where they can be lost,
    stalling pays, so cut games compare only if the same cap has ended all of them.
    """
    stalled = games["frames"] >= games["result"].iloc[0]["protocol"]["stuck_frames"]
    cut = games["truncated"] & (stalled | (not games["truncated"].all())) & _can_lose(games)
    return cut.groupby(games["row"]).transform("any")


def _can_lose(games: pd.DataFrame) -> bool:
    return min(games["score"].min(), *PUBLISHED.get(games["game"].iloc[0], [0])) < 0


class Anchors:
    """The ends of one game's scales, which all rows share, and notes on that game."""

    def __init__(self, games: pd.DataFrame, datasets: Datasets) -> None:
        self.game, result = games["game"].iloc[0], games["result"].iloc[0]
        self.notes, self.takeover = list(_on_games(games)), takeover_curve(games)
        random = games[(games["label"] == "random") & ~games["unranked"]]
        self.random = estimate(random).value if len(random) else None
        self.published = self.normalized = self.dataset = self.demonstrators = cast(Any, None)
        if result["protocol"]["takeover"]:
            self.demonstrators = estimate(games.assign(score=games["human_further_score"])).value
            self.notes.append("the demonstrators' score is what they made from the same states")
        else:
            self._find_demonstrators(games, datasets)
            if any(switches_of(result).values()):
                self.notes.append("no published scale, as it is of the game's default mode")
            else:
                self.published = PUBLISHED.get(self.game)
        if self.demonstrators is None:
            why = "the demonstrators' raw score over such games is unknown; --dataset can give it"
        elif self.random is None:
            why = "the random player has no finished games here; evaluate with --player all"
        elif self.demonstrators <= self.random:
            why = "the demonstrators score no higher than the random player"
        else:
            self.normalized, why = (self.random, self.demonstrators), ""
        self.notes += [f"no normalised score, as {why}"] if why else []

    def describe(self) -> dict[str, Any]:
        random, human = PUBLISHED.get(self.game, (None, None))
        ends = {name: getattr(self, name) for name in ("random", "demonstrators", "dataset")}
        curve = [{k: x for k, x in point.items() if "human" in k} for point in self.takeover]
        return ends | {"published_random": random, "published_human": human, "takeover": curve}

    def _find_demonstrators(self, games: pd.DataFrame, datasets: Datasets) -> None:
        """Their mean score: in --dataset, or else in the best dataset that a run learnt from."""
        named, result = datasets.named_for(self.game), games["result"].iloc[0]
        candidates = [named] if named else {datasets.of(source.run) for source in games["source"]}
        handovers = games.drop_duplicates(START)["human_frames"].tolist()
        found = {}
        for data in filter(None, candidates):
            played = recorded_games(data, result["protocol"], handovers)
            mixed = len({*played["truncated"], *games["truncated"][~games["unranked"]]}) > 1
            same_game = switches_of(data.manifest) == switches_of(result)
            if len(played) and same_game and not (mixed and _can_lose(games)):
                found[data] = played
        if not found:
            return
        data, played = max(found.items(), key=lambda item: item[1]["score"].mean())
        self.demonstrators = float(played["score"].mean())
        self.dataset = datasets.names[data.fingerprint]
        if len(found) > 1:
            self.notes.append(f"the demonstrators are the best ones, of {self.dataset}")
        if played["truncated"].any():
            self.notes.append("the demonstrators' games are capped by the same limits")
        if partial := data.episodes["human"].sum() - len(played):
            self.notes.append(
                f"the demonstrators' score leaves out {partial} partial or unverified recording(s)"
            )


def _on_games(games: pd.DataFrame) -> Iterator[str]:
    starts = games.groupby("row")["demonstration"].agg(frozenset)
    if starts.nunique() > 1:
        yield "the runs held out different demonstrations, so their starts differ"
    if any(len(each) == 1 and -1 not in each for each in starts):
        yield "the starts come from one demonstration, so the intervals hold for it alone"
    if games["unranked"].any():
        yield "stalling pays here, so a row whose games were cut short has only its raw score"
    elif games["truncated"].any():
        yield "a row whose games were cut short has no published score"


def recorded_games(
    dataset: Dataset, rules: Mapping[str, Any], handovers: Sequence[int] = (0,)
) -> pd.DataFrame:
    """The `score` of each demonstrator's game from the `handovers` on, and whether the rules
    `truncated` it. A recording that stops before both the game's end and the limit has none."""
    episodes, limit = dataset.episodes, max(handovers) + rules["max_frames"]
    partial = episodes[["continued", "clipped_rewards", "episodic_life"]].any(axis=1)
    unknown = episodes["unchecked"] | episodes["unknown_rewards"]
    lasts = episodes["terminated"] | (episodes["frames"] >= limit)
    episodes = episodes[episodes["human"] & ~partial & ~unknown & lasts]
    games = episodes[["score"]].astype(float).assign(truncated=False)
    capped = episodes["frames"].max() >= rules["max_frames"]
    if capped or any(handovers) or rules["stuck_frames"] < Protocol.stuck_frames:
        for episode in games.index:
            steps = dataset.steps(episode)
            ends, rewards = steps["frames"].to_numpy(int).cumsum(), steps["reward"].to_numpy(float)
            if shares := rules["prefix_fraction"]:
                handovers = (np.linspace(shares[0], shares[1], 25) * ends[-1]).tolist()
            scores, cut = zip(*(_limited(ends - x, rewards, rules) for x in handovers), strict=True)
            games.loc[episode] = np.mean(scores), any(cut) or not episodes["terminated"][episode]
    return games


def _limited(ends: np.ndarray, rewards: np.ndarray, rules: Mapping[str, Any]) -> tuple[float, bool]:
    """The score that the rules count, and whether they cut the game. Steps end at `ends`, in
    frames after the handover."""
    last_reward = np.maximum.accumulate(np.where(rewards != 0, ends, 0).clip(0))
    waits = ends - np.append(0, last_reward[:-1])
    over = np.maximum.accumulate((waits > rules["stuck_frames"]) | (ends > rules["max_frames"]))
    return rewards[~over & ((ends > 0) | rules["include_prefix"])].sum(), bool(over[-1])
