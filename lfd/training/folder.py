"""Where a run is written. `--overwrite` replaces an earlier run only with a finished one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lfd.common.errors import LfdError
from lfd.common.files import PARTIAL, remove
from lfd.runs.config import (
    CHECKPOINT,
    CODE,
    CONFIG,
    EVALUATIONS,
    MODEL,
    RECIPE,
    SNAPSHOTS,
    TENSORBOARD,
)
from lfd.runs.run import Run
from lfd.training.trainer import Diverged

STAGED = f"{PARTIAL}/run"
"""Where `--overwrite` trains the new run, inside the folder of the one that it will replace."""
MOVING = f"{PARTIAL}/finished"


def open_folder(out: Path, resume: bool, overwrite: bool) -> tuple[Path, Run | None]:
    """The folder to train in, and the run in it to resume, if any."""
    _move_in(out)  # finishes a `publish` that was killed
    staged = (out / STAGED / CONFIG).exists()
    if not (staged or (out / CONFIG).exists()):
        return out, None
    if overwrite:
        return out / STAGED, None
    if not (resume or staged) and Run(out).untrained:
        return out, None  # nothing can be lost
    if not resume:
        raise LfdError(f"{out}: holds a run; add --resume to go on, or --overwrite to replace it")
    folder = out / STAGED if staged else out
    return folder, Run(folder)


def clear_run(folder: Path) -> None:
    """Delete a run's files. The config goes first, so that a partial deletion is no valid run."""
    for name in (CONFIG, MODEL, RECIPE, Path(CHECKPOINT).parent, TENSORBOARD, SNAPSHOTS, CODE):
        remove(folder / name)
    for evaluations in [folder / EVALUATIONS, *folder.glob(f"{EVALUATIONS}-step-[0-9]*")]:
        remove(evaluations)


def set_evaluations_aside(folder: Path, step: int) -> None:
    """Archive the evaluations of weights that further training is about to change."""
    if (folder / EVALUATIONS).exists():
        earlier = folder / f"{EVALUATIONS}-step-{step}"
        shutil.copytree(folder / EVALUATIONS, earlier, dirs_exist_ok=True)
        remove(folder / EVALUATIONS)


def remove_leftovers(folder: Path) -> None:
    for leftover in [*folder.glob(".*.tmp"), *(folder / CHECKPOINT).parent.glob(".*.tmp")]:
        remove(leftover)


def discard_staged(out: Path) -> None:
    remove(out / STAGED / CONFIG)
    remove(out / STAGED)


@contextmanager
def dropping_failures(out: Path) -> Iterator[None]:
    """Drop a replacement that diverged or learnt nothing, so that `--resume` means the earlier
    run again."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Diverged) or not (out / STAGED / MODEL).exists():
            discard_staged(out)
        raise


def publish(out: Path) -> None:
    """Replace the earlier run with the staged one, by renames, which need no free disk space."""
    remove(out / MOVING)
    clear_run(out)
    (out / STAGED).rename(out / MOVING)
    _move_in(out)


def _move_in(out: Path) -> None:
    if (out / MOVING).is_dir():
        for path in sorted((out / MOVING).iterdir(), key=lambda path: path.name == CONFIG):
            remove(out / path.name)
            path.rename(out / path.name)
        (out / MOVING).rmdir()
