"""Hand a dataset or a run to other tools."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from lfd.common.errors import LfdError, log
from lfd.common.files import atomic
from lfd.common.interrupts import deferred_interrupt
from lfd.store.dataset import Dataset
from lfd.store.exports import is_export, minari_id, write_d3rlpy, write_minari


def export(
    path: str | Path,
    *,
    to: Literal["minari", "d3rlpy", "onnx"],
    out: str | Path,
    player: str | None = None,
    overwrite: bool = False,
    agent: type | None = None,
) -> dict[str, Any]:
    """Write a dataset for Minari or d3rlpy, or a run's policy as ONNX.

    Args:
        path: The dataset's or the run's folder.
        to: The format.
        out: A folder for Minari, whose ids end like `pong-v0`; otherwise a file.
        player: For ONNX: which of the run's players; its first by default.
        overwrite: Replace an earlier export at OUT.
        agent: Your own agent class, if the run was trained with one.
    """
    path, out = Path(path), Path(out)
    if out.exists() and not (to == "minari" and out.is_dir() and not any(out.iterdir())):
        if not (_is_our_onnx(out) if to == "onnx" else is_export(out)):
            raise LfdError(f"{out}: exists, and is not an lfd export; choose another --out")
        if not overwrite:
            raise LfdError(f"{out}: holds an export; add --overwrite to replace it")
    if to == "onnx":
        from lfd.runs.onnx import export_onnx  # brings torch, which a dataset does not need

        return export_onnx(path, out, player, agent)
    if player is not None or (path / "config.json").exists():
        raise LfdError(f"--to {to} takes a dataset; a run, and --player, go with --to onnx")
    if agent is not None:
        log.warning("agent= has no effect on a dataset; it goes with a run, and --to onnx")

    dataset, target = Dataset(path), out.resolve()
    try:
        if to == "minari":
            _export_minari(dataset, target)
        else:
            with atomic(target) as temporary:
                write_d3rlpy(dataset, temporary)
    except OSError as error:
        error.filename = str(out)  # rather than a temporary file's
        raise
    return {
        "path": str(out),
        "format": to,
        "game": dataset.game,
        "episodes": len(dataset.episodes),
        "steps": int(dataset.episodes["steps"].sum()),
    }


def _export_minari(dataset: Dataset, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as work:
        write_minari(dataset, Path(work, "new"), minari_id(target))
        with deferred_interrupt():  # which would delete both the old and the new
            if target.exists():
                target.rename(Path(work, "old"))
            Path(work, "new").replace(target)


def _is_our_onnx(path: Path) -> bool:
    """A model's metadata comes last, and ours has the key `lfd`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**20, 0))
        return b"\n\x03lfd\x12" in file.read()
