"""From a dump to datasets."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log
from lfd.common.files import PARTIAL, claim, is_record, remove
from lfd.common.settings import check_value, flag
from lfd.episode import MAX_FRAME_SKIP, Pooling, switches_of
from lfd.formats import opened
from lfd.formats.base import ActionSet, Part, SourceOptions
from lfd.formats.columns import parse_columns
from lfd.parallel import run_jobs
from lfd.store.dataset import MANIFEST, Dataset, common_rate, has_screens, info
from lfd.store.writer import (
    Job,
    Skipped,
    Staged,
    finish_publishing,
    job_key,
    publish,
    write_dataset,
)

UNPACKED = ".unpacked"


def preprocess(
    dump: str | Path,
    *,
    out: str | Path,
    format: str | None = None,
    game: str | None = None,
    action_set: ActionSet | None = None,
    frame_skip: int | None = None,
    pooling: Pooling | None = None,
    mode: int | None = None,
    difficulty: int | None = None,
    clipped_rewards: bool = False,
    episodic_life: bool = False,
    column: Sequence[str] = (),
    workers: int | None = None,
    ray: str | None = None,
    strict: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Turn a dump of recorded play into a dataset. Run it again to go on after an interruption.

    Args:
        dump: A folder, file or archive of recordings, or a dataset to copy the episodes of.
        out: The dataset's folder.
        format: The dump's format, where it cannot be detected.
        game: The game to take from a dump of several, or the game of a dump that does not name
            it. `all` writes OUT/<game> for each.
        action_set: What action numbers count in, where the dump does not say: `full` in a table,
            `minimal` in a d3rlpy or RLDS file.
        frame_skip: Emulator frames to a row, where the dump does not say: 1 in a table, 4 in a
            d3rlpy or RLDS file.
        pooling: How the pictures were made, where the dump does not say: `none` by default, and
            `max-raw` for the usual Atari wrappers.
        mode: The game's mode in ALE's numbers, where the dump does not say. lfd plays it too.
        difficulty: The game's difficulty in ALE's numbers, where the dump does not say.
        clipped_rewards: The dump's rewards were clipped to between -1 and 1.
        episodic_life: The dump's episodes end at a lost life, and not at game over.
        column: ROLE=NAME says what a table's column or array is, such as action=key; ROLE=none
            leaves a role out. docs/formats.md lists the roles.
        workers: Processes; one for each core by default.
        ray: The address of a Ray cluster to work on. Its nodes must see DUMP and OUT at the same
            paths.
        strict: Stop at a damaged episode instead of skipping it.
        append: Add to the dataset in OUT the episodes that it lacks.
        overwrite: Replace the dataset in OUT.
    """
    dump, out, every_game = Path(dump), Path(out), game == "all"
    chosen = None if every_game or game is None else game_id(game)
    described = action_set, frame_skip, pooling, mode, difficulty, clipped_rewards, episodic_life
    options = SourceOptions(chosen, *described, parse_columns(column) or None)
    check_value("frame_skip", frame_skip, 1, MAX_FRAME_SKIP)
    if not dump.exists():
        raise LfdError(f"{dump}: no such file or folder; check the path")
    if every_game and (out / MANIFEST).exists():
        raise LfdError(f"{out}: is one game's dataset; choose another --out")
    if ray is not None and workers is not None:
        log.warning("--workers is ignored with --ray, which uses the cluster's cores")
    # Folders above the dump can name its game, and Ray's nodes have no working directory.
    source, target = dump.parent.resolve() / dump.name, out if ray is None else out.absolute()

    with ExitStack() as stack:
        if every_game and not out.exists():
            stack.callback(_remove_if_empty, out)
        if not (every_game or claim_datasets(stack, [target], append, overwrite)):
            return info(out)
        if append and (out / MANIFEST).exists():
            if chosen not in (None, held := Dataset(out).game):
                raise LfdError(f"{out}: holds {held}, not {chosen}; choose another --out")
            chosen = held
        if is_record(dump / MANIFEST, "dataset"):
            format, parts = "", [Part(str(dump), Dataset(dump).game, (), lambda _: ())]
        else:
            format, parts = stack.enter_context(opened(source, format, options, target / UNPACKED))
        games = _by_game(dump, parts, chosen, every_game)
        folders = {target / name if every_game else target: name for name in games}
        todo = claim_datasets(stack, [*folders], append, overwrite) if every_game else [target]
        work = Import(dump, format, options, strict, append)
        work.run(
            {folder: (folders[folder], games[folders[folder]]) for folder in todo}, workers, ray
        )

    added = {"added_episodes": work.added} if append else {}
    if not every_game:
        return info(out) | added
    datasets = {name: info(out / name) for name in games if (out / name / MANIFEST).exists()}
    return {"datasets": datasets, "skipped": work.skipped, **added}


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def claim_datasets(
    stack: ExitStack, folders: list[Path], append: bool, overwrite: bool
) -> list[Path]:
    """Lock the folders, and give those that are still to be written."""
    if append and overwrite:
        raise LfdError("--append and --overwrite exclude each other; choose one")
    for folder in folders:
        stack.enter_context(claim(folder, MANIFEST, "dataset"))
    # A command that was stopped while it published has only that left to do.
    resumed = [folder for folder in folders if finish_publishing(folder)]
    taken = [f for f in folders if (f / MANIFEST).exists() and not (overwrite or append)]
    if taken and not resumed:
        advice = "add --append to extend it, or --overwrite to replace it"
        raise LfdError(f"{taken[0]}: holds a dataset; {advice}")
    return [folder for folder in folders if folder not in taken]


