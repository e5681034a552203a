"""The scores that count as 0 and as 1 in a game. They are the same for every row."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lfd
from lfd.common.errors import LfdError
from lfd.common.files import json_checksum
from lfd.common.settings import field_names
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.comparison.datasets import Datasets
from lfd.results.comparison.entries import Entry
from lfd.results.demonstrators import cut_short, is_capped, mean_score
from lfd.results.published import PUBLISHED

SCALES = {
    "normalized": "0 is the random player on the same starts, and 1 the demonstrators' mean.",
    "published": "0 and 1 are the published random and human scores, which were measured from "
    "no-op starts without sticky actions.",
}
Scale = tuple[float, float]
Result = dict[str, Any]


@dataclass
class Anchors:
    game: str
    random: float | None = None
    demonstrators: float | None = None
    dataset: str | None = None
    """The name of the one that `demonstrators` comes from."""
    published: Scale | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, entries: Sequence[Entry], shown: Sequence[Result], datasets: Datasets) -> "Anchors":
        """`shown` are the results in the game's rows, the references apart."""
        self, rules = cls(entries[0].game), entries[0].rules
        if randoms := [e.players["random"]["mean"] for e in distinct(entries, "random")]:
            self.random = float(np.mean(randoms))
        whole = not rules["takeover"] and not any(map(cut_short, shown))
        if rules["takeover"]:
            further = [e["human_further_score"] for r in shown for e in r["episodes"]]
            self.demonstrators = float(np.mean(further))
            self.notes.append("the demonstrators' score is what they made from the same states")
        else:
            self._find_demonstrators(entries, shown[0], whole, datasets)
        if any(value for result in shown for value in switches_of(result).values()):
            self.notes.append("no published scale, as it is of the game's default mode")
        elif whole:
            self.published = PUBLISHED.get(self.game)
        elif self.game in PUBLISHED:
            self.notes.append(
                "no published scale, as it is of whole games and these were cut short"
            )
        if self.normalized is None:
            self.notes.append(f"no normalised score, as {self._why_not()}")
        return self

    @property
    def normalized(self) -> Scale | None:
        if self.random is None or self.demonstrators is None or self.demonstrators <= self.random:
            return None
        return self.random, self.demonstrators

    def describe(self) -> dict[str, Any]:
        random, human = PUBLISHED.get(self.game, (None, None))
        return {
            "random": self.random,
            "demonstrators": self.demonstrators,
            "dataset": self.dataset,
            "published_random": random,
            "published_human": human,
        }

    def _find_demonstrators(
        self, entries: Sequence[Entry], result: Result, whole: bool, datasets: Datasets
    ) -> None:
        """Those of --dataset, or else the best that a run learnt from."""
        facts = [entry.scored.run.config["dataset"] for entry in entries if entry.scored.run]
        if named := datasets.named.get(self.game):
            about = lfd.info(named.path)
            facts = [about | {"mean_score": float(np.mean(about["scores"]))}]
        means = {
            fingerprint: mean
            for fingerprint, about in {each["fingerprint"]: each for each in facts}.items()
            if (mean := mean_score(about, datasets.open(fingerprint), result, whole)) is not None
        }
        if not means:
            return
        best = max(means, key=means.__getitem__)
        self.demonstrators, self.dataset = means[best], datasets.name(best)
        if len(means) > 1:
            self.notes.append(
                f"for every row, the demonstrators are the best ones, of {self.dataset}"
            )
        if (data := datasets.open(best)) and is_capped(data, result):
            self.notes.append("the demonstrators' games are capped by the same limits")

    def _why_not(self) -> str:
        if self.demonstrators is None:
            return "the demonstrators' raw score over such games is unknown; --dataset can give it"
        if self.random is None:
            return "the random player has no score on these starts; evaluate with --player all"
        return "the demonstrators score no higher than the random player"


def distinct(entries: Sequence[Entry], player: str) -> list[Entry]:
    """Those that hold a reference's games. The same games, saved in several, count once."""
    firsts: dict[str, Entry] = {}
    for entry in entries:
        if player in entry.players:
            firsts.setdefault(json_checksum([entry.game, entry.players[player]["episodes"]]), entry)
    return list(firsts.values())


def add_random(entries: Sequence[Entry], datasets: Datasets) -> None:
    """Play the random player on each set of starts on which it has no score yet."""
    for entry in sorted(entries, key=lambda entry: entry.scored.run is None):
        alike = (e for e in entries if (e.game, e.protocol) == (entry.game, entry.protocol))
        if any("random" in other.players for other in alike):
            continue
        data, run = datasets.open(entry.origin.get("dataset")), entry.scored.run
        if data is None and "dataset" in entry.origin:
            continue
        settings = {name: entry.rules[name] for name in field_names(Protocol)}
        settings |= {"player": "random", "dataset": data and data.path}
        subject = run.path if run and not run.config["own_agent"] else _never_asked
        with suppress(LfdError):  # the note on the scale says what is missing
            result = lfd.evaluate(subject, game=entry.game, **settings)
            same_game = switches_of(result) == switches_of(entry.origin)
            if result["protocol"] == entry.protocol and same_game:
                entry.players["random"] = result


def _never_asked(observation: np.ndarray) -> int:
    """Stands for a policy that is not at hand, whose references need nothing from it."""
    return 0
