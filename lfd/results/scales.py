"""The scores that count as 0 and as 1 in a game, and which games may be set against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.sources import Datasets
from lfd.results.table import estimate
from lfd.store.dataset import Dataset

SCALES = {
    "normalized": "0 is the random player on the same starts, and 1 the demonstrators' mean.",
    "published": "0 and 1 are the published random and human scores, which were measured from "
    "no-op starts without sticky actions.",
}
_PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#")
PUBLISHED = {game: (random, human) for game, random, human in _PUBLISHED.to_numpy().tolist()}


def unranked(games: pd.DataFrame) -> pd.Series:
    """Of one game's table: where a row's games were cut short, and that may flatter it.

    Where points can only be won, a cut game's score is a lower bound. Where they can be lost,
    stalling pays, so cut games compare only if the same cap has ended all of them.
    """
    stalled = games["frames"] >= games["result"].iloc[0]["protocol"]["stuck_frames"]
    cut = games["truncated"] & (stalled | (not games["truncated"].all())) & _can_lose(games)
    return cut.groupby(games["row"]).transform("any")


def _can_lose(games: pd.DataFrame) -> bool:
    return min(games["score"].min(), *PUBLISHED.get(games["game"].iloc[0], [0])) < 0


@dataclass
class Anchors:
    """The ends of one game's scales. They are the same for every row."""

    game: str
    random: float | None = None
    demonstrators: float | None = None
    dataset: str | None = None
    published: tuple[float, float] | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, games: pd.DataFrame, datasets: Datasets) -> "Anchors":
        self, result = cls(games["game"].iloc[0]), games["result"].iloc[0]
        if len(random := games[(games["label"] == "random") & ~games["unranked"]]):
            self.random = estimate(random).value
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
        else:
            why = "the demonstrators score no higher than the random player"
        self.notes += [] if self.normalized else [f"no normalised score, as {why}"]
        return self

    @property
    def normalized(self) -> tuple[float, float] | None:
        if self.random is None or self.demonstrators is None or self.demonstrators <= self.random:
            return None
        return self.random, self.demonstrators

    def describe(self) -> dict[str, Any]:
        random, human = PUBLISHED.get(self.game, (None, None))
        ends = {name: getattr(self, name) for name in ("random", "demonstrators", "dataset")}
        return ends | {"published_random": random, "published_human": human}

    def _find_demonstrators(self, games: pd.DataFrame, datasets: Datasets) -> None:
        """Those of --dataset, or else the best that a run learnt from."""
        named, result = datasets.named_for(self.game), games["result"].iloc[0]
        candidates = [named] if named else dict.fromkeys(map(datasets.of, games["source"].unique()))
        handovers = games.drop_duplicates(["demonstration", "start"])["human_frames"].tolist()
        found = {}
        for data in filter(None, candidates):
            played = recorded_games(data, result["protocol"], handovers)
            mixed = len({*played["truncated"], *games["truncated"][~games["unranked"]]}) > 1
            same_game = switches_of(data.manifest) == switches_of(result)
            if len(played) and same_game and not (mixed and _can_lose(games)):
                found[data] = played
        if not found:
            return
        data = max(found, key=lambda data: found[data]["score"].mean())
        played, self.dataset = found[data], datasets.names[data.fingerprint]
        self.demonstrators = float(played["score"].mean())
        if len(found) > 1:
            self.notes.append(f"the demonstrators are the best ones, of {self.dataset}")
        if played["truncated"].any():
            self.notes.append("the demonstrators' games are capped by the same limits")
        if left_out := len(data.episodes) - len(played):
            self.notes.append(
                f"the demonstrators' score leaves out {left_out} partial recording(s)"
            )


def recorded_games(
    dataset: Dataset, rules: Mapping[str, Any], handovers: Sequence[int] = (0,)
) -> pd.DataFrame:
    """The `score` of each demonstrator's game under the rules' limits, and whether they
    `truncated` it. A recording that stops before both the game's end and the limit has none."""
    episodes, limit = dataset.episodes, max(handovers) + rules["max_frames"]
    partial = episodes[["continued", "clipped_rewards", "episodic_life"]].any(axis=1)
    lasts = episodes["terminated"] | (episodes["frames"] >= limit)
    episodes = episodes[episodes.get("human", True) & ~partial & lasts]
    games = episodes[["score"]].astype(float).assign(truncated=False)
    longest = episodes["frames"].max()
    if longest >= rules["max_frames"] or rules["stuck_frames"] < Protocol.stuck_frames:
        for episode in games.index:
            steps = dataset.steps(episode)
            ends, rewards = steps["frames"].to_numpy(int).cumsum(), steps["reward"].to_numpy(float)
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