def _by_game(
    dump: Path, parts: list[Part], chosen: str | None, every_game: bool
) -> dict[str, list[Part]]:
    """The parts to read. One that names no game is of the chosen one, if there is one."""
    named = sorted({part.game for part in parts if part.game})
    if not (wanted := [chosen] if chosen else named):
        fault = all(part.fault for part in parts) and parts[0].fault
        raise fault or LfdError(f"{dump}: does not say which game it holds; name it with --game")
    if len(wanted) > 1 and not every_game:
        raise LfdError(f"{dump}: holds {', '.join(named)}; choose with --game NAME or --game all")
    games: dict[str, list[Part]] = {name: [] for name in wanted}
    for part in parts:
        if game := part.game or chosen or (part.fault and len(wanted) == 1 and wanted[0]):
            games.get(game, []).append(part)
        else:
            log.warning("skipped %s: no game is named; use --game NAME", part.name)
    if not all(games.values()):
        raise LfdError(f"{dump}: holds no {chosen}; use --game with one of {', '.join(named)}")
    return games


class _BadInput(LfdError):
    """The dump is at fault, so the work done on it is not worth keeping."""


@dataclass
class Import:
    """Reads a dump's parts on workers, and builds each game's dataset from them."""

    dump: Path
    format: str
    """Empty if the dump is itself a dataset."""
    options: SourceOptions
    strict: bool
    append: bool
    added: int = 0
    skipped: Skipped = field(default_factory=list)

    def run(
        self, games: Mapping[Path, tuple[str, list[Part]]], workers: int | None, ray: str | None
    ) -> None:
        """`games` has a game and its parts for each folder, which the caller has claimed."""
        jobs = [
            Job(part, game, self.format, folder / PARTIAL / job_key(part, game, self.options))
            for folder, (game, parts) in games.items()
            for part in parts
        ]
        warnings, built, any_usable = list[str](), [], False
        results = run_jobs(Job.run, jobs, workers, "preprocess", ray)
        try:
            for folder, (game, parts) in games.items():
                base = Dataset(folder) if self.append and (folder / MANIFEST).exists() else None
                first, credits = len(self.skipped), dict.fromkeys(part.credit for part in parts)
                sources = [{"format": self.format, "credit": credit} for credit in credits]
                episodes, sources = (
                    ([], sources) if self.format else stored_episodes(Dataset(self.dump))
                )
                for good, bad, said in islice(results, len(parts) if self.format else 0):
                    self._skip(bad)
                    episodes, warnings = episodes + good, warnings + said
                any_usable, episodes = any_usable or bool(episodes), self._fitting(episodes, base)
                built.append((folder, game, episodes, sources, self.skipped[first:], base))
            if jobs and not any_usable:
                causes = [f"{e['name']}: {e['cause']}" for e in self.skipped] or ["it is empty"]
                others = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
                raise _BadInput(f"{self.dump}: no usable episode: {causes[0]}{others}")
        except _BadInput:
            results.close()  # so that no worker is still writing
            for job in jobs:
                remove(job.folder)
            raise
        finally:
            results.close()
        self._warn(warnings, {option for job in jobs for option in job.part.options_used})
        for arguments in (arguments for arguments in built if arguments[2]):
            write_dataset(*arguments)
            self.added += len(arguments[2])
        for folder, _, episodes, *_ in built:
            if episodes:
                publish(folder)
        for job in jobs:
            remove(job.folder)

    def _skip(self, bad: Skipped) -> None:
        if bad and self.strict:
            raise _BadInput(f"{bad[0]['name']}: {bad[0]['cause']}")
        self.skipped += bad

    def _fitting(self, episodes: list[Staged], base: Dataset | None) -> list[Staged]:
        """Those in the mode of `base`, or else of the first, that `base` lacks."""
        wanted = _mode(base.manifest if base else episodes[0].row if episodes else {})
        for row in (e.row for e in episodes if _mode(e.row) != wanted):
            cause = f"has {_mode(row)}, but the dataset {wanted}; give it its own --out"
            self._skip([{"name": row["name"], "cause": cause}])
        episodes = [episode for episode in episodes if _mode(episode.row) == wanted]
        if base is None:
            return episodes
        known = set(base.episodes["digest"])
        new = [episode for episode in episodes if episode.row["digest"] not in known]
        rows = pd.DataFrame([*base.episodes.to_dict("records"), *(e.row for e in new)])
        if new and (common_rate(rows) is None or rows["clipped_rewards"].nunique() > 1):
            raise _BadInput(
                f"{base.path}: its episodes and the new ones differ in frame skip, pooling or "
                "reward clipping, so no one agent can learn from both; choose another --out"
            )
        grey = set(base.episodes["digest"][~has_screens(base.episodes)])
        if count := sum(e.row["digest"] in grey for e in episodes if e.row["full_screens"]):
            cause = f"holds {count} of these episodes without their full screens"
            log.warning("%s: %s; to store those, use --overwrite", base.path, cause)
        return new

    def _warn(self, warnings: list[str], options_used: set[str]) -> None:
        """A warning that many files share is printed once."""
        if idle := [flag(name) for name in self.options.given() if name not in options_used]:
            ignored = f"{' and '.join(idle)} {'is' if len(idle) == 1 else 'are'} ignored"
            log.warning("%s: says itself how it was played, so %s", self.dump, ignored)
        files: dict[str, list[str]] = {}
        for name, _, cause in (warning.partition(": ") for warning in dict.fromkeys(warnings)):
            files.setdefault(cause, []).append(name)
        for cause, (first, *others) in files.items():
            log.warning("%s%s: %s", first, f" (and {len(others)} more)" if others else "", cause)
        for entry in self.skipped:
            log.warning("skipped %s: %s", entry["name"], entry["cause"])


def stored_episodes(dataset: Dataset) -> tuple[list[Staged], list[dict[str, Any]]]:
    """A dataset's episodes, to be copied as they are, and its sources."""
    episodes = []
    for row in dataset.table(dataset.manifest["episodes"]).to_pylist():
        files = [
            dataset.checked(dataset.manifest["shards"][row["shard"]][k])
            for k in ("steps", "frames")
        ]
        whole = {"full_screens": False} | row | switches_of(dataset.manifest)
        episodes.append(Staged(whole, files[0], files[1], row["episode"]))
    return episodes, dataset.manifest["sources"]


def _mode(record: Mapping[str, Any]) -> str:
    words = [f"{name} {value}" for name, value in switches_of(record).items()]
    return " and ".join(words) or "the default mode"
