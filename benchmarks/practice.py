"""Score what practice in the emulator adds, beside the player that it starts from.

    python -m benchmarks.practice data/*
    python -m benchmarks.practice data/pong --method gail --frames 500000

`auto` is set beside its own clone, and `dqfd` beside its own offline phase. `gail` is paid no
points, starts from a fresh network, and is set beside `random`. Run again, it goes on where it was.
"""

from pathlib import Path
from typing import Literal

import numpy as np
import tyro

import lfd
from benchmarks.offline import NOOP, scores, with_interval
from lfd.common.text import number, table
from lfd.store.dataset import Dataset

Method = Literal["auto", "gail", "dqfd"]
OFFLINE_STEPS = 2500


def main(
    datasets: list[Path],
    /,
    method: Method = "auto",
    frames: int = 4_000_000,
    threads: int | None = None,
    out: Path = Path("runs/practice-benchmark"),
) -> None:
    rows = [["game", "minutes", "before", "practised", "gain", "demonstrators"]]
    for dataset in datasets:
        run = out / f"{method}-{frames}" / dataset.name
        result, before = practise(method, dataset, run, frames, threads)
        after = np.array(scores(run, result["players"][0], NOOP))
        played = map(with_interval, (before, after, after - before))
        human = number(Dataset(dataset).episodes["score"].mean())
        rows.append([dataset.name, f"{result['seconds'] / 60:.0f}", *played, human])
        print(*rows[-1], sep=" | ", flush=True)
    print(f"\n{table(rows)}\n\n{frames:,} online frames; one seed of {NOOP.episodes} episodes.")
    print("95% intervals; gains are paired by start.")


def practise(
    method: Method, dataset: Path, run: Path, frames: int, threads: int | None
) -> tuple[dict, np.ndarray]:
    """The training's result, and the scores to beat."""
    shared = {"resume": True, "threads": threads}
    if method == "auto":
        result = lfd.train("auto", dataset, out=run, frames=frames, **shared)
        return result, np.array(scores(run / "snapshots/clone", "beta", NOOP))
    if method == "gail":
        reward = {"imitation_reward": "gail", "game_weight": 0.0}
        result = lfd.train("ppo", dataset, out=run, frames=frames, **reward, **shared)
        return result, np.array(scores(run, "random", NOOP))
    offline = run.with_name(f"{run.name}-offline")
    lfd.train("dqfd", dataset, out=offline, steps=OFFLINE_STEPS, **shared)
    result = lfd.train("dqfd", dataset, out=run, init=str(offline), frames=frames, **shared)
    return result, np.array(scores(offline, "greedy", NOOP))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
