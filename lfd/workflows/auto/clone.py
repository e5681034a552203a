"""Spend one budget on training the networks and choosing among them."""

import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import tomli_w

from lfd.agents.auto import ManyLabels
from lfd.data.transitions import Transitions
from lfd.files import atomic, remove
from lfd.parallel import cores, run_jobs
from lfd.play.protocol import MOST_NOOPS
from lfd.runs.run import CONFIG, RECIPE, Run, write_config
from lfd.training.avatar import MOST_FRAMES_A_PROBE
from lfd.training.config import DEFAULT_MINUTES, FREE_ON_RESUME, TrainConfig
from lfd.training.detours import MOST_FRAMES_A_DETOUR
from lfd.training.machine import find_device
from lfd.training.sources.detours import replayable
from lfd.training.train import train_agent
from lfd.workflows.auto import recipes
from lfd.workflows.auto.config import AutoConfig
from lfd.workflows.auto.race import WIDTH, Outcome, play_settings, race

TRAINING_SHARE = 0.7
STEPS_A_ROUND = 200
"""Under --steps, the race has a round for so many of them."""
SHORTEST_GAME_FRAMES = 100
PROBES_A_SECOND, DETOURS_A_SECOND = 10, 15
"""Of the budget."""
MOST_DETOURS = 10_000

# Under --frames, where cloning only prepares for practice:
CLONING_SHARE = 0.25
"""Of --minutes."""
FRAMES_A_STEP, MOST_STEPS = 800, 10_000
"""Without --minutes or --steps, each network makes a step for so many frames."""
RACE_SHARE, RACE_ROUNDS = 0.125, 10
MOMENTS_SHARE = 0.125
"""For the probes, and as much for the detours."""


def clone(dataset: Path, work: Path, config: AutoConfig, started: float, folder: Path) -> None:
    """Train in `work`, and leave the winner in `folder`, as a run of `auto`."""
    budget = _cloning_budget(config)
    seconds = 60 * (budget.minutes or DEFAULT_MINUTES)
    results = _train_networks(dataset, work, budget, seconds)
    if not budget.steps:  # earlier sittings count too
        started = min(started, time.monotonic() - seconds * _training_share(config))
    runs = [Run(result.pop("path")) for result in results]
    outcome = _race(runs, budget, started + seconds) if config.rollouts else Outcome()
    winner = outcome.winner or recipes.without_rollouts(runs[0].stats)
    trained = runs[number := winner["network"]].settings
    recipe = {name: trained[name] for name in recipes.NETWORKS[number]}
    recipe |= play_settings(winner) | _inputs(config)
    recipe["label"] = recipe.pop("head")
    result = results[number] | {
        "seconds": time.monotonic() - started,
        "online_frames": outcome.frames + sum(each["online_frames"] for each in results),
        "recipe": recipe,
    }
    record = {"asked": budget.asked(), "games": outcome.games, "result": result}
    _save(runs[number], folder, record)


