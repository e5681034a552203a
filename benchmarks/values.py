"""Score value agents, with their shipped defaults, against a clone of the same data.

    python -m benchmarks.values DATASET [--init CLONE]

A rival clone plays at the best of three temperatures, and the run in --init as it is. Run again,
it goes on where it stopped.
"""

import json
from pathlib import Path

import numpy as np
import tyro
from scipy.stats import spearmanr

import lfd
from benchmarks.auto import with_interval
from lfd.reporting.text import table

TEMPERATURES = (0.1, 0.35, 1.0)


def main(
    dataset: Path,
    /,
    agents: tuple[str, ...] = ("detached", "behavioral-dist", "lfd-dqn"),
    rivals: tuple[str, ...] = ("bc",),
    init: Path | None = None,
    config: Path | None = None,
    minutes: float = 10,
    steps: int | None = None,
    threads: int | None = None,
    max_frames: int = 108_000,
    fire_on_reset: bool = False,
    estimate: bool = False,
    out: Path = Path("runs/values-benchmark"),
) -> None:
    """Train and score each agent.

    Args:
        dataset: What all of them learn from.
        agents: The value agents.
        rivals: The clones, of which the best is the one to beat. `auto` plays no rollouts.
        init: A clone to start from, and to beat in place of the rivals.
        config: A TOML file of settings for the value agents, in place of their defaults.
        minutes: Each run's budget.
        steps: Each run's budget, in place of minutes.
        threads: Cores to use; all by default.
        max_frames: The cap on a game.
        fire_on_reset: Serve at the start of each life.
        estimate: Score every player, not only the default, and rank them by `lfd estimate`.
        out: Where runs and scores are kept.
    """
    budget = {"steps": steps} if steps else {"minutes": minutes}
    rules = {"max_frames": max_frames, "fire_on_reset": fire_on_reset}
    folder = out / dataset.name

    def train(agent: str, **settings: object) -> tuple[Path, list[str]]:
        settings |= {"resume": True, "threads": threads, **budget}
        return folder / agent, lfd.train(agent, dataset, out=folder / agent, **settings)["players"]

    def scores(run: Path, **settings: object) -> np.ndarray:
        kept = folder / " ".join(map(str, [run.name, *(settings | rules).values(), ".json"]))
        if not kept.exists():
            episodes = lfd.evaluate(run, workers=threads, **rules, **settings)["episodes"]
            folder.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps([episode["score"] for episode in episodes]))
        return np.array(json.loads(kept.read_text()))

    clones = {(init.name, "as it is"): scores(init)} if init else {}
    for rival in () if init else rivals:
        run, _ = train(rival, **({"rollouts": False} if rival == "auto" else {}))
        clones |= {(rival, f"at {t}"): scores(run, temperature=t) for t in TEMPERATURES}
    best = max(clones.values(), key=np.mean)
    rows = [["agent", "player", "score", "over the best clone", "estimate" * estimate]]
    rows += [[*name, with_interval(played), "", ""] for name, played in clones.items()]
    pairs = []
    for agent in agents:
        run, players = train(agent, config=config, **({"init": str(init)} if init else {}))
        estimates = lfd.estimate(run, samples=8000)["players"] if estimate else {}
        for player in players if estimate else players[:1]:
            played = scores(run, player=player)
            rows.append([agent, player, with_interval(played), with_interval(played - best), ""])
            if estimate:
                rows[-1][-1] = f"{estimates[player]:.3f}"
                pairs.append((estimates[player], played.mean()))
    print(f"\n{table(rows, left=2)}\n\n30 episodes; 95% intervals; differences paired by start.")
    if estimate:
        print(f"Estimates and scores have a rank correlation of {spearmanr(pairs)[0]:.2f}.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
