"""Read a dump's parts on workers, and build each game's dataset from them."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from lfd.common.errors import LfdError, log
from lfd.common.files import PARTIAL, remove
from lfd.common.settings import flag
from lfd.episode import switches_of
from lfd.formats import source
from lfd.formats.base import Part, SourceOptions
from lfd.parallel import run_jobs
from lfd.store.dataset import Dataset, common_rate, has_screens
from lfd.store.schema import MANIFEST
from lfd.store.staging import Job, Staged, job_key
from lfd.store.writer import publish, write_dataset

Skipped = list[dict[str, str]]


class _BadInput(LfdError):
    """The dump is at fault, so the work done on it is not worth keeping."""


def check_not_both(append: bool, overwrite: bool) -> None:
    if append and overwrite:
        raise LfdError("--append and --overwrite exclude each other; choose one")


def occupied(folder: Path) -> LfdError:
    return LfdError(
        f"{folder}: holds a dataset; add --append to extend it, or --overwrite to replace it"
    )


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
            for folder, (game, _) in games.items():
                episodes[game], others = _in_one_mode(episodes[game], bases.get(folder))
                self._skip(others, skipped[game])
            for base in bases.values():
                episodes[base.game] = _new_to(base, episodes[base.game])
        except _BadInput:
            for job in jobs:
                remove(job.folder)
            raise
        self._warn(jobs, episodes)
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
                self._skip(bad, skipped[job.game])
                episodes[job.game] += good
        if jobs and not any(episodes.values()):
            causes = [f"{entry['name']}: {entry['cause']}" for entry in self.skipped]
            first = causes[0] if causes else "it is empty; check the path"
            others = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
            raise _BadInput(f"{self.dump}: no usable episode: {first}{others}")
        return episodes, skipped

    def _skip(self, bad: Skipped, of_game: Skipped) -> None:
        if bad and self.strict:
            raise _BadInput(f"{bad[0]['name']}: {bad[0]['cause']}")
        of_game += bad
        self.skipped += bad

    def _warn(self, jobs: list[Job], episodes: Mapping[str, list[Staged]]) -> None:
        """What holds of many files is said once."""
        heeded = {option for job in jobs for option in job.part.heeds}
        if jobs and (idle := [flag(o) for o in self.options.given() if o not in heeded]):
            log.warning("%s: says itself how it was played, so %s", self.dump, _ignored(idle))
        places: dict[str, list[str]] = {}
        for warning in dict.fromkeys(warning for job in jobs for warning in job.warnings()):
            place, _, cause = warning.partition(": ")
            places.setdefault(cause, []).append(place)
        for cause, (first, *others) in places.items():
            log.warning("%s%s: %s", first, f" (and {len(others)} more)" if others else "", cause)
        for entry in self.skipped:
            log.warning("skipped %s: %s", entry["name"], entry["cause"])
        for game, staged in episodes.items():
            if staged and switches_of(staged[0].row):
                log.warning(
                    "%s: lfd will play %s with %s too; published scores are of the default mode",
                    *(self.dump, game, _mode(staged[0].row)),
                )


def _ignored(flags: list[str]) -> str:
    return f"{' and '.join(flags)} {'is' if len(flags) == 1 else 'are'} ignored"


def _mode(record: Mapping[str, Any]) -> str:
    words = [f"{name} {value}" for name, value in switches_of(record).items()]
    return " and ".join(words) or "the default mode"


def _in_one_mode(episodes: list[Staged], base: Dataset | None) -> tuple[list[Staged], Skipped]:
    """Those in the mode and difficulty of `base`, or else of the first; and the others."""
    wanted = _mode(base.manifest if base else episodes[0].row if episodes else {})
    others = [
        {
            "name": episode.row["name"],
            "cause": f"has {_mode(episode.row)}, but the dataset {wanted}; give it its own --out",
        }
        for episode in episodes
        if _mode(episode.row) != wanted
    ]
    return [episode for episode in episodes if _mode(episode.row) == wanted], others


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
    grey_only = base.episodes["digest"][~has_screens(base.episodes)]
    if count := grey_only.isin([e.row["digest"] for e in episodes if e.row["full_screens"]]).sum():
        log.warning(
            "%s: holds %d of these episodes without their full screens, and --append leaves them "
            "so; to store the screens, preprocess again with --overwrite",
            *(base.path, count),
        )
    return new
