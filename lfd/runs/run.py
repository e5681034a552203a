"""A run's folder. It holds all that is needed to play, and can be moved."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lfd.agents import agent_class
from lfd.agents.base import Agent
from lfd.batch import DataStats
from lfd.common import own_code
from lfd.common.errors import LfdError, log, reading, unknown
from lfd.common.files import json_checksum, read_record, write_record
from lfd.common.settings import build
from lfd.runs.config import (
    CHECKPOINT,
    EVALUATION_VERSION,
    EVALUATIONS,
    METRICS,
    MODEL,
    TAPE,
    code_files,
    read_config,
)
from lfd.runs.migrate import old_seen
from lfd.runs.migrate_networks import migrate_agent, migrate_weights
from lfd.runs.seen import Seen
from lfd.runs.tensors import load_state, load_with_checksum, peek
from lfd.sprites.model import SpriteModel
from lfd.store.dataset import Dataset


def checked_metrics(path: Path, extent: dict[str, Any]) -> bytes:
    """The start of `metrics.jsonl` that a checkpoint covers, checked against its checksum."""
    advice = "restore it, or train again"
    with reading(path, advice):
        content = path.read_bytes()[: extent["bytes"]]
    if hashlib.sha256(content).hexdigest() != extent["sha256"]:
        raise LfdError(f"{path}: damaged (its checksum differs); {advice}")
    return content


def own_player(agent: Agent, name: str | None = None) -> str:
    """The name of one of the agent's players, by default its first."""
    players = list(agent.players())
    if name and name not in players:
        raise unknown("player", name, players)
    return name or players[0]


def evaluation_name(result: dict[str, Any]) -> str:
    """Results share a file's name if they share player, play settings, look-ahead and protocol."""
    protocol, player = result["protocol"], re.sub(r"\W", "_", result["player"])
    changed = {key: result[key] for key in ("play_settings", "lookahead") if result.get(key)}
    return f"{player}-{protocol['starts']}-{json_checksum(protocol | changed)[:8]}.json"


