"""Checkpoints, the model's weights, snapshots and score checks."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lfd.common.files import remove
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import merit, play_all
from lfd.play.starts import Starts
from lfd.runs.config import CHECKPOINT, METRICS, MODEL, SNAPSHOTS, TAPE, write_code, write_config
from lfd.runs.tensors import save_state
from lfd.training.config import DEFAULT_CHECKS, TrainConfig, first_seed
from lfd.training.trainer import Callback, Row, Trainer

CHECKPOINT_SECONDS = 30

Describe = Callable[[Trainer], dict[str, Any]]
"""Gives the run's config as it stands."""


class Checkpoints(Callback):
    """Must be the last callback, so that a checkpoint holds the others' state after its step."""

    _saved = ("best",)

    def __init__(self, folder: Path, describe: Describe) -> None:
        self.folder, self.describe = folder, describe
        self.best: dict[str, Any] = {}
        """What `--keep` has chosen: its `weights`, their `step`, and their `loss` or `score`."""
        self._saved_at = 0.0

    def on_start(self, trainer: Trainer) -> None:
        self._save(trainer)

    def on_step(self, trainer: Trainer) -> None:
        due = trainer.at_interval and trainer.seconds - self._saved_at > CHECKPOINT_SECONDS
        if due or trainer.finished or trainer.interrupted:
            self._save(trainer)

    def on_metrics(self, trainer: Trainer, row: Row) -> None:
        match trainer.config.keep, row:
            case "best", {"split": "validation", "loss": float(loss)}:
                if loss < self.best.get("loss", math.inf):
                    self._keep(trainer, loss=loss)
            case "score", {"split": "play", "score": float(score)}:
                stalled, best = row.get("stalled", 0), self.best
                if (-stalled, score) >= (
                    -best.get("stalled", 0),
                    best.get("score", -math.inf),
                ) or not best:
                    self._keep(trainer, score=score, stalled=stalled)

    def _keep(self, trainer: Trainer, **metrics: float) -> None:
        weights = {name: tensor.clone() for name, tensor in trainer.agent.state_dict().items()}
        self.best = {**metrics, "step": trainer.step, "weights": weights}

    def _save(self, trainer: Trainer) -> None:
        trainer.check_weights()
        trainer.ranks.by_writer(lambda: self._write(trainer))
        self._saved_at = trainer.seconds

    def _write(self, trainer: Trainer) -> None:
        kept = {"kept_step": self.best["step"]} if self.best.get("step") else {}
        # The config goes first, so that a crash cannot leave weights whose frames are uncounted.
        write_config(self.folder, self.describe(trainer) | kept)
        save_state(self.folder / CHECKPOINT, trainer.state_dict())
        if trainer.step:  # untrained weights must never pass for a run
            save_state(self.folder / MODEL, self.best.get("weights") or trainer.agent.state_dict())


class Periodic(Callback):
    """Acts `times` times, at equal shares of the budget. The last is at the run's end."""

    def __init__(self, times: int) -> None:
        self.times, self._passed = times, 0

    def act(self, trainer: Trainer) -> None:
        """Only the writing rank does this."""
        raise NotImplementedError

    def on_start(self, trainer: Trainer) -> None:
        self._passed = self._reached(trainer)

    def on_step(self, trainer: Trainer) -> None:
        if self.times and (self._reached(trainer) > self._passed or trainer.finished):
            self._passed += 1  # after one long step, the next ones catch up
            trainer.check_weights()
            with trainer.clock_stopped():
                trainer.ranks.by_writer(lambda: self.act(trainer))

    def _reached(self, trainer: Trainer) -> int:
        return int(trainer.progress * self.times + 1e-9)


class Snapshots(Periodic):
    """Keeps weights as runs of their own in RUN/snapshots: `step-N` under `--snapshots`, and the
    offline player as `clone` when it goes online."""

    def __init__(self, folder: Path, describe: Describe, config: TrainConfig) -> None:
        super().__init__((config.evaluations or DEFAULT_CHECKS) * config.snapshots)
        self.folder, self.describe = folder, describe

    def on_start(self, trainer: Trainer) -> None:
        super().on_start(trainer)
        for snapshot in (self.folder / SNAPSHOTS).glob("step-*") if trainer.ranks.writes else ():
            step = snapshot.name.removeprefix("step-")
            if step.isdecimal() and int(step) > trainer.step:  # later than the checkpoint
                remove(snapshot)

    def act(self, trainer: Trainer) -> None:
        self._write(trainer, f"step-{trainer.step}")

    def _on_online(self, trainer: Trainer) -> None:
        trainer.ranks.by_writer(lambda: self._write(trainer, "clone"))

    def _write(self, trainer: Trainer, name: str) -> None:
        snapshot = self.folder / SNAPSHOTS / name
        save_state(snapshot / MODEL, trainer.agent.state_dict())
        for file in (TAPE, METRICS):
            shutil.copyfile(self.folder / file, snapshot / file)
        write_code(snapshot, config := self.describe(trainer))
        write_config(snapshot, config | {"finished": True, "snapshot": trainer.step})


PARALLEL_GAMES = 8


class ScoreChecks(Periodic):
    """The default player plays the same no-op starts each time, so that checks are paired."""

    _saved = ("check_frames",)

    def __init__(self, config: TrainConfig, earlier_frames: int) -> None:
        super().__init__(config.evaluations)
        self.config, self.earlier_frames = config, earlier_frames
        self.check_frames = 0

    def act(self, trainer: Trainer) -> None:
        games, frames = self.config.evaluation_episodes, self.config.evaluation_frames
        protocol = Protocol(max_frames=frames, stuck_frames=max(1, frames // 4))
        first = first_seed("score checks", self.config.seed)
        starts = [Starts(protocol).make(first + number) for number in range(games)]
        with trainer.learner.playing() as agent:
            policy = AgentPolicy(agent, next(iter(agent.players())), min(games, PARALLEL_GAMES))
            results = play_all(policy, protocol, starts, 1, "score")
        self.check_frames += sum(result["frames"] for result in results)
        self.check_frames += sum(len(start.keys) for start in starts)
        scores = [result["score"] for result in results]
        learnt_from = self.earlier_frames + trainer.loop.frames
        rank, score = merit(results, protocol, agent.stats)
        trainer.log(
            "play", {"score": score, "scores": scores, "stalled": -rank, "frames": learnt_from}
        )
