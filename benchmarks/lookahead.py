"""Score `evaluate --lookahead` beside the same run's plain player and the demonstrators.

    python -m benchmarks.lookahead runs/offline-benchmark/*/auto/seed-1

A game of 30,000 frames takes about five minutes of one core. Run again, it keeps the games that it
finished.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import lfd
from benchmarks.offline import with_interval
from lfd.common.files import file_checksum, json_checksum, read_record, write_record
from lfd.common.text import number, table
from lfd.common.threads import torch_threads
from lfd.parallel import run_jobs
from lfd.play.lookahead import Lookahead
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol, in_words
from lfd.play.rollouts import play_group
from lfd.play.starts import Starts
from lfd.runs.config import MODEL
from lfd.runs.run import Run
from lfd.store.dataset import Dataset


def main(
    runs: list[Path],
    /,
    episodes: int = 5,
    max_frames: int = 30_000,
    seed: int = 0,
    workers: int | None = None,
    out: Path = Path("runs/lookahead-benchmark"),
) -> None:
    protocol = Protocol(episodes=episodes, max_frames=max_frames, seed=seed)
    # Every run's first game comes first, so that a stopped benchmark has something of each.
    jobs = [(run, episode) for episode in range(episodes) for run in runs]
    played: dict[Path, list[dict[str, Any]]] = {run: [] for run in runs}
    with torch_threads(1):
        results = run_jobs(partial(play, protocol, out), jobs, workers, None)
        for (run, _), result in zip(jobs, results, strict=True):
            played[run].append(result)
            print(run, result["plain"]["score"], result["ahead"], sep=" | ", flush=True)
    header = ["game", "demonstrators", "plain", "looking ahead", "simulated/real", "cut short"]
    rows = [row(Run(run), games) for run, games in played.items()]
    print(f"\n{table([header, *rows])}\n\n{episodes} episodes, {in_words(protocol.describe())}.")
    print("In brackets, the 95% interval of the mean.")


def play(protocol: Protocol, out: Path, job: tuple[Path, int]) -> dict[str, Any]:
    """One episode, just as `evaluate` plays it."""
    run, episode = job
    rules = protocol.describe() | {"episodes": episode}
    path = out / f"{json_checksum([file_checksum(run / MODEL), rules])[:12]}.json"
    if not path.exists():
        loaded, starts = lfd.load(run), [Starts(protocol).all()[episode]]
        plain = AgentPolicy(loaded.module, loaded.player)
        policies = {"plain": plain, "ahead": Lookahead(plain)}
        games = {name: play_group(policy, protocol, starts)[0] for name, policy in policies.items()}
        write_record(path, "benchmark", 1, games)
    return read_record(path, "benchmark", 1)


def row(run: Run, games: list[dict[str, Any]]) -> list[str]:
    ahead = [each["ahead"] for each in games]
    simulated, real = (sum(each[key] for each in ahead) for key in ("simulated_frames", "frames"))
    return [
        run.stats.game,
        number(Dataset(run.config["dataset"]["path"]).episodes["score"].mean()),
        *(
            with_interval(np.array([g[name]["score"] for g in games]))
            for name in ("plain", "ahead")
        ),
        f"{simulated / real:.0f}",
        str(sum(each["truncated"] for each in ahead)),
    ]


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
