"""`lfd train`: start or resume a run, and write its `config.json`."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from lfd import __version__
from lfd.agents import AUTO, agent_name
from lfd.agents.base import Agent
from lfd.agents.online import ReplayAgent
from lfd.agents.ppo import Ppo
from lfd.common import ledger, own_code
from lfd.common.errors import LfdError, log
from lfd.common.files import claim, json_checksum
from lfd.common.threads import torch_threads
from lfd.data.transitions import Transitions
from lfd.runs.config import (
    CHECKPOINT,
    CONFIG,
    METRICS,
    MODEL,
    TAPE,
    TENSORBOARD,
    read_settings,
    write_code,
)
from lfd.runs.migrate import migrate_checkpoint, stored_result
from lfd.runs.migrate_networks import migrate_agent
from lfd.runs.run import Run
from lfd.runs.seen import Seen
from lfd.runs.tensors import load_state, save_state
from lfd.store.dataset import Dataset
from lfd.training import auto, checks, presets
from lfd.training import folder as folders
from lfd.training.callbacks.checkpoints import Checkpoints, ScoreChecks, Snapshots
from lfd.training.callbacks.crowding import Crowding
from lfd.training.callbacks.logs import MetricsFile, RowFunction, TensorBoard, TrainingMetrics
from lfd.training.callbacks.validation import Validation
from lfd.training.config import Settings, named_agent
from lfd.training.detours import DetourLoop
from lfd.training.fovea import teach_fovea
from lfd.training.init import Init
from lfd.training.machine import cudnn_kernels, default_threads, find_device, seed_generators
from lfd.training.offline import Demonstrations, OfflineLoop
from lfd.training.online import OnPolicyLoop, ReplayLoop
from lfd.training.ranks import Ranks, join_ranks
from lfd.training.trainer import Callback, Diverged, Trainer

LIBRARIES = ("torch", "numpy", "ale-py")
MIN_BUDGET_SHARE = 1 / 20
"""A run under `--minutes` that makes less than this share of the default steps is refused."""


def train(
    agent: str | type[Agent],
    dataset: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    callbacks: Sequence[Callback | Callable[[dict[str, Any]], object]] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train an agent on a dataset. Ctrl-C saves the run.

    Args:
        agent: An agent's name, `auto`, `FILE.py:CLASS` or, from Python, a class of your own.
        dataset: The dataset's folder.
        out: The run's folder.
        config: A TOML file of settings, which flags override.
        resume: Continue the run in OUT, if there is one. The budget counts from its beginning.
        overwrite: Replace the run in OUT, once the new one is finished.
        trust_code: Run the Python files that the run of --resume or --init keeps.
        callbacks: `Callback`s, or functions that are given each row of `metrics.jsonl`.
    """
    if resume and overwrite:
        raise LfdError("--resume and --overwrite are both given; choose one")
    for wrong in (each for each in callbacks if isinstance(each, type)):
        raise LfdError(f"train: callbacks holds the class {wrong.__name__}; pass an instance of it")
    file = read_settings(config, trust_code) if config else {}
    layers = [*map(own_code.with_pins, [file, settings])]
    own = [each if isinstance(each, Callback) else RowFunction(each) for each in callbacks]
    try:
        return _train(agent, dataset, Path(out), resume, overwrite, trust_code, layers, own)
    finally:
        if torch.cuda.is_initialized():  # give its memory back
            gc.collect()
            torch.cuda.empty_cache()


