"""Score agents with their shipped defaults and no online frame, beside `bc` and the people.

    lfd preprocess DUMP --game all --out data
    python -m benchmarks.offline data/* --agents auto bc --mid-game

Each run has one core, and they go side by side. Run again, it goes on where it stopped.
"""

from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import lfd
from lfd.common.text import number, signed, table, with_interval
from lfd.parallel import as_they_end, cores
from lfd.play.protocol import Protocol
from lfd.results.scores import saved_results
from lfd.results.statistics import mean
from lfd.runs.run import Run
from lfd.store.dataset import Dataset

NOOP, MIDDLE = Protocol(), Protocol(starts="human", prefix_fraction=(0.2, 0.8))
REFERENCES = ("random", "tape")


def main(
    datasets: list[Path],
    /,
    agents: tuple[str, ...] = ("auto", "bc"),
    seeds: tuple[int, ...] = (0, 1, 2),
    mid_game: bool = False,
    workers: int | None = None,
    out: Path = Path("runs/offline-benchmark"),
) -> None:
    """Train and score each agent on each dataset.

    Args:
        datasets: A game each.
        agents: If `bc` is among them, the others are also set against it.
        seeds: Of the training.
        mid_game: Also let the first agent take over held-out human games, between 20% and 80%.
        workers: Runs at a time; one for each core by default.
        out: Where runs and scores are kept.
    """

    def runs(dataset: Path, agent: str) -> list[Path]:
        return [out / dataset.name / agent / f"seed-{seed}" for seed in seeds]

    jobs = [
        (agent, dataset, seed, runs(dataset, agent)[index], mid_game and agent == agents[0])
        for (index, seed), agent, dataset in product(enumerate(seeds), agents, datasets)
    ]
    for job, score in as_they_end(train_and_score, jobs, workers or cores()):
        print(*job[:3], score, flush=True)

    rows = [["game", "player", "no-op starts", "seeds", "over bc"]]
    for dataset in datasets:
        rows.append(
            [
                dataset.name,
                "demonstrators",
                number(Dataset(dataset).episodes["score"].mean()),
                "",
                "",
            ]
        )
        for player in REFERENCES:
            rows.append(
                ["", player, interval([result(runs(dataset, agents[0])[0], player)]), "", ""]
            )
        for agent in agents:
            played = np.array([scores(run) for run in runs(dataset, agent)])
            row = [
                "",
                agent,
                interval(map(result, runs(dataset, agent))),
                ", ".join(map(number, played.mean(1))),
                "",
            ]
            if "bc" in agents and agent != "bc":
                row[-1] = interval(*(map(result, runs(dataset, x)) for x in (agent, "bc")))
            rows.append(row)
    print(f"\n{table(rows, left=2)}")
    if mid_game:
        header = ["game", "the person", agents[0], *REFERENCES, "over tape"]
        print(f"\n{table([header, *(mid_game_row(d, runs(d, agents[0])) for d in datasets)])}")
    print(f"\nMeans over {len(seeds)} seed(s) of {NOOP.episodes} episodes each, with 95% intervals")
    print("over seeds, demonstrations and starts. Differences are paired by start.")


def train_and_score(job: tuple[str, Path, int, Path, bool]) -> float:
    agent, dataset, seed, run, mid_game = job
    lfd.train(agent, dataset, out=run, resume=True, seed=seed, threads=1, tensorboard=False)
    if mid_game:
        result(run, protocol=MIDDLE)
    return float(scores(run).mean())


def mid_game_row(dataset: Path, runs: list[Path]) -> list[str]:
    """The person's points are those that the recording went on to make from the same states."""
    played = [*map(partial(result, protocol=MIDDLE), runs)]
    whole = Dataset(dataset).episodes["score"]
    further = [whole[e["demonstration"]] - e["human_score"] for e in played[0]["episodes"]]
    return [
        dataset.name,
        number(np.mean(further)),
        interval(played),
        *(number(scores(runs[0], player, MIDDLE).mean()) for player in REFERENCES),
        interval(played, [result(runs[0], "tape", MIDDLE)]),
    ]


def result(run: Path, player: str | None = None, protocol: Protocol = NOOP) -> dict[str, Any]:
    """The saved evaluation, played now if there is none."""
    player = player or next(iter(Run(run).agent().players()))
    for saved in saved_results(Run(run)):
        plain = saved["player"] == player and not (saved["play_settings"] or saved["lookahead"])
        if plain and protocol.describe().items() <= saved["protocol"].items():
            return saved
    return lfd.evaluate(run, player=player, workers=1, **asdict(protocol))


def scores(run: Path, player: str | None = None, protocol: Protocol = NOOP) -> np.ndarray:
    return np.array([episode["score"] for episode in result(run, player, protocol)["episodes"]])


def interval(results: Iterable[dict[str, Any]], baseline: Iterable[dict[str, Any]] = ()) -> str:
    """The mean of a result for each seed, or its difference from the baseline's."""
    sides = [[result["episodes"] for result in side] for side in (results, baseline)]
    ours, theirs = (np.array([[e["score"] for e in seed] for seed in side]).T for side in sides)
    demonstrations = np.array([episode.get("demonstration", -1) for episode in sides[0][0]])
    found = mean(ours, demonstrations, theirs if theirs.size else None)
    return with_interval(found.value, found.ci95, signed if theirs.size else number)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
