"""Start a run, or go on with one."""

import shutil
import time
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from lfd import __version__
from lfd.agents import agent_name
from lfd.agents.base import Agent
from lfd.data.config import DataConfig
from lfd.data.transitions import Transitions
from lfd.errors import LfdError, import_extra, log
from lfd.files import claim, remove
from lfd.runs.run import (
    CHECKPOINT,
    CONFIG,
    EVALUATIONS,
    MODEL,
    RECIPE,
    TAPE,
    TENSORBOARD,
    Run,
    write_config,
)
from lfd.runs.tensors import load_state, save_state
from lfd.settings import build, flag
from lfd.store import splits
from lfd.store.dataset import Dataset
from lfd.threads import torch_threads
from lfd.training.config import FREE_ON_RESUME, Settings, TrainConfig
from lfd.training.loop import Trainer
from lfd.training.machine import seed_generators
from lfd.training.ranks import Ranks, join_ranks


def train_agent(
    kind: type[Agent],
    dataset: str | Path,
    out: Path,
    resume: bool,
    overwrite: bool,
    layers: list[dict[str, Any]],
) -> dict[str, Any]:
    """`layers` are settings, the weakest first."""
    started = time.monotonic()
    source = Dataset(dataset)
    with join_ranks() as ranks, ExitStack() as held:
        ranks.by_writer(lambda: held.enter_context(claim(out, CONFIG, "run")))
        earlier = ranks.by_writer(lambda: earlier_run(out, resume, overwrite))
        chosen = (
            _resumed(earlier, kind, source, layers) if earlier else Settings.gather(kind, *layers)
        )
        held.enter_context(torch_threads(chosen.training.threads))
        held.enter_context(torch.random.fork_rng(devices=[]))
        trainer = _trainer(kind, chosen, source, ranks)
        if state := ranks.by_writer(lambda: _checkpoint(out) if earlier else None):
            if state["step"] > (chosen.training.steps or state["step"]):
                raise LfdError(f"{out}: has made {state['step']} steps already; raise --steps")
            trainer.load_state_dict(state)
        ranks.by_writer(lambda: _prepare(out, trainer, chosen, source))
        trainer.run(out, started)
    return {
        "path": str(out),
        "agent": agent_name(kind),
        "game": source.game,
        "steps": trainer.step,
        "seconds": trainer.seconds,
        "samples_per_second": trainer.step * chosen.training.batch_size / trainer.seconds,
        "players": list(trainer.agent.players()),
        "online_frames": chosen.training.online_frames,
        "validation": {k: v for k, v in trainer.latest.items() if isinstance(v, float)},
    }


def earlier_run(out: Path, resume: bool, overwrite: bool) -> Run | None:
    """The run to go on with."""
    if overwrite or not (out / CONFIG).exists():
        return None
    if not resume:
        raise LfdError(f"{out}: holds a run; add --resume to go on, or --overwrite to replace it")
    return Run(out)


def _checkpoint(out: Path) -> dict[str, Any] | None:
    """None if the run was stopped before it had saved anything."""
    return (
        load_state(out / CHECKPOINT)
        if (out / CHECKPOINT).exists() or (out / MODEL).exists()
        else None
    )


def check_resumable(run: Run, agent: str, source: Dataset) -> None:
    if run.config["agent"] != agent:
        raise LfdError(f"{run.path}: is a run of {run.config['agent']}; resume it with that agent")
    if run.config["dataset"]["fingerprint"] != source.fingerprint:
        raise LfdError(
            f"{run.path}: was trained on other data than {source.path} holds; "
            f"resume with {run.config['dataset']['path']} as it was, or use --overwrite"
        )


