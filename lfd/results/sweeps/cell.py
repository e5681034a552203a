"""One run of a sweep: train it and score it, doing nothing that is already done."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import lfd
from lfd.common.errors import LfdError, log
from lfd.common.files import file_checksum, json_checksum, read_record, remove, write_record
from lfd.common.settings import flag
from lfd.play.protocol import Protocol
from lfd.results.scores import REFERENCES, saved_results
from lfd.runs.run import CONFIG, MODEL, TAPE, Run
from lfd.store.dataset import Dataset
from lfd.training.config import FREE_ON_RESUME, MACHINE_SETTINGS

TRAINED = "trained.json"
"""In a run whose training a sweep has finished: what was asked for, and what came of it."""


@dataclass(frozen=True)
class Evaluation:
    protocol: Protocol
    player: str | None
    """As for `lfd evaluate`. The reference players are always added."""


@dataclass(frozen=True)
class Cell:
    folder: Path
    agent: str
    dataset: Path
    settings: dict[str, Any]
    asked: frozenset[str]
    """The settings that the sweep's file gives. The others are defaults."""
    evaluations: tuple[Evaluation, ...]

    def run(self, cores: int) -> dict[str, Any]:
        """Say whether there was training left to do, and how many evaluations were played."""
        cores = self.settings.get("threads") or cores
        trained = self._train(cores)
        played = sum(self._evaluate(evaluation, cores) for evaluation in self.evaluations)
        return {"path": str(self.folder), "trained": trained, "evaluations_played": played}

    def _train(self, cores: int) -> bool:
        with suppress(LfdError, OSError):  # in any doubt, training looks at the run itself
            if read_record(self.folder / TRAINED, "cell", 1)["digest"] == self._digest():
                return False
        remove(self.folder / TRAINED)
        names = self.asked | self._asked_before()
        settings = {name: x for name, x in self.settings.items() if name in names}
        settings["threads"] = cores
        lfd.train(self.agent, self.dataset, out=self.folder, resume=True, **settings)
        write_record(self.folder / TRAINED, "cell", 1, {"digest": self._digest()})
        return True

    def _asked_before(self) -> set[str]:
        """A line that is taken out of the file counts as a change, but a new default does not."""
        if not (self.folder / CONFIG).exists():
            return set()
        run = Run(self.folder)
        if record := run.config.get("auto"):  # format 1 has a result, and lists defaults too
            return set() if "result" in record else set(record["asked"])
        if run.config.get("asked") is None:  # an older lfd did not record which it was
            for name in sorted(run.settings.keys() - self.asked - FREE_ON_RESUME):
                if json_checksum(run.settings[name]) != json_checksum(self.settings.get(name)):
                    log.warning(
                        "runs of %s that were begun with %s %s keep it, unlike new ones",
                        *(self.agent, flag(name), run.settings[name]),
                    )
        return set(run.config.get("asked") or ())

    def _digest(self) -> str:
        asked = {name: self.settings[name] for name in self.asked - MACHINE_SETTINGS}
        tables = [
            Path(file)
            for name in asked.get("weigh_by", ())
            for file in (name, name.rpartition(":")[0])
            if Path(file).is_file()
        ]
        own = [self.folder / name for name in (CONFIG, MODEL, TAPE)]
        files = [file_checksum(file) for file in own + tables]
        return json_checksum([self.agent, Dataset(self.dataset).fingerprint, asked, files])

    def _evaluate(self, evaluation: Evaluation, cores: int) -> int:
        run, protocol = Run(self.folder), evaluation.protocol
        own = list(run.agent().players())
        chosen = {None: own[:1], "all": own}.get(evaluation.player, [evaluation.player])
        played = 0
        for player in [*chosen, *REFERENCES]:
            if player in _saved(run, protocol):
                continue
            if player in REFERENCES and (twin := next(self._twins(run, protocol, player), None)):
                facts = {name: run.config[name] for name in ("agent", "online_frames")}
                run.save_evaluation(twin | facts | {"run": str(self.folder)})
                continue
            rules, dataset = asdict(protocol), self.dataset if protocol.has_prefix else None
            lfd.evaluate(self.folder, player=player, dataset=dataset, workers=cores, **rules)
            if player not in _saved(run, protocol):
                raise LfdError(f"the scores of {player} could not be saved; check the disk")
            played += 1
        return played

    def _twins(self, run: Run, protocol: Protocol, player: str) -> Iterator[dict[str, Any]]:
        """A reference player's results in other cells, where it must have played the same games."""
        for config in sorted(self.folder.parents[1].glob(f"*/*/{CONFIG}")):
            with suppress(LfdError, OSError):  # another cell's trouble is its own
                other = Run(config.parent)
                if _blind_view(other) == _blind_view(run):
                    yield from filter(None, [_saved(other, protocol).get(player)])


def _saved(run: Run, protocol: Protocol) -> dict[str, dict[str, Any]]:
    """The run's results under this protocol, with starts from its own dataset, by player."""
    rules = protocol.describe()
    if protocol.takeover:
        del rules["episodes"]  # they are rounded up to whole rounds
    if protocol.has_prefix:
        rules["dataset"] = run.config["dataset"]["fingerprint"]
    return {
        saved["player"]: saved
        for saved in saved_results(run)
        if rules.items() <= saved["protocol"].items()
        and len(saved["episodes"]) >= protocol.episodes
    }


def _blind_view(run: Run) -> tuple[object, ...]:
    """All that a reference player's games depend on: the split settles the starts and the tape."""
    return run.config["dataset"] | {"path": None}, run.stats.frame_skip, run.stats.actions
