"""From a dump to datasets."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from lfd.atari.games import game_id
from lfd.errors import LfdError, log
from lfd.files import PARTIAL, claim, remove
from lfd.parallel import run_jobs
from lfd.sources import detect, source
from lfd.sources.base import Part, SourceOptions
from lfd.store.dataset import info
from lfd.store.schema import MANIFEST
from lfd.store.staging import Job, Staged, job_key
from lfd.store.writer import publish, write_dataset


def preprocess(
    dump: str | Path,
    *,
    out: str | Path,
    format: str | None = None,
    game: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    strict: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Turn a dump of recorded play into a dataset. Run it again to go on after an interruption.

    Args:
        dump: A folder or file of recordings.
        out: The dataset's folder.
        format: The dump's format, where it cannot be detected.
        game: The game to take from a dump of several, or the game of a dump that does not name
            it. `all` writes OUT/<game> for each.
        workers: Processes; one for each core by default.
        ray: The address of a Ray cluster to work on, whose nodes see DUMP and OUT at the same paths.
        strict: Stop at a damaged episode instead of skipping it.
        overwrite: Replace the dataset in OUT.
    """
    if ray is not None:
        dump, out = Path(dump).absolute(), Path(out).absolute()
    every_game = game == "all"
    options = SourceOptions(game=None if every_game or game is None else game_id(game))
    format, parts = detect(Path(dump), format, options)
    games = _by_game(Path(dump), parts, options.game, every_game)
    folders = {name: Path(out) / name if every_game else Path(out) for name in games}
    if every_game and (Path(out) / MANIFEST).exists():
        raise LfdError(f"{out}: is one game's dataset; choose another --out")

    with ExitStack() as claims:
        for folder in folders.values():
            claims.enter_context(claim(folder, MANIFEST, "dataset"))
        # An import that was stopped while it published has only that left to do.
        resumed = [publish(folder) for folder in folders.values()]
        taken = [name for name in games if (folders[name] / MANIFEST).exists() and not overwrite]
        if taken and not any(resumed):
            raise LfdError(f"{folders[taken[0]]}: holds a dataset; add --overwrite to replace it")
        todo = [name for name in games if name not in taken]
        jobs = [
            Job(part, name, format, folders[name] / PARTIAL / job_key(part, name, options))
            for name in todo
            for part in games[name]
        ]
        try:
            episodes, skipped = _stage(jobs, workers, ray, strict)
            if jobs and not any(episodes.values()):
                raise _nothing_usable(Path(dump), skipped)
        except _BadInput:
            for job in jobs:
                remove(job.folder)
            raise
        all_skipped = [entry for entries in skipped.values() for entry in entries]
        for entry in all_skipped:
            log.warning("skipped %s: %s", entry["name"], entry["cause"])
        credit = {"format": format, "credit": source(format).CREDIT}
        for name in todo:
            if episodes[name]:
                write_dataset(folders[name], name, episodes[name], [credit], skipped[name])
        for job in jobs:
            if not episodes[job.game]:
                remove(job.folder)
        written = [name for name in games if publish(folders[name]) or name in taken]

    if not every_game:
        return info(out)
    return {"datasets": {name: info(folders[name]) for name in written}, "skipped": all_skipped}


class _BadInput(LfdError):
    """The dump is at fault, so the work done on it is not worth keeping."""


def _by_game(
    dump: Path, parts: list[Part], chosen: str | None, every_game: bool
) -> dict[str, list[Part]]:
    """The parts to read. One that names no game is taken to be of the only game in question."""
    named = sorted({part.game for part in parts if part.game})
    wanted = [chosen] if chosen else named
    if not wanted:
        raise LfdError(f"{dump}: does not say which game it holds; name it with --game")
    if len(wanted) > 1 and not every_game:
        raise LfdError(f"{dump}: holds {', '.join(named)}; choose with --game NAME or --game all")
    if len(wanted) > 1 and (nameless := [part.name for part in parts if not part.game]):
        log.warning("skipped %s: no game is named; use --game NAME", ", ".join(nameless))
    accepted = [None] if len(wanted) == 1 else []
    games = {name: [part for part in parts if part.game in (name, *accepted)] for name in wanted}
    if not all(games.values()):
        raise LfdError(f"{dump}: holds no {chosen}; use --game with one of {', '.join(named)}")
    return games


def _stage(
    jobs: list[Job], workers: int | None, ray: str | None, strict: bool
) -> tuple[dict[str, list[Staged]], dict[str, list[dict[str, str]]]]:
    """Each game's episodes, and those that were skipped."""
    episodes: dict[str, list[Staged]] = {job.game: [] for job in jobs}
    skipped: dict[str, list[dict[str, str]]] = {job.game: [] for job in jobs}
    results = run_jobs(Job.run, jobs, workers, "preprocess", ray)
    with closing(results):
        for job, (good, bad) in zip(jobs, results, strict=True):
            if bad and strict:
                raise _BadInput(f"{bad[0]['name']}: {bad[0]['cause']}")
            episodes[job.game] += good
            skipped[job.game] += bad
    return episodes, skipped


def _nothing_usable(dump: Path, skipped: dict[str, list[dict[str, str]]]) -> LfdError:
    causes = [f"{entry['name']}: {entry['cause']}" for bad in skipped.values() for entry in bad]
    first = causes[0] if causes else "it is empty; check the path"
    others = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
    return _BadInput(f"{dump}: no usable episode: {first}{others}")