class Run:
    def __init__(self, path: str | Path, trust_code: bool = False) -> None:
        self.path = Path(path)
        self.config = read_config(self.path)
        self.code = code_files(self.config)
        self.trusted = set(self.code if trust_code else ())
        """The pinned names of the code that may be run."""
        self.ledger: dict[str, int] = self.config["ledger"]
        self.settings: dict[str, Any] = self.config["settings"]
        stats = _tupled(self.config["stats"])
        if stats.get("sprite_model"):
            stats["sprite_model"] = SpriteModel.read(stats["sprite_model"])
        self.stats = DataStats(**stats)
        self._played: str | None = None
        """The checksum of the weights that `agent()` loaded. Training may replace them later."""
        self._warned = False

    @property
    def untrained(self) -> bool:
        """Whether training ended before any step was saved."""
        if not (self.path / CHECKPOINT).exists():
            return not ((self.path / MODEL).exists() or self.config["finished"])
        with suppress(LfdError):  # a damaged checkpoint must not stop the run from playing
            return peek(self.path / CHECKPOINT)[0].get("step") == 0
        return False

    def run_code(self, pin: str) -> Any:
        """A class or function from the run's own copy of a user's file."""
        if pin not in self.trusted:
            raise LfdError(
                f"{self.path}: needs to run its file {self.code[pin]}; read that, and add "
                "--trust-code if you trust it"
            )
        own_code.run(self._source(pin), str(self.path / self.code[pin]))
        return own_code.resolve(pin)

    def agent_class(self, own: type[Agent] | None = None) -> type[Agent]:
        """A user's class is `own`, or else comes from the file that the run keeps."""
        name = self.config["agent"]
        if self.settings["encoder"] in self.code:
            self.run_code(self.settings["encoder"])
        if not self.config["own_agent"]:
            return agent_class(self.config.get("played_by", name))  # `auto` names its choice
        if own is None and self.config.get("agent_code") in self.code:
            return self.run_code(self.config["agent_code"])
        if own is None or own.__name__ != name:
            raise LfdError(
                f"{self.path}: was trained with your own class {name}; "
                f"open it from Python, and pass agent={name}"
            )
        return own

    def edits(self, own: type[Agent] | None) -> str | None:
        """The checksum of the class `own`, if it is known to differ from the one that trained."""
        now = own_code.class_checksum(own) if own else None
        return None if self.config.get("class_checksum") in (None, now) else now

    def agent(self, own: type[Agent] | None = None) -> Agent:
        """The trained agent, on the CPU and ready to play."""
        kind = self.agent_class(own)
        agent = kind(build(kind.Config, self.settings), self.stats)
        migrate_agent(agent, self.config)
        weights, self._played = self._weights()
        if not self.config["finished"]:
            log.warning("%s: its training is unfinished; these are its latest weights", self.path)
        with reading(self.path / MODEL, "open it with the agent that was trained"):
            agent.load_state_dict(migrate_weights(agent, self.config, weights))
        return agent.eval().requires_grad_(False)

    def trained_on(self, dataset: Dataset) -> pd.Series:
        """For each of a dataset's episodes, whether this run, or one that it started from, learnt
        from it. An episode is also recognised in another import of the same recording."""
        return self.seen(dataset).among(dataset)

    def seen(self, dataset: Dataset) -> Seen:
        """The digests and hashes that identify the training episodes in any dataset."""
        own = self.config["dataset"]
        return Seen.read(own) if "training_marks" in own else old_seen(own, dataset, self.tape)

    def tape(self) -> np.ndarray:
        """The best training demonstration's actions: a full-set id for each frame."""
        return load_state(self.path / TAPE)["keys"].numpy()

    def metrics(self) -> list[dict[str, Any]]:
        if (self.path / CHECKPOINT).parent.exists():
            checked_metrics(self.path / METRICS, load_state(self.path / CHECKPOINT)["logged"])
        with reading(self.path / METRICS):
            # What follows the last line break is a line that a killed run did not finish.
            return [json.loads(line) for line in (self.path / METRICS).read_text().split("\n")[:-1]]

    def save_evaluation(self, result: dict[str, Any]) -> None:
        """Write a result to `evaluations/`, replacing an earlier one of the same name."""
        name = evaluation_name(result)
        record = result | {"weights": self._played or self._checksum()}
        try:
            write_record(self.path / EVALUATIONS / name, "evaluation", EVALUATION_VERSION, record)
        except OSError as error:  # a run may be read-only
            log.warning("%s: the evaluation was not saved (%s)", self.path, error.strerror)

    def evaluations(self) -> list[dict[str, Any]]:
        """The saved evaluations of the present weights, the oldest first."""
        saved, now = self._saved_evaluations(), self._checksum()
        current = [result for result in saved if not now or result.get("weights") in (None, now)]
        if len(current) < len(saved) and not self._warned:
            self._warned = True
            log.warning(
                "%s: %d evaluation(s) are of earlier weights, and are left out; evaluate it again",
                self.path,
                len(saved) - len(current),
            )
        return current

    def verify(self) -> int:
        """Check every file, and count them. A run may do without its checkpoint."""
        self._weights()
        self.tape()
        self.metrics()
        others = [*map(self._source, self.code), *self._saved_evaluations()]
        return 4 + (self.path / CHECKPOINT).exists() + len(others)

    def _source(self, pin: str) -> bytes:
        with reading(path := self.path / self.code[pin], "restore it"):
            source = path.read_bytes()
        if not pin.endswith(own_code.checksum(source)):
            raise LfdError(f"{path}: is not the file that the run was trained with; restore it")
        return source

    def _saved_evaluations(self) -> list[dict[str, Any]]:
        files = sorted((self.path / EVALUATIONS).glob("*.json"), key=lambda f: f.stat().st_mtime_ns)
        return [read_record(file, "evaluation", EVALUATION_VERSION) for file in files]

    def _checksum(self) -> str | None:
        """The checksum of the model file, or None if that file has been deleted."""
        return peek(self.path / MODEL)[1] if (self.path / MODEL).exists() else None

    def _weights(self) -> tuple[dict[str, Any], str]:
        if self.untrained:
            raise LfdError(
                f"{self.path}: holds no trained weights yet; go on with lfd train --resume"
            )
        return load_with_checksum(self.path / MODEL)


def _tupled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tupled(item) for key, item in value.items()}
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
