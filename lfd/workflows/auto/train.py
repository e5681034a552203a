"""Spend one budget on training the networks and choosing among them."""

import shutil
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import tomli_w

from lfd.agents import AUTO
from lfd.agents.auto import ManyLabels
from lfd.errors import LfdError
from lfd.files import PARTIAL, atomic, claim, remove
from lfd.parallel import cores, run_jobs
from lfd.runs.run import CONFIG, RECIPE, Run, write_config
from lfd.settings import build, check_names
from lfd.store.dataset import Dataset
from lfd.training.config import DEFAULT_MINUTES, Settings
from lfd.training.machine import find_device
from lfd.training.ranks import launched
from lfd.training.train import check_resumable, clear_run, earlier_run, train_agent
from lfd.workflows.auto import recipes
from lfd.workflows.auto.race import Outcome, play_settings, race

TRAINING_SHARE = 0.7
STEPS_A_ROUND = 200
"""Under --steps, the race has a round for so many of them."""


@dataclass(frozen=True)
class AutoConfig:
    """`auto` finds every other setting itself."""

    minutes: float | None = None
    """The whole budget by the wall clock, choosing included; 5 if neither budget is given."""
    steps: int | None = None
    """Instead, gradient steps for each network, and games in proportion: exactly repeatable."""
    rollouts: bool = True
    """Choose by short games in the emulator. Those are online experience, and are counted."""
    seed: int = 0
    """Of the training and of those games."""
    fold: str = "1/8"
    """K/N holds out every Nth episode, from the Kth."""
    device: str = "auto"
    """To train on: `cpu`, `cuda`, ...; `auto` takes a GPU if there is one."""
    threads: int | None = None
    """How many cores to use; all by default."""


def train_auto(
    dataset: str | Path, out: Path, resume: bool, overwrite: bool, settings: dict[str, Any]
) -> dict[str, Any]:
    started = time.monotonic()
    check_names(settings, AutoConfig)
    config, source = build(AutoConfig, settings), Dataset(dataset)
    shared = {name: value for name, value in asdict(config).items() if name != "rollouts"}
    Settings.gather(ManyLabels, shared).data.rate(source.episodes, source.path)
    on_cpu = find_device(config.device).type == "cpu"
    if launched():
        raise LfdError("auto runs on one machine; run it without torchrun, or name another agent")

    with claim(out, CONFIG, "run"):
        if earlier := earlier_run(out, resume, overwrite):
            check_resumable(earlier, AUTO, source)
            if _asked(config) != earlier.config["auto"]["asked"]:
                raise LfdError(f"{out}: is finished, and cannot be changed; use --overwrite")
            return earlier.config["auto"]["result"] | {"path": str(out)}
        work = out / PARTIAL / "networks"
        if not resume:
            remove(work)
        seconds = 60 * (config.minutes or DEFAULT_MINUTES)
        results = _train_networks(source.path, work, config, seconds, on_cpu)
        runs = [Run(result["path"]) for result in results]
        if config.rollouts:
            outcome = _race(runs, config, max(started + seconds, time.monotonic()))
        else:
            outcome = Outcome(recipes.without_rollouts(runs[0].stats))
        number = outcome.winner["network"]
        recipe = recipes.NETWORKS[number] | play_settings(outcome.winner)
        recipe["label"] = recipe.pop("head")
        result = results[number] | {
            "path": str(out),
            "seconds": time.monotonic() - started,
            "online_frames": outcome.frames,
            "recipe": recipe,
        }
        _publish(
            runs[number], out, {"asked": _asked(config), "games": outcome.games, "result": result}
        )
        remove(work)
    return result


def _asked(config: AutoConfig) -> dict[str, Any]:
    return {name: x for name, x in asdict(config).items() if name not in ("device", "threads")}


def _train_networks(
    dataset: Path, work: Path, config: AutoConfig, seconds: float, on_cpu: bool
) -> list[dict[str, Any]]:
    networks = recipes.NETWORKS if config.rollouts else recipes.NETWORKS[:1]
    threads = config.threads or cores()
    # Networks this small use a core each better than they share two. With more cores they take
    # turns, since neither several threads nor CUDA survive a fork.
    together = on_cpu and 1 <= threads / len(networks) < 2
    minutes = seconds / 60 * (TRAINING_SHARE if config.rollouts else 0.99)
    settings = {
        "steps": config.steps,
        "minutes": None if config.steps else minutes / (1 if together else len(networks)),
        "threads": 1 if together else threads,
        **{name: getattr(config, name) for name in ("seed", "fold", "device")},
    }
    jobs = [(work / str(number), recipe | settings) for number, recipe in enumerate(networks)]
    try:
        return list(run_jobs(partial(_train, dataset), jobs, len(jobs) if together else 1, "train"))
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"{work.parents[1]}: interrupted; go on with --resume") from None


def _train(dataset: Path, job: tuple[Path, dict[str, Any]]) -> dict[str, Any]:
    folder, settings = job
    return train_agent(ManyLabels, dataset, folder, True, False, [settings])


def _race(runs: list[Run], config: AutoConfig, deadline: float) -> Outcome:
    # About a dozen rounds fit, so more time makes the games longer and more like whole ones.
    game_frames = config.steps or int(32 * (deadline - time.monotonic()))
    return race(
        [cast(ManyLabels, run.agent()) for run in runs],
        recipes.candidates(runs[0].stats, len(runs)),
        game_frames=min(max(game_frames, 100), 18_000),
        rounds=config.steps and -(-config.steps // STEPS_A_ROUND),
        deadline=None if config.steps else deadline,
        workers=config.threads or cores(),
        seed=config.seed,
    )


def _publish(winner: Run, out: Path, record: dict[str, Any]) -> None:
    """Make the winning network the run in `out`. Its config goes in last."""
    recipe, frames = record["result"]["recipe"], record["result"]["online_frames"]
    clear_run(out)
    shutil.copytree(winner.path, out, ignore=lambda *_: [CONFIG], dirs_exist_ok=True)
    with atomic(out / RECIPE) as temporary:
        temporary.write_text(tomli_w.dumps(recipe | {"online_frames": frames}))
    settings = winner.settings | recipe | {"head": recipe["label"]}
    write_config(
        out, winner.config | {"settings": settings, "online_frames": frames, "auto": record}
    )
