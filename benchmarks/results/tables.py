"""Each table of scores: its header, and a function that measures one game's row."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lfd
from benchmarks.results.runs import Bench, Result, interval, means, score
from benchmarks.speed.worker import PEERS
from lfd.common.files import read_record
from lfd.common.text import number
from lfd.play.lookahead import BUDGET
from lfd.play.protocol import Protocol
from lfd.runs.run import Run
from lfd.store.dataset import MANIFEST, Dataset

FRAMES, GAIL_FRAMES = 4_000_000, 1_000_000
STEERING = ("detached", "lfd-dqn", "behavioral-dist")
BUDGETS, ONLINE_SEEDS = (10, 30, 100), (1, 2)
FEW_GAMES = Protocol(episodes=3, max_frames=30_000)
CORRECTED_GAMES = 12
FROM_SCRATCH = {
    **{"steps": 1, "members": 1, "steering_strength": 0.0, "human_starts": 0.0},
    **{"temperature": 1.0, "prior_correction": 0.0, "stall_steps": 0},
}
"""One offline step leaves a uniform prior and an untrained Q."""


@dataclass(frozen=True)
class Table:
    row: Callable[[Bench], list[str]]
    header: tuple[str, ...]
    games: tuple[str, ...] = ()
    """By default, all."""


def offline(bench: Bench) -> list[str]:
    runs = [bench.train("auto", seed) for seed in (1, 2, 3)]
    played, blind = [*map(score, runs)], [score(runs[0], x) for x in ("random", "tape")]
    return [*(number(x["mean"]) for x in blind), bench.people, interval(played), means(played)]


def mid_game(bench: Bench) -> list[str]:
    """The person's points are those that the recording went on to make from the same states."""
    run, rules = bench.train("auto", 1), Protocol(starts="human", prefix_fraction=(0.2, 0.8))
    played, tape = score(run, None, rules), score(run, "tape", rules)
    whole = Dataset(bench.dataset).episodes["score"]
    further = [whole[e["demonstration"]] - e["human_score"] for e in played["episodes"]]
    cells = [interval([played]), number(tape["mean"]), interval([played], [tape])]
    return [number(np.mean(further)), *cells, str(played["demonstrations"])]


def values(bench: Bench) -> list[str]:
    clone, *others = (score(bench.train(agent, 0)) for agent in ("bc", *STEERING))
    return [interval([clone]), *(interval([other], [clone]) for other in others)]


def d3rlpy(bench: Bench) -> list[str]:
    """Each of its agents trains for as long as `auto` did, on one core and the same episodes."""
    run, export = bench.train("auto", 1), bench.out / "d3rlpy/play.h5"
    seconds = Run(run).metrics()[-1]["seconds"]
    view = lfd.export(bench.dataset, to="d3rlpy", out=export, overwrite=True)
    theirs = [_peer(agent, export, view, seconds) for agent in ("bc", "cql")]
    return [f"{seconds:.0f}", *(interval([x]) for x in (*theirs, score(run)))]


def _peer(agent: str, export: Path, view: dict[str, Any], seconds: float) -> Result:
    if (saved := export.with_name(f"{agent}.json")).exists():
        return read_record(saved, "evaluation", 1)
    script, weights = Path(__file__).with_name("peer.py"), saved.with_suffix(".pt")
    subprocess.run([PEERS, script, agent, export, weights, str(seconds)], check=True)
    model, random = torch.jit.load(weights), np.random.default_rng(0)

    def act(observation: np.ndarray) -> int:
        if random.random() < 0.01:  # as lfd's own greedy players do
            return int(random.integers(len(view["actions"])))
        return int(model(torch.tensor(observation[None], dtype=torch.float32)))

    return lfd.evaluate(act, out=saved, **{x: view[x] for x in ("game", "frame_skip", "pooling")})


def fine_tuned(bench: Bench) -> list[str]:
    """The seeds stand apart, since two are too few for an interval over them."""
    cells = [bench.people]
    for seed in ONLINE_SEEDS:
        run = bench.train("auto", seed, "online", frames=FRAMES)
        cells += [interval([score(run / "snapshots/clone")]), interval([score(run)])]
    return cells


def from_scratch(bench: Bench) -> list[str]:
    scratch = score(bench.train("detached", 1, "scratch", frames=FRAMES, **FROM_SCRATCH))
    taught = score(bench.train("auto", 1, "online", frames=FRAMES))
    return [interval([scratch]), interval([taught]), interval([taught], [scratch])]


def gail(bench: Bench) -> list[str]:
    settings = {"imitation_reward": "gail", "game_weight": 0.0, "frames": GAIL_FRAMES}
    run = bench.train("ppo", 1, "gail", **settings)
    played, random = score(run), score(run, "random")
    return [interval([random]), interval([played]), interval([played], [random])]


def look_ahead(bench: Bench) -> list[str]:
    plain = score(bench.train("auto", 1), None, FEW_GAMES)
    return [interval([plain]), interval([_planned(bench, BUDGET)])]


def budgets(bench: Bench) -> list[str]:
    return [interval([_planned(bench, budget)]) for budget in BUDGETS]


def _planned(bench: Bench, budget: int) -> Result:
    changed = {} if budget == BUDGET else {"lookahead_budget": budget}
    return score(bench.train("auto", 1), None, FEW_GAMES, lookahead=True, **changed)


def corrections(bench: Bench) -> list[str]:
    """Beside the run that failed stands one that trains as long again, without corrections."""
    run, taught, both = bench.train("auto", 1), bench.out / "corrections", bench.out / "corrected"
    if not (taught / MANIFEST).exists():
        lfd.collect(
            run, failures=True, lookahead=True, episodes=CORRECTED_GAMES, out=taught, workers=1
        )
    for part in (bench.dataset, taught):
        lfd.preprocess(part, out=both, append=True)
    corrected = bench.train("auto", 1, "cured", dataset=both, init=run, weigh_by=["corrections"])
    before, again, after = map(score, (run, bench.train("auto", 1, "again", init=run), corrected))
    cost = str(len(Dataset(taught).episodes)), f"{after['online_frames']:,}"
    return [*cost, interval([before]), interval([again], [before]), interval([after], [before])]


TABLES = {
    "offline": Table(offline, ("`random`", "`tape`", "the people", "`auto`", "each seed")),
    "mid-game": Table(
        mid_game, ("the person", "`auto`", "`tape`", "`auto` over `tape`", "recordings")
    ),
    "values": Table(values, ("`bc`", *(f"`{agent}`" for agent in STEERING))),
    "d3rlpy": Table(d3rlpy, ("seconds", "d3rlpy's cloning", "d3rlpy's CQL", "`auto`")),
    "corrections": Table(
        corrections,
        ("corrections", "online frames", "before", "trained again", "with the corrections"),
        ("ms_pacman", "space_invaders"),
    ),
    "fine-tuned": Table(
        fine_tuned,
        (
            "the people",
            *(f"{x}, seed {n}" for n in ONLINE_SEEDS for x in ("offline", "fine-tuned")),
        ),
    ),
    "from-scratch": Table(
        from_scratch, ("from scratch", "from the people", "gain"), ("pong", "asterix")
    ),
    "gail": Table(gail, ("`random`", "GAIL", "gain"), ("ms_pacman", "qbert", "breakout")),
    "look-ahead": Table(look_ahead, ("plain", "looking ahead")),
    "budgets": Table(budgets, tuple(map(str, BUDGETS)), ("ms_pacman",)),
}
