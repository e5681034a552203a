"""Start a run, or go on with one."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lfd.agents import AUTO, agent_name, is_built_in
from lfd.agents.base import Agent
from lfd.agents.online import OnPolicy
from lfd.common.errors import LfdError, log
from lfd.common.files import claim, remove
from lfd.common.threads import torch_threads
from lfd.data.transitions import Transitions
from lfd.runs.migrate import migrate_agent
from lfd.runs.run import CONFIG, METRICS, MODEL, TENSORBOARD, Run
from lfd.store import splits
from lfd.store.dataset import Dataset, has_screens
from lfd.training import folder as folders
from lfd.training.auxiliary import check_auxiliary
from lfd.training.callbacks.base import Callback
from lfd.training.callbacks.checkpoints import Checkpoints, Snapshots
from lfd.training.callbacks.crowding import Crowding
from lfd.training.callbacks.metrics import MetricsFile, TrainingFigures
from lfd.training.callbacks.scores import ScoreChecks
from lfd.training.callbacks.tensorboard import TensorBoard
from lfd.training.callbacks.validation import VALIDATIONS, Validation
from lfd.training.config import Settings
from lfd.training.description import describe, save_tape
from lfd.training.fovea import teach_fovea
from lfd.training.init import Init
from lfd.training.loop import Diverged, Trainer
from lfd.training.machine import cudnn_kernels, default_threads, seed_generators
from lfd.training.presets import observation_for
from lfd.training.ranks import Ranks, join_ranks
from lfd.training.resume import checkpoint, resumed_settings
from lfd.training.sources.choose import make_source
from lfd.training.sources.shards import loader_faults
from lfd.training.unused import warn_of_unread, warn_of_unused

Layers = Sequence[Mapping[str, Any]]
"""Settings, the weakest first."""


def train_agent(
    kind: type[Agent],
    dataset: str | Path,
    out: Path,
    resume: bool,
    overwrite: bool,
    layers: Layers,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
    auto: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """With `quiet`, the settings are lfd's own choice, and draw no warnings. With `auto`, which is
    what the user asked of it, the run goes by that name."""
    started = time.monotonic()
    recordings = Dataset(dataset)
    with join_ranks() as ranks, ExitStack() as held:
        ranks.by_writer(lambda: held.enter_context(claim(out, CONFIG, "run")))
        folder, earlier = ranks.by_writer(lambda: folders.open_folder(out, resume, overwrite))
        held.enter_context(torch.random.fork_rng(devices=[]))
        training = Training(kind, recordings, folder, earlier, layers, ranks, auto)
        config = training.settings.training
        held.enter_context(torch_threads(config.threads or default_threads()))
        held.enter_context(cudnn_kernels(repeatable=config.minutes is None))
        trainer = training.trainer(callbacks, quiet)
        if folder != out and ranks.writes:
            held.enter_context(folders.dropping_failures(out))
        try:
            with loader_faults():
                trainer.run(started)
        except Diverged as error:
            raise _diverged(out, folder, error) from None
        if not trainer.finished:
            raise KeyboardInterrupt(f"{out}: saved at step {trainer.step}; go on with --resume")
        if folder != out:
            ranks.by_writer(lambda: folders.publish(out))
        if not quiet:
            with trainer.learner.playing() as agent:
                warn_of_unread(training.asked, training.settings, agent, training.samples)
        return {"path": str(out)} | ranks.by_writer(lambda: training.result(trainer, Run(out)))


class Training:
    """The parts of one sitting: its settings, its data, and the trainer with its callbacks."""

    def __init__(
        self,
        kind: type[Agent],
        dataset: Dataset,
        folder: Path,
        earlier: Run | None,
        layers: Layers,
        ranks: Ranks,
        auto: Mapping[str, Any] | None = None,
    ) -> None:
        self.kind, self.dataset, self.folder, self.ranks = kind, dataset, folder, ranks
        self.earlier, self.init, self.auto = earlier, None, auto
        self.name = agent_name(kind) if auto is None else AUTO
        self.asked = {name: value for layer in layers for name, value in layer.items()}
        if earlier:
            self.settings = resumed_settings(earlier, kind, self.name, dataset, layers)
            model = earlier.stats.sprite_model
        elif path := Settings.gather(kind, *layers).training.init:
            self.init = Init(path, kind, dataset)
            gathered = Settings.gather(kind, self.init.layer(self.asked), *layers, dataset=dataset)
            self.settings = self.init.unseen_split(gathered)
            model = self.init.sprite_model(self.settings)
        else:
            self.settings, model = Settings.gather(kind, *layers, dataset=dataset), None
        data: dict[str, Any] = asdict(self.settings.data) | {"sprite_model": model}
        if issubclass(kind, OnPolicy):  # the emulator tells lives, even if the recordings do not
            data["life_terminal"] = False
        shared_cache = data["cache_mb"] // max(1, self.settings.training.workers)
        self.samples = Transitions(dataset, "train", **data | {"cache_mb": shared_cache})
        if not len(self.samples):
            raise LfdError(
                f"{dataset.path}: no training step has a known action; use other recordings"
            )
        data["cache_mb"] = 0
        held_out = Transitions(dataset, "validation", **data)
        self.validation = Validation(held_out, self.samples)

    def trainer(self, callbacks: Sequence[Callback], quiet: bool) -> Trainer:
        """Ready to run. The folder is touched last, so that bad input costs no earlier run."""
        settings, config, ranks = self.settings, self.settings.training, self.ranks
        state = ranks.by_writer(lambda: checkpoint(self.folder, config)) if self.earlier else None
        seed_generators(torch.device("cpu"), config.seed)
        agent = self.kind(settings.agent, self.samples.stats())
        if self.earlier and state:
            migrate_agent(agent, self.earlier.config)
        check_auxiliary(agent, settings, self.samples, self.validation.data)
        _check_graph(settings, ranks)
        record = self._record(agent, resumed=state is not None)
        carried = config.online_frames + (record["init"] or {}).get("online_frames", 0)
        source = make_source(agent, settings, self.dataset, self.samples, carried, ranks)
        trainer = Trainer(agent, source, self._callbacks(record, carried, callbacks), config, ranks)
        if state:
            trainer.load_state_dict(state)
        if not quiet:
            if fresh := not state and record["init"] and record["init"]["fresh"]:
                log.warning("these start afresh, not from %s: %s", config.init, ", ".join(fresh))
            asked = set(self.asked)
            if config.init and "held_out" not in asked:
                asked.discard("fold")  # `Init` has said so, if it named other episodes
            warn_of_unused(asked, settings, agent, self.dataset, self.samples)
            self._warn_of_sight(agent)
            splits.warn_of_odd_split(self.dataset, settings.data.fold, settings.data.held_out)
        ranks.by_writer(lambda: self._prepare(trainer, resumed=state is not None))
        return trainer

    def result(self, trainer: Trainer, run: Run) -> dict[str, Any]:
        data, episodes = self.settings.data, self.dataset.episodes
        train, held_out = data.split(episodes)
        step_samples = trainer.config.batch_size * self.settings.agent.members
        checks = [row for row in run.metrics() if row["split"] == "play"]
        return {
            "agent": run.config["agent"],
            "game": self.dataset.game,
            "observation": data.observation,
            "steps": trainer.step,
            "seconds": trainer.seconds,
            "samples_per_second": trainer.step * step_samples / trainer.seconds,
            "players": list(trainer.agent.players()),
            "online_frames": run.config["online_frames"],
            "validation": {k: x for k, x in self.validation.latest.items() if isinstance(x, float)},
            "train_episodes": [s.episode for s in splits.best(episodes, train, data.top_percent)],
            "held_out_episodes": [span.episode for span in held_out],
            "scores": [{"step": row["step"], "score": row.get("score")} for row in checks],
            "kept_step": self.checkpoints.best.get("step", trainer.step),
            "init": trainer.config.init,
            "fresh": run.config["init"] and run.config["init"]["fresh"],
        }

    def _record(self, agent: Agent, resumed: bool) -> dict[str, Any]:
        """Start `agent` from `--init`, unless a checkpoint holds its weights, and describe it."""
        config, before = self.settings.training, self.earlier.config if self.earlier else {}
        init, has_locator = before.get("init"), resumed
        if config.init and not resumed:
            start = self.init or Init(config.init, self.kind, self.dataset)
            init = start.start(agent, config.online_frames)
            has_locator = start.gave_locator(agent)
        asked = before.get("asked") if self.earlier else self.asked
        if not has_locator:
            teach_fovea(agent, self.samples)
        record = describe(agent, self.name, self.settings, self.dataset, init, asked)
        if resumed:
            record |= {key: before[key] for key in ("tilt", "selected_at_step") if key in before}
        return record if self.auto is None else record | {"auto": dict(self.auto)}

    def _warn_of_sight(self, agent: Agent) -> None:
        """Say so where the data keeps an agent from seeing as well as it could."""
        if (model := agent.stats.sprite_model) and not model.avatar:
            log.warning(
                "no sprite follows the joystick, so all are measured from the screen's middle"
            )
        lacking = int((~has_screens(self.dataset.episodes)).sum())
        if lacking and is_built_in(self.kind) and observation_for([self.asked], None) == "sprites":
            log.warning(
                "%s: %d episode(s) have no full screens, so this run sees grey pictures, which "
                "teach far less than sprites",
                *(self.dataset.path, lacking),
            )

    def _callbacks(
        self, record: dict[str, Any], carried_frames: int, own: Sequence[Callback]
    ) -> list[Callback]:
        config, folder = self.settings.training, self.folder
        checks = ScoreChecks(config, carried_frames)

        def now(trainer: Trainer) -> dict[str, Any]:
            frames = checks.online_frames(trainer)
            return record | {"online_frames": frames, "finished": trainer.finished}

        self.checkpoints = Checkpoints(folder, now)
        return [
            MetricsFile(folder / METRICS),
            *([TensorBoard(folder / TENSORBOARD)] if config.tensorboard else []),
            Crowding(),
            TrainingFigures(),
            self.validation,
            checks,
            *([Snapshots(folder, now, config.checks or VALIDATIONS)] if config.snapshots else []),
            *(own if self.ranks.writes else []),
            self.checkpoints,
        ]

    def _prepare(self, trainer: Trainer, resumed: bool) -> None:
        if not resumed:
            folders.clear_run(self.folder)
        elif not trainer.step:
            remove(self.folder / MODEL)  # an older lfd saved the untrained weights
        elif not trainer.finished:
            folders.set_evaluations_aside(self.folder, trainer.step)
        folders.remove_leftovers(self.folder)
        save_tape(self.folder, self.settings, self.dataset)


def _check_graph(settings: Settings, ranks: Ranks) -> None:
    obstacles = {
        "torchrun": ranks.size > 1,
        "learning in the emulator": settings.plays,
        "--auxiliary": settings.agent.auxiliary,
    }
    for name, present in obstacles.items():
        if present and settings.training.cuda_graph:
            raise LfdError(f"--cuda-graph cannot replay the steps of {name}; leave it out")


def _diverged(out: Path, folder: Path, error: Diverged) -> Diverged:
    if folder != out:
        kept = "the earlier run is kept"
    else:
        kept = "the last good checkpoint is kept" if (out / MODEL).exists() else "nothing is kept"
    return Diverged(
        f"{out}: {error}, and {kept}; train again with --overwrite and a lower --learning-rate"
    )