def _resumed(
    run: Run, kind: type[Agent], source: Dataset, layers: list[dict[str, Any]]
) -> Settings:
    """The run's own settings. Only the budget and those of the machine may change."""
    check_resumable(run, agent_name(kind), source)
    # A setting that is newer than the run takes the shared default, not the agent's.
    stored = (
        Settings(build(kind.Config, run.settings), DataConfig(), TrainConfig()).flat()
        | run.settings
    )
    here = {name: value for name, value in stored.items() if name != "tensorboard"}
    before, now = Settings.gather(kind, here).flat(), Settings.gather(kind, here, *layers)
    for name, value in now.flat().items():
        if value != before[name] and name not in FREE_ON_RESUME:
            raise LfdError(
                f"{run.path}: was trained with {flag(name)} {before[name]}, not {value}; "
                "leave the flag out, or use --overwrite"
            )
    return now


def _trainer(kind: type[Agent], settings: Settings, source: Dataset, ranks: Ranks) -> Trainer:
    training, data = settings.training, asdict(settings.data)
    if training.tensorboard:
        import_extra("tensorboard", "tensorboard")
    shared_cache = {"cache_mb": settings.data.cache_mb // max(1, training.workers)}
    samples = Transitions(source, "train", **data | shared_cache)
    if not len(samples):
        raise LfdError(f"{source.path}: no training step has a known action; use other recordings")
    held_out = Transitions(source, "validation", **data | {"cache_mb": 0})
    if not len(held_out):
        log.warning("%s: too small to hold anything out", source.path)
    seed_generators(torch.device("cpu"), training.seed)
    return Trainer(kind(settings.agent, samples.stats()), training, samples, held_out, ranks)


def clear_run(out: Path) -> None:
    """The config goes first, so that no part of an earlier run passes for the next one's."""
    for name in (CONFIG, MODEL, RECIPE, Path(CHECKPOINT).parent, TENSORBOARD):
        remove(out / name)
    for evaluations in [out / EVALUATIONS, *out.glob(f"{EVALUATIONS}-step-[0-9]*")]:
        remove(evaluations)


def _prepare(out: Path, trainer: Trainer, settings: Settings, source: Dataset) -> None:
    """Make the folder ready. This comes last, so that bad input costs no earlier run."""
    if trainer.step == 0:
        clear_run(out)
    elif trainer.progress() < 1 and (out / EVALUATIONS).exists():
        # They are of weights that are about to change.
        shutil.copytree(
            out / EVALUATIONS, out / f"{EVALUATIONS}-step-{trainer.step}", dirs_exist_ok=True
        )
        remove(out / EVALUATIONS)
    for leftover in [*out.glob(".*.tmp"), *(out / CHECKPOINT).parent.glob(".*.tmp")]:
        remove(leftover)
    _describe(out, trainer.agent, settings, source)


def _describe(out: Path, agent: Agent, settings: Settings, source: Dataset) -> None:
    """Write what does not change as the run learns."""
    episodes = source.episodes
    train, validation = splits.split(episodes, settings.data.fold)
    seen = episodes.loc[[span.episode for span in train]]
    from_reset = seen[~seen["continued"]]
    best = (from_reset if len(from_reset) else seen)["score"].idxmax()
    save_state(out / TAPE, {"keys": torch.tensor(source.keys(best))})
    libraries = ("torch", "numpy", "ale-py")
    write_config(
        out,
        {
            "agent": agent_name(type(agent)),
            "own_agent": not type(agent).__module__.startswith("lfd.agents."),
            "settings": settings.flat(),
            "stats": asdict(agent.stats),
            "dataset": {
                "path": str(source.path.resolve()),
                "fingerprint": source.fingerprint,
                "mean_score": float(episodes["score"].mean()),
                "clipped_rewards": bool(episodes["clipped_rewards"].any()),
                "validation_episodes": [span.episode for span in validation],
                # Lets any dataset supply starts that this run has not seen.
                "training_digests": seen["digest"].str[:12].tolist(),
            },
            "online_frames": settings.training.online_frames,
            "versions": {"lfd": __version__, **{name: version(name) for name in libraries}},
        },
    )
