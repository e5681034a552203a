"""Train and score one run of a sweep, keeping what is already done."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import lfd
from lfd.common import own_code
from lfd.common.errors import LfdError
from lfd.common.files import file_checksum, json_checksum, read_record, remove, write_record
from lfd.play.protocol import Protocol
from lfd.results.scores import REFERENCES, TRAINED, saved_results
from lfd.runs.config import CONFIG, MODEL, TAPE
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.config import MACHINE_SETTINGS

Table = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """An [evaluate] table. The reference players are always added to its `player`."""

    protocol: Protocol
    player: str | None
    starts_from: dict[str, Path]
    """By game: the dataset that gives every cell its starts, in place of the cell's own."""


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    folder: Path
    agent: str
    dataset: Path
    settings: Table
    asked: frozenset[str]
    """The settings that the sweep's file gives. The others are defaults."""
    evaluations: list[Evaluation]
    folds: int | None = None
    trust_code: bool = False

    @property
    def device(self) -> str:
        return self.settings.get("device", "auto")

    def run(self, cores: int) -> dict[str, Any]:
        """Train and evaluate, skipping whatever is already done."""
        cores = self.settings.get("threads") or cores
        trained = self._train(cores)
        played = sum(self._evaluate(evaluation, cores) for evaluation in self.evaluations)
        return {"path": str(self.folder), "trained": trained, "evaluations_played": played}

    def _train(self, cores: int) -> bool:
        with suppress(LfdError, OSError):  # in any doubt, `train` checks the run itself
            if read_record(self.folder / TRAINED, "cell", 1)["digest"] == self._digest():
                return False
        remove(self.folder / TRAINED)
        # A line that was removed from the file counts as a change, but a new default does not.
        names = self.asked | self._asked_before()
        settings: Table = {k: x for k, x in self.settings.items() if k in names}
        settings |= {"threads": cores, "trust_code": self.trust_code}
        lfd.train(self.agent, self.dataset, out=self.folder, resume=True, **settings)
        record = {"digest": self._digest(), "folds": self.folds}
        write_record(self.folder / TRAINED, "cell", 1, record)
        return True

    def _asked_before(self) -> set[str]:
        config = Run(self.folder).config if (self.folder / CONFIG).exists() else {}
        if record := config.get("auto"):  # format 1 has a result, and lists defaults too
            return set() if "result" in record else set(record["asked"])
        return set(config.get("asked") or ())

    def _named(self) -> list[str]:
        """What may name a file."""
        return [self.agent, str(self.settings.get("encoder")), *self.settings.get("weigh_by", ())]

    def _digest(self) -> str:
        asked = {name: self.settings[name] for name in self.asked - MACHINE_SETTINGS}
        files = [self.folder / name for name in (CONFIG, MODEL, TAPE)]
        files += filter(None, map(file_of, self._named()))
        checksums = [file_checksum(file) for file in files]
        return json_checksum([self.agent, Dataset(self.dataset).fingerprint, asked, checksums])

    def _evaluate(self, evaluation: Evaluation, cores: int) -> int:
        protocol, asked, played = evaluation.protocol, evaluation.player, 0
        run = Run(self.folder, self.trust_code)  # what the sweep's file names needs no trust
        run.trusted |= {own_code.pin(x) for x in self._named() if own_code.is_named(x)}
        own = list(run.agent().players())
        source = Dataset(evaluation.starts_from.get(run.stats.game, self.dataset))
        saved = partial(_saved, protocol=protocol, starts=source.fingerprint)
        for player in [*{None: own[:1], "all": own}.get(asked, [str(asked)]), *REFERENCES]:
            if saved(run, player):
                continue
            if player in REFERENCES and (shared := self._shared(run, player, saved)):
                facts = {name: run.config[name] for name in ("agent", "online_frames")}
                run.save_evaluation(shared | facts | {"run": str(self.folder)})
                continue
            rules: Table = asdict(protocol) | (
                {"dataset": source.path} if protocol.has_prefix else {}
            )
            lfd.evaluate(self.folder, player=player, workers=cores, trust_code=True, **rules)
            if not saved(run, player):
                raise LfdError(f"the scores of {player} could not be saved; check the disk")
            played += 1
        return played

    def _shared(self, run: Run, player: str, saved: Callable[..., Any]) -> Table | None:
        """A reference player's result from a cell with the same split, frame skip and actions."""

        def inputs(run: Run) -> tuple[object, ...]:
            tape = run.tape().tobytes() if player == "tape" else None  # a subset has its own
            return (
                run.config["dataset"] | {"path": None},
                run.stats.frame_skip,
                run.stats.actions,
                tape,
            )

        for config in sorted(self.folder.parents[1].glob(f"*/*/{CONFIG}")):
            with suppress(LfdError, OSError):  # the other cell reports its own errors
                other = Run(config.parent)
                if inputs(other) == inputs(run) and (result := saved(other, player)):
                    return result
        return None


def _saved(run: Run, player: str, protocol: Protocol, starts: str) -> Table | None:
    """The player's result under this protocol, with starts from the dataset of that fingerprint."""
    rules = protocol.describe()
    if protocol.takeover:
        del rules["episodes"]  # they are rounded up to whole rounds
    if protocol.has_prefix:
        rules["dataset"] = starts
    for saved in saved_results(run):
        fits = saved["player"] == player and rules.items() <= saved["protocol"].items()
        if fits and len(saved["episodes"]) >= protocol.episodes:
            return saved
    return None


def file_of(name: str) -> Path | None:
    """The file of FILE or FILE:NAME, whose path is absolute."""
    paths = map(Path, [name, name.rpartition(":")[0]])
    return next((path for path in paths if path.is_absolute() and path.is_file()), None)
