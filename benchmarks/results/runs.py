"""Train and score on one game, keeping what is finished."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import lfd
from lfd.common.text import number, signed, with_interval
from lfd.play.protocol import Protocol
from lfd.results.statistics import mean
from lfd.runs.run import Run, own_player
from lfd.store.dataset import Dataset

Result = dict[str, Any]
DEFAULT = Protocol()


@dataclass(frozen=True)
class Bench:
    dataset: Path
    out: Path

    @property
    def game(self) -> str:
        return Dataset(self.dataset).game

    @property
    def people(self) -> str:
        return number(Dataset(self.dataset).episodes["score"].mean())

    def train(self, agent: str, seed: int, name: str | None = None, **settings: Any) -> Path:
        run = self.out / (name or agent) / f"seed-{seed}"
        if not ((run / "config.json").exists() and Run(run).config["finished"]):
            dataset = settings.pop("dataset", self.dataset)
            settings |= {"seed": seed, "threads": 1, "tensorboard": False}
            lfd.train(agent, dataset, out=run, resume=True, **settings)
        return run


def score(run: Path, player: str | None = None, protocol: Protocol = DEFAULT, **how: Any) -> Result:
    """The saved evaluation, played now if there is none. `how` are options of the look-ahead."""
    player = player or own_player(Run(run).agent())
    for saved in Run(run).evaluations():
        asked = {"lookahead": saved["lookahead"], **saved["play_settings"]}
        same = saved["player"] == player and asked == {"lookahead": False, **how}
        if same and protocol.describe().items() <= saved["protocol"].items():
            return saved
    return lfd.evaluate(run, player=player, workers=1, **asdict(protocol), **how)


def interval(results: Iterable[Result], baseline: Iterable[Result] = ()) -> str:
    """The mean of a result for each seed, or its paired difference from the baseline's."""
    sides = [[result["episodes"] for result in side] for side in (results, baseline)]
    ours, theirs = (np.array([[e["score"] for e in seed] for seed in side]).T for side in sides)
    demonstrations = np.array([episode.get("demonstration", -1) for episode in sides[0][0]])
    found = mean(ours, demonstrations, theirs if theirs.size else None)
    return with_interval(found.value, found.ci95, signed if theirs.size else number)


def means(results: Iterable[Result]) -> str:
    return "; ".join(number(result["mean"]) for result in results)
