"""From a dump to datasets."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log
from lfd.common.files import claim
from lfd.common.settings import check_value
from lfd.episode import MAX_FRAME_SKIP, Pooling
from lfd.formats import opened
from lfd.formats.base import ActionSet, SourceOptions
from lfd.store.dataset import Dataset
from lfd.store.importing import Import, by_game, check_not_both, occupied
from lfd.store.info import info
from lfd.store.schema import MANIFEST
from lfd.store.writer import finish_publishing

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
    workers: int | None = None,
    ray: str | None = None,
    strict: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Turn a dump of recorded play into a dataset. Run it again to go on after an interruption.

    Args:
        dump: A folder, file or archive of recordings.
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
        workers: Processes; one for each core by default.
        ray: The address of a Ray cluster to work on. Its nodes must see DUMP and OUT at the same
            paths.
        strict: Stop at a damaged episode instead of skipping it.
        append: Add to the dataset in OUT the episodes that it lacks.
        overwrite: Replace the dataset in OUT.
    """
    dump, out, every_game = Path(dump), Path(out), game == "all"
    chosen = None if every_game or game is None else game_id(game)
    options = SourceOptions(
        chosen, action_set, frame_skip, pooling, mode, difficulty, clipped_rewards, episodic_life
    )
    check_value("frame_skip", frame_skip, 1, MAX_FRAME_SKIP)
    check_not_both(append, overwrite)
    _check_paths(dump, out, every_game)
    if ray is not None and workers is not None:
        log.warning("--workers is ignored with --ray, which uses the cluster's cores")
    # Folders above the dump can name its game, and Ray's nodes have no working directory.
    source, target = dump.parent.resolve() / dump.name, out if ray is None else out.absolute()

    with ExitStack() as stack:

        def take(folders: list[Path]) -> list[Path]:
            """Claim the folders, and give those that are to be written."""
            for folder in folders:
                stack.enter_context(claim(folder, MANIFEST, "dataset"))
            # An import that was stopped while it published has only that left to do.
            resumed = [finish_publishing(folder) for folder in folders]
            taken = [f for f in folders if (f / MANIFEST).exists() and not (overwrite or append)]
            if taken and not any(resumed):
                raise occupied(taken[0])
            return [folder for folder in folders if folder not in taken]

        if every_game and not out.exists():
            stack.callback(_remove_if_empty, out)
        if not every_game and not take([target]):  # before any time goes into unpacking
            return info(out)
        if append and (out / MANIFEST).exists():
            chosen = _same_game(Dataset(out), chosen)
        format, parts = stack.enter_context(opened(source, format, options, target / UNPACKED))
        games = by_game(dump, parts, chosen, every_game)
        folders = {name: target / name if every_game else target for name in games}
        todo = take([*folders.values()]) if every_game else [target]
        work = Import(dump, format, options, strict, append)
        work.run({f: (name, games[name]) for name, f in folders.items() if f in todo}, workers, ray)

    added = {"added_episodes": work.added} if append else {}
    if not every_game:
        return info(out) | added
    datasets = {name: info(out / name) for name in games if (out / name / MANIFEST).exists()}
    return {"datasets": datasets, "skipped": work.skipped, **added}


def _check_paths(dump: Path, out: Path, every_game: bool) -> None:
    if not dump.exists():
        raise LfdError(f"{dump}: no such file or folder; check the path")
    if every_game and (out / MANIFEST).exists():
        raise LfdError(f"{out}: is one game's dataset; choose another --out")


def _same_game(dataset: Dataset, chosen: str | None) -> str:
    if chosen not in (None, dataset.game):
        raise LfdError(f"{dataset.path}: holds {dataset.game}, not {chosen}; choose another --out")
    return dataset.game


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
