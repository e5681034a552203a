"""The recordings, in the forms and sizes that the rows need. Each is made when first asked for."""

import shutil
from functools import cached_property
from pathlib import Path

from benchmarks.speed.timing import GAME
from lfd.formats import opened
from lfd.formats.base import SourceOptions
from lfd.parallel import run_jobs
from lfd.store.writer import Job, Staged, publish, write_dataset

RECORDINGS = "human-demo/MsPacmanNoFrameskip_v4"


class Inputs:
    def __init__(self, samples: Path, folder: Path, games: int | None) -> None:
        """`games` keeps only so many of the recordings."""
        self.source, self.folder, self.games = samples / RECORDINGS, folder, games

    def dump(self, games: int | None = None, copies: int = 1) -> Path:
        games = games or self.games
        folder = self.folder / f"dump-{games}-{copies}"
        unwanted = [game.name for game in sorted(self.source.glob("data/*/*"))]
        unwanted = unwanted[games:] if games else []
        for copy in range(0 if folder.exists() else copies):
            target = folder / str(copy) / self.source.name
            shutil.copytree(self.source, target, ignore=shutil.ignore_patterns(*unwanted))
        return folder

    def dataset(self, copies: int = 1) -> Path:
        """The episodes are replayed once, however many times they are stored."""
        if not (folder := self.folder / f"dataset-{copies}").exists():
            write_dataset(folder, GAME, self._episodes * copies, [], [])
            publish(folder)
        return folder

    @cached_property
    def _episodes(self) -> list[Staged]:
        with opened(self.dump(), None, SourceOptions(), self.folder / "scratch") as (source, parts):
            jobs = [Job(p, GAME, source, self.folder / f"part-{n}") for n, p in enumerate(parts)]
            staged = run_jobs(Job.run, jobs, None, "replay")
            return [episode for good, *_ in staged for episode in good]
