"""Score what learning in the emulator adds, beside the player that it starts from.

    python -m benchmarks.practice data/*
    python -m benchmarks.practice data/pong --method gail --frames 500000

`auto` and `dqfd` are set beside their own offline player. `gail` is paid no points, starts from a
fresh network, and is set beside `random`. Run again, it goes on where it was.
"""

from pathlib import Path
from typing import Any, Literal

import tyro

import lfd
from benchmarks.offline import interval, result
from lfd.common.text import number, table
from lfd.store.dataset import Dataset

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("auto", {}),
    "dqfd": ("dqfd", {}),
    "gail": ("ppo", {"imitation_reward": "gail", "game_weight": 0.0}),
}


def main(
    datasets: list[Path],
    /,
    method: Literal["auto", "dqfd", "gail"] = "auto",
    frames: int = 4_000_000,
    seeds: tuple[int, ...] = (1,),
    threads: int | None = None,
    out: Path = Path("runs/practice-benchmark"),
) -> None:
    agent, settings = METHODS[method]
    rows = [["game", "before", "after", "gain", "demonstrators"]]
    for dataset in datasets:
        before, after = [], []
        for seed in seeds:
            run = out / dataset.name / f"{method}-{frames}" / f"seed-{seed}"
            own = settings | {"frames": frames, "seed": seed, "threads": threads}
            lfd.train(agent, dataset, out=run, resume=True, **own)
            offline = run / "snapshots/clone"
            before.append(result(offline) if offline.exists() else result(run, "random"))
            after.append(result(run))
        human = number(Dataset(dataset).episodes["score"].mean())
        rows.append(
            [dataset.name, interval(before), interval(after), interval(after, before), human]
        )
        print(*rows[-1], sep=" | ", flush=True)
    print(f"\n{table(rows)}\n\n{frames:,} online frames; {len(seeds)} seed(s) of 30 episodes.")
    print("95% intervals; gains are paired by start.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