def _cloning_budget(config: AutoConfig) -> AutoConfig:
    if config.frames is None or config.steps:
        return config
    if config.minutes:
        return replace(config, minutes=config.minutes * CLONING_SHARE)
    return replace(config, steps=min(MOST_STEPS, max(1, config.frames // FRAMES_A_STEP)))


def _inputs(config: AutoConfig) -> dict[str, Any]:
    """Those that the user has changed."""
    inputs = {name: getattr(config, name) for name in ("observation", "auxiliary")}
    return {name: x for name, x in inputs.items() if x != getattr(AutoConfig, name)}


def _training_share(config: AutoConfig) -> float:
    return TRAINING_SHARE if config.rollouts else 0.99


def _train_networks(
    dataset: Path, work: Path, config: AutoConfig, seconds: float
) -> list[dict[str, Any]]:
    networks = recipes.NETWORKS if config.rollouts else recipes.NETWORKS[:1]
    threads = config.threads or cores()
    # Networks this small use a core each better than they share two. With more cores they take
    # turns, since neither several threads nor CUDA survive a fork.
    together = find_device(config.device).type == "cpu" and 1 <= threads / len(networks) < 2
    minutes = seconds / 60 * _training_share(config)
    settings = {
        "steps": config.steps,
        "minutes": None if config.steps else minutes / (1 if together else len(networks)),
        "threads": 1 if together else threads,
        **{name: getattr(config, name) for name in ("seed", "fold", "held_out", "device")},
        **_inputs(config),
    }
    jobs = [
        (work / str(number), recipe | settings | _in_emulator(recipe, dataset, config, seconds))
        for number, recipe in enumerate(networks)
    ]
    train = partial(_train, dataset)
    if not together:
        return list(map(train, jobs))
    return list(run_jobs(train, jobs, len(jobs), None))


def _in_emulator(
    recipe: dict[str, Any], dataset: Path, config: AutoConfig, seconds: float
) -> dict[str, int]:
    """A fovea has its probes. The other network makes detours, where it can."""

    def afforded(most: int, a_second: int, frames_each: int) -> int:
        wanted = min(most, config.steps or int(seconds * a_second))
        if config.frames is None:
            return wanted
        return min(wanted, int(config.frames * MOMENTS_SHARE) // frames_each)

    if recipe["encoder"] == "fovea":
        return {"probes": afforded(TrainConfig.probes, PROBES_A_SECOND, MOST_FRAMES_A_PROBE)}
    if not config.rollouts or config.auxiliary:
        return {}
    if not replayable(Transitions(dataset, "train", fold=config.fold, held_out=config.held_out)):
        return {}
    return {"detours": afforded(MOST_DETOURS, DETOURS_A_SECOND, MOST_FRAMES_A_DETOUR)}


def _train(dataset: Path, job: tuple[Path, dict[str, Any]]) -> dict[str, Any]:
    folder, settings = job
    if (folder / CONFIG).exists():  # an older lfd may have begun it, by another recipe
        settings = {name: x for name, x in settings.items() if name in FREE_ON_RESUME}
    return train_agent(ManyLabels, dataset, folder, True, False, [settings], quiet=True)


def _race(runs: list[Run], config: AutoConfig, deadline: float) -> Outcome:
    # About a dozen rounds fit, so more time makes the games longer and more like whole ones.
    game_frames = config.steps or int(32 * (deadline - time.monotonic()))
    game_frames = min(max(game_frames, SHORTEST_GAME_FRAMES), 18_000)
    rounds = config.steps and -(-config.steps // STEPS_A_ROUND)
    if config.frames:
        place_frames = int(config.frames * RACE_SHARE) // (2 * WIDTH)
        game_frames = min(game_frames, max(place_frames // RACE_ROUNDS, SHORTEST_GAME_FRAMES))
        affordable = place_frames // (game_frames + MOST_NOOPS)
        if not (rounds := min(rounds or affordable, affordable)):
            return Outcome()
    return race(
        [cast(ManyLabels, run.agent()) for run in runs],
        recipes.candidates(runs[0].stats, len(runs)),
        game_frames=game_frames,
        rounds=rounds,
        deadline=None if config.steps else deadline,
        workers=config.threads or cores(),
        seed=config.seed,
    )


def _save(winner: Run, folder: Path, record: dict[str, Any]) -> None:
    """Its config goes in last."""
    recipe, frames = record["result"]["recipe"], record["result"]["online_frames"]
    remove(folder)
    shutil.copytree(winner.path, folder, ignore=lambda *_: [CONFIG])
    with atomic(folder / RECIPE) as temporary:
        temporary.write_text(tomli_w.dumps(recipe | {"online_frames": frames}))
    settings = winner.settings | recipe | {"head": recipe["label"], "online_frames": frames}
    facts = {"settings": settings, "asked": None, "online_frames": frames, "auto": record}
    write_config(folder, winner.config | facts)