def _train(
    agent: str | type[Agent],
    dataset: str | Path,
    out: Path,
    resume: bool,
    overwrite: bool,
    trust_code: bool,
    layers: list[dict[str, Any]],
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    started = time.monotonic()
    kind, pin = None, None
    if agent != AUTO:
        kind, pin = named_agent(agent) if isinstance(agent, str) else (agent, None)
    named = {pin, *own_code.pins_in(layers[0]), *own_code.pins_in(layers[1])}

    def opened(path: Any) -> Run:
        """What this command names has been run already, so it needs no trust."""
        run = Run(path, trust_code)
        run.trusted |= run.code.keys() & named
        return run

    name, recordings = agent_name(kind) if kind else AUTO, Dataset(dataset)
    with join_ranks() as ranks, ExitStack() as held:
        ranks.by_writer(lambda: held.enter_context(claim(out, CONFIG, "run")))
        folder, earlier = ranks.by_writer(lambda: folders.open_folder(out, resume, overwrite))
        if earlier := earlier and opened(earlier.path):
            checks.check_resumable(earlier, name, recordings)
            checks.check_code(earlier, kind, pin, layers[0] | layers[1])
            if result := stored_result(earlier.path, earlier.config, layers[0] | layers[1]):
                return result | {"path": str(out)}
        facts: dict[str, Any] = {}
        if kind is None:
            kind, layers, facts = auto.choose(recordings, layers, earlier)
        with torch.random.fork_rng([]):
            training = Training(kind, name, recordings, folder, earlier, layers, ranks, opened)
        device = find_device(training.config.device)
        held.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        held.enter_context(torch_threads(training.config.threads or default_threads()))
        held.enter_context(cudnn_kernels(repeatable=training.config.minutes is None))
        training.prepare(callbacks, facts | ({"agent_code": pin} if pin else {}))
        if folder != out and ranks.writes:
            held.enter_context(folders.dropping_failures(out))
        training.run(started, out)
        facts = ranks.by_writer(lambda: auto.finish(folder, training.trainer.step)) if facts else {}
        if folder != out:
            ranks.by_writer(lambda: folders.publish(out))
        return ranks.by_writer(lambda: training.result(Run(out))) | facts


class Training:
    """The settings, data and trainer of one call of `train`."""

    def __init__(
        self,
        kind: type[Agent],
        name: str,
        dataset: Dataset,
        folder: Path,
        earlier: Run | None,
        layers: Sequence[Mapping[str, Any]],
        ranks: Ranks,
        opened: Callable[[Any], Run],
    ) -> None:
        self.opened = opened
        self.kind, self.name, self.dataset, self.folder = kind, name, dataset, folder
        self.earlier, self.ranks, self.init, sprite_model = earlier, ranks, None, None
        self.asked = {setting: value for layer in layers for setting, value in layer.items()}
        if earlier:
            self.settings = checks.resumed_settings(earlier, kind, layers, dataset)
            sprite_model = earlier.stats.sprite_model
        elif self.asked.get("init"):
            self.init = Init(self.asked["init"], kind, dataset, opened)
            gathered = Settings.gather(kind, self.init.layer(self.asked), *layers, dataset=dataset)
            self.settings = self.init.unseen_split(gathered)
            sprite_model = self.init.sprite_model(self.settings)
        else:
            self.settings = Settings.gather(kind, *layers, dataset=dataset)
        self.config = self.settings.training
        data: dict[str, Any] = asdict(self.settings.data) | {"sprite_model": sprite_model}
        if issubclass(kind, Ppo):  # lost lives come from the emulator; recordings may lack them
            data["life_terminal"] = False
        with torch_threads(self.config.threads):
            self.samples = Transitions(dataset, "train", **data)
            data["cache_mb"] = 0
            held_out = Transitions(dataset, "validation", **data)
        if not len(self.samples):
            raise LfdError(
                f"{dataset.path}: no training step has a known action; use other recordings"
            )
        self.validation = Validation(held_out, self.samples)

    def prepare(self, callbacks: Sequence[Callback], facts: dict[str, Any]) -> None:
        """Make the trainer. The folder is touched last, so bad input harms no earlier run."""
        config, folder, ranks = self.config, self.folder, self.ranks
        state = ranks.by_writer(self._checkpoint)
        seed_generators(torch.device("cpu"), config.seed)
        agent = self.kind(self.settings.agent, self.samples.stats())
        checks.check_rewards(agent, self.settings, self.samples._dataset)
        checks.check_auxiliary(agent, self.settings, self.samples, self.validation.data)
        self.record = self._start(agent, resumed=state is not None) | facts
        if self.record["own_agent"]:
            self.record["class_checksum"] = own_code.class_checksum(self.kind)
            self.record["players"] = list(agent.players())  # `compare` runs no code
        self.score_checks = ScoreChecks(config, sum(self.record["ledger"].values()))
        self.checkpoints = Checkpoints(folder, self._describe)
        callbacks = [
            MetricsFile(folder / METRICS),
            *([TensorBoard(folder / TENSORBOARD)] if config.tensorboard else []),
            *(Crowding(), TrainingMetrics(), self.validation, self.score_checks),
            Snapshots(folder, self._describe, config),
            *(callbacks if ranks.writes else []),
            self.checkpoints,
        ]
        self.trainer = Trainer(agent, self._loop(agent), callbacks, config, ranks)
        if state:
            self.trainer.load_state_dict(state)
        ranks.by_writer(lambda: self._prepare_folder(resumed=state is not None))
        if ranks.writes:
            checks.warn(self.asked, self.settings, agent, self.samples)

    def run(self, started: float, out: Path) -> None:
        trainer = self.trainer
        try:
            trainer.run(started)
        except Diverged as error:
            kept = "the last good checkpoint" if (out / MODEL).exists() else "nothing"
            raise Diverged(
                f"{out}: {error}, and {kept if self.folder == out else 'the earlier run'} is kept; "
                "train again with --overwrite and a lower --learning-rate"
            ) from None
        if not trainer.finished:
            raise KeyboardInterrupt(f"{out}: saved at step {trainer.step}; go on with --resume")
        if self._too_short():
            raise LfdError(
                f"{out}: --minutes {self.config.minutes:g} allowed only {trainer.step} step(s), "
                "too few to learn in; go on with --resume and more --minutes, or with --steps"
            )

    def result(self, run: Run) -> dict[str, Any]:
        trainer, latest, init = self.trainer, self.validation.latest, run.config["init"]
        samples = trainer.step * self.config.batch_size * self.settings.agent.members
        score_checks = [row for row in run.metrics() if row["split"] == "play"]
        return {
            "path": str(run.path),
            "agent": self.name,
            "game": self.dataset.game,
            "observation": self.settings.data.observation,
            "steps": trainer.step,
            "seconds": trainer.seconds,
            "samples_per_second": samples / trainer.seconds,
            "players": list(trainer.agent.players()),
            "online_frames": run.config["online_frames"],
            "online_frames_by_use": ledger.by_use(run.ledger),
            "validation": {name: x for name, x in latest.items() if isinstance(x, float)},
            "train_episodes": [span.episode for span in self.samples._table.spans],
            "held_out_episodes": run.config["dataset"]["validation_episodes"],
            "scores": [
                {"step": row["step"], "score": row["score"]}
                for row in score_checks
                if "score" in row
            ],
            "kept_step": self.checkpoints.best.get("step") or trainer.step,
            "init": self.config.init,
            "fresh": init and init["fresh"],
            "code": [*run.code.values()],
        }

    def _checkpoint(self) -> dict[str, Any] | None:
        """The state to resume from; None for a new run, or one that was stopped before saving."""
        if not (self.earlier and any((self.folder / f).exists() for f in (CHECKPOINT, MODEL))):
            return None
        state = migrate_checkpoint(load_state(self.folder / CHECKPOINT))
        # After an offline phase, --steps counts that alone.
        if state["step"] > (self.config.steps or state["step"]) and not state["feed"].get("frames"):
            raise LfdError(f"{self.folder}: has made {state['step']} steps already; raise --steps")
        return state

    def _start(self, agent: Agent, resumed: bool) -> dict[str, Any]:
        """Initialise `agent`'s weights. Returns the content of `config.json` before any step."""
        config, dataset, settings = self.config, self.dataset, self.settings.flat()
        if self.earlier and resumed:
            migrate_agent(agent, before := self.earlier.config)
            # The checkpoint holds the frames that this run played to learn.
            own = [f"{use}:{before['id']}" for use in ("learning", "detours", "score_checks")]
            carried = {key: x for key, x in self.earlier.ledger.items() if key not in own}
            return before | {"settings": settings, "ledger": carried}
        init = self.init
        if config.init and not init:
            init = Init(config.init, self.kind, dataset, self.opened)
        origin = init.start(agent) if init else None
        if not (init and init.gave_locator(agent)):
            teach_fovea(agent, self.samples)
        train, held_out = (
            [s.episode for s in x] for x in self.settings.data.split(dataset.episodes)
        )
        # Episodes that were ranked by their scores cost their frames, even if they were left out.
        ranked = [span.episode for span in self.settings.data.candidates(dataset.episodes)]
        carried = dataset.ledger(ranked + held_out * (config.keep == "best"))
        seen = Seen.of(dataset, train, held_out)
        if init:
            seen, carried = seen | init.seen(), ledger.merged(carried, init.run.ledger)
        return {
            "id": json_checksum([self.name, settings, dataset.fingerprint, carried])[:12],
            "agent": self.name,
            "own_agent": not self.kind.__module__.startswith("lfd.agents."),
            "settings": settings,
            "asked": sorted(self.asked),
            "stats": asdict(agent.stats),
            "dataset": {
                "path": str(dataset.path.resolve()),
                "fingerprint": dataset.fingerprint,
                "mean_score": float(dataset.episodes["score"].mean()),
                "clipped_rewards": bool(dataset.episodes["clipped_rewards"].any()),
                "episodic_life": bool(dataset.episodes["episodic_life"].any()),
                "validation_episodes": held_out,
                **seen.record(),  # lets any dataset supply starts that this run has not seen
            },
            "init": origin,
            "ledger": ledger.with_settings(carried, config.online_frames),
            "versions": {"lfd": __version__, **{name: version(name) for name in LIBRARIES}},
        }

    def _loop(self, agent: Agent) -> OfflineLoop:
        config, ranks, frames = self.config, self.ranks, getattr(agent.config, "frames", None)
        size = config.batch_size * agent.config.members  # each member gets a batch
        if config.detours:
            return DetourLoop(agent, self.samples, config, ranks, size)
        demonstrations = Demonstrations(self.samples, config, ranks, size)
        carried = sum(self.record["ledger"].values())
        if frames and frames < carried + ranks.size:
            raise LfdError(
                f"--frames is {frames}, but the run starts with {carried} online frames, which "
                "count too; raise it"
            )
        parts = demonstrations, self.settings.data, frames - carried if frames else float("inf")
        if isinstance(agent, Ppo):
            return OnPolicyLoop(agent, *parts, offline_first=self.settings.learns_offline)
        if isinstance(agent, ReplayAgent) and frames:
            return ReplayLoop(agent, *parts, offline_first=self.settings.learns_offline)
        return OfflineLoop(demonstrations)

    def _describe(self, trainer: Trainer) -> dict[str, Any]:
        """The present content of `config.json`. Score checks count as online frames if they
        chose the weights, or if a callback stopped the run."""
        origin, checked = self.record["id"], self.score_checks
        own = {f"{'detours' if self.config.detours else 'learning'}:{origin}": trainer.loop.frames}
        checks_key = f"score_checks:{origin}"
        counted = self.earlier is not None and checks_key in self.earlier.ledger
        if counted or self.config.keep == "score" or trainer.stopped:
            own[checks_key] = checked.check_frames
        frames = ledger.merged(self.record["ledger"], own)
        finished = trainer.finished and not self._too_short()
        now = {"ledger": frames, "online_frames": sum(frames.values()), "finished": finished}
        return self.record | now

    def _too_short(self) -> bool:
        if not self.config.minutes or self.trainer.stopped:
            return False
        usual = presets.default_steps(self.samples._table.spans, self.settings.samples_per_step)
        return self.trainer.step < max(2, MIN_BUDGET_SHARE * min(usual, 4000))

    def _prepare_folder(self, resumed: bool) -> None:
        if not resumed:
            folders.clear_run(self.folder)
            if fresh := self.record["init"] and self.record["init"]["fresh"]:
                log.warning(
                    "these start afresh, not from %s: %s", self.config.init, ", ".join(fresh)
                )
            save_state(self.folder / TAPE, {"keys": torch.tensor(_best_actions(self.samples))})
        elif not self.trainer.finished:
            folders.set_evaluations_aside(self.folder, self.trainer.step)
        write_code(self.folder, self.record)
        folders.remove_leftovers(self.folder)


def _best_actions(samples: Transitions) -> Any:
    """The `tape`: the actions of the best training episode, as far as it was trained on."""
    dataset, spans = samples._dataset, samples._table.spans
    rows = dataset.episodes
    ranks = rows.assign(from_reset=~rows["continued"])[["human", "from_reset", "score"]]
    best = max(spans, key=lambda span: tuple(ranks.loc[span.episode]))
    return dataset.keys(best.episode)[: best.stop * rows.at[best.episode, "frame_skip"]]
