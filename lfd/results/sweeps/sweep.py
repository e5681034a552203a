"""Train and score a grid of runs."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError, explain, log
from lfd.common.files import claim, write_record
from lfd.common.settings import check_value
from lfd.parallel import as_they_end, captured_warnings, cluster, cores, progress_bar, seat
from lfd.results.sweeps.cell import Cell
from lfd.results.sweeps.file import read_sweep
from lfd.training.machine import find_device, share_gpus

RECORD = "sweep.json"


def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Train and score a grid of runs. Run it again to go on where it stopped.

    Args:
        file: A TOML file that lists `agents`, `datasets` and `seeds`, and may have the tables
            `train`, `grid` and `evaluate`.
        out: The folder for the runs; by default runs/NAME, after the file.
        workers: Runs at once, which share the cores; one for each core by default.
        ray: The address of a Ray cluster to work on, whose nodes see the datasets and OUT at the
            same paths.
    """
    check_value("workers", workers, 1)
    if workers is not None and ray is not None:
        log.warning("--workers has no effect: with --ray, the cluster's cores set how many run")
    out = Path("runs", Path(file).stem) if out is None else Path(out)
    cells = read_sweep(Path(file), out.absolute())
    ended = _here(cells, workers or cores()) if ray is None else _on_ray(cells, ray)
    runs, failed = {}, []
    warned: set[str] = set()
    with claim(out, RECORD, "sweep"), closing(ended):
        write_record(out / RECORD, "sweep", 1, {"file": str(Path(file).absolute())})
        for cell, outcome in progress_bar(ended, total=len(cells), desc="sweep"):
            if isinstance(outcome, LfdError):
                outcome = _Outcome({}, [], str(outcome))
            for warning in set(outcome.warnings) - warned:
                log.warning("%s", warning)
                warned.add(warning)
            if outcome.error:
                log.warning("%s failed: %s", cell.folder, outcome.error)
                failed.append(str(cell.folder.relative_to(out.absolute())))
            runs[cell.folder] = outcome.done
    if failed:
        raise LfdError(
            f"{out}: {len(failed)} of {len(cells)} runs failed ({', '.join(sorted(failed)[:3])}"
            f"{', ...' * (len(failed) > 3)}); mend the cause and run the sweep again, which keeps "
            "what is finished"
        )
    return {"path": str(out), "runs": [runs[cell.folder] for cell in cells]}


@dataclass(frozen=True)
class _Outcome:
    done: dict[str, Any]
    warnings: list[str]
    error: str | None = None


Ended = Generator[tuple[Cell, _Outcome | LfdError], None, None]


def _here(cells: list[Cell], workers: int) -> Ended:
    for device in {cell.settings.get("device", "auto") for cell in cells}:
        find_device(device)
    # Finished cells count too, so that a rerun has the same threads and rounds the same way.
    workers = min(workers, len(cells))
    return as_they_end(partial(_seated, workers), cells, workers)


def _seated(workers: int, cell: Cell) -> _Outcome:
    share_gpus(cell.settings.get("device", "auto"), seat(), workers)
    return _attempt(max(1, cores() // workers), cell)


def _on_ray(cells: list[Cell], address: str) -> Ended:
    return cluster.as_they_end(partial(_attempt, 1), cells, address, _reserved)


def _reserved(cell: Cell, cluster_has_gpus: bool) -> dict[str, int]:
    device = cell.settings.get("device", "auto")
    gpus = int(cluster_has_gpus if device == "auto" else device.startswith("cuda"))
    return {"num_cpus": cell.settings.get("threads") or 1, "num_gpus": gpus}


def _attempt(cores: int, cell: Cell) -> _Outcome:
    """In the cell's own process. Warnings go back to be said once, not once for each cell."""
    done, error = {}, None
    with captured_warnings() as warnings:
        try:
            done = cell.run(cores)
        except Exception as fault:
            error = explain(fault) or f"{type(fault).__name__}: {fault}"
    return _Outcome(done, warnings, error)
