"""Read a dump's parts on workers, and build each game's dataset from them."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lfd.errors import LfdError, log
from lfd.files import PARTIAL, remove
from lfd.parallel import run_jobs
from lfd.sources import source
from lfd.sources.base import Part, SourceOptions
from lfd.store.dataset import Dataset
from lfd.store.rates import common_rate
from lfd.store.schema import MANIFEST
from lfd.store.staging import Job, Staged, job_key
from lfd.store.writer import publish, write_dataset

Skipped = list[dict[str, str]]


class _BadInput(LfdError):
    """The dump is at fault, so the work done on it is not worth keeping."""


def by_game(
    dump: Path, parts: list[Part], chosen: str | None, every_game: bool
) -> dict[str, list[Part]]:
    """The parts to read. One that names no game is of the chosen one, if there is one."""
    named = sorted({part.game for part in parts if part.game})
    wanted = [chosen] if chosen else named
    if not wanted:
        if (fault := parts[0].fault) and all(part.fault for part in parts):
            raise fault
        raise LfdError(f"{dump}: does not say which game it holds; name it with --game")
    if len(wanted) > 1 and not every_game:
        raise LfdError(f"{dump}: holds {', '.join(named)}; choose with --game NAME or --game all")

    def game_of(part: Part) -> str | None:
        return part.game or chosen or (wanted[0] if part.fault and len(wanted) == 1 else None)

    if nameless := [part.name for part in parts if not game_of(part)]:
        log.warning("skipped %s: no game is named; use --game NAME", ", ".join(nameless))
    games = {name: [part for part in parts if game_of(part) == name] for name in wanted}
    if not all(games.values()):
        raise LfdError(f"{dump}: holds no {chosen}; use --game with one of {', '.join(named)}")
    return games


@dataclass
class Import:
    dump: Path
    format: str
    options: SourceOptions
    strict: bool
    append: bool
    added: int = 0
    skipped: Skipped = field(default_factory=list)

    def run(
        self, games: Mapping[Path, tuple[str, list[Part]]], workers: int | None, ray: str | None
    ) -> None:
        """`games` has a game and its parts for each folder, which the caller has claimed."""
        bases = {f: Dataset(f) for f in games if self.append and (f / MANIFEST).exists()}
        jobs = [
            Job(part, game, self.format, folder / PARTIAL / job_key(part, game, self.options))
            for folder, (game, parts) in games.items()
            for part in parts
        ]
        try:
            episodes, skipped = self._stage(jobs, workers, ray)
            for base in bases.values():
                episodes[base.game] = _new_to(base, episodes[base.game])
        except _BadInput:
            for job in jobs:
                remove(job.folder)
            raise
        for entry in self.skipped:
            log.warning("skipped %s: %s", entry["name"], entry["cause"])
        for folder, (game, parts) in games.items():
            credits = dict.fromkeys(part.credit or source(self.format).CREDIT for part in parts)
            sources = [{"format": self.format, "credit": credit} for credit in credits]
            if episodes[game]:
                old = bases.get(folder)
                write_dataset(folder, game, episodes[game], sources, skipped[game], old)
                self.added += len(episodes[game])
        for job in jobs:
            if not episodes[job.game]:
                remove(job.folder)
        for folder, (game, _) in games.items():
            if episodes[game]:
                publish(folder)

    def _stage(
        self, jobs: list[Job], workers: int | None, ray: str | None
    ) -> tuple[dict[str, list[Staged]], dict[str, Skipped]]:
        """Each game's episodes, and those that were skipped."""
        episodes: dict[str, list[Staged]] = {job.game: [] for job in jobs}
        skipped: dict[str, Skipped] = {job.game: [] for job in jobs}
        with closing(run_jobs(Job.run, jobs, workers, "preprocess", ray)) as results:
            for job, (good, bad) in zip(jobs, results, strict=True):
                if bad and self.strict:
                    raise _BadInput(f"{bad[0]['name']}: {bad[0]['cause']}")
                episodes[job.game] += good
                skipped[job.game] += bad
                self.skipped += bad
        if jobs and not any(episodes.values()):
            causes = [f"{entry['name']}: {entry['cause']}" for entry in self.skipped]
            first = causes[0] if causes else "it is empty; check the path"
            others = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
            raise _BadInput(f"{self.dump}: no usable episode: {first}{others}")
        return episodes, skipped


def _new_to(base: Dataset, episodes: list[Staged]) -> list[Staged]:
    """Those that `base` lacks, provided that an agent could still learn from them all."""
    known = set(base.episodes["digest"])
    new = [episode for episode in episodes if episode.row["digest"] not in known]
    rows = pd.DataFrame([*base.episodes.to_dict("records"), *(episode.row for episode in new)])
    if new and (common_rate(rows) is None or rows["clipped_rewards"].nunique() > 1):
        raise _BadInput(
            f"{base.path}: its episodes and the new ones differ in frame skip, pooling or reward "
            "clipping, so no one agent can learn from both; choose another --out"
        )
    return new
