"""`lfd export`: put a dataset or a run's policy at OUT, replacing only an earlier export."""

import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import h5py

from lfd.common.errors import LfdError
from lfd.common.interrupts import deferred_interrupt
from lfd.common.settings import check_value
from lfd.episode import MAX_FRAME_SKIP
from lfd.formats.libraries import METADATA
from lfd.store.dataset import Dataset
from lfd.store.exports import CARD, WRITERS, Source


def export(
    path: str | Path,
    *,
    to: Literal["minari", "d3rlpy", "huggingface", "onnx"],
    out: str | Path,
    split: Literal["train", "validation", "all"] | None = None,
    fold: str = "1/8",
    frame_skip: int | None = None,
    lossless: bool = False,
    player: str | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    agent: type | None = None,
) -> dict[str, Any]:
    """Write a dataset for another library to train on, or a run's policy as ONNX.

    Args:
        path: The dataset's or the run's folder.
        to: The format.
        out: A folder for Hugging Face, or for Minari, whose ids end like `pong-v0`; else a file.
        split: The episodes to write: `train` by default, and `all` with --lossless.
        fold: The validation fold, K/N, as in train.
        frame_skip: Emulator frames to a row: 4 by default, or the dataset's own if that is over 1.
        lossless: Write the stored rows with ALE's 18 action ids, which preprocess reads back whole.
        player: For ONNX: which of the run's players; its first by default.
        overwrite: Replace an earlier export at OUT.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: Your own agent class, if the run was trained with one.
    """
    path, out, is_folder = Path(path), Path(out), to in ("minari", "huggingface")
    check_value("frame_skip", frame_skip, 1, MAX_FRAME_SKIP)
    if out.exists() and not (is_folder and out.is_dir() and not any(out.iterdir())):
        if not _is_export(out, to):
            raise LfdError(f"{out}: exists, and is not an lfd export; choose another --out")
        if not overwrite:
            raise LfdError(f"{out}: holds an export; add --overwrite to replace it")
    if to == "onnx":
        from lfd.runs.onnx import export_onnx  # brings torch, which a dataset does not need

        if split or frame_skip or lossless or fold != "1/8":
            raise LfdError("--split, --fold, --frame-skip and --lossless are for a dataset")
        return export_onnx(path, out, player, agent, trust_code)
    if player is not None or agent is not None or (path / "config.json").exists():
        raise LfdError(f"--to {to} takes a dataset; a run, and --player, go with --to onnx")
    split = split or ("all" if lossless else "train")
    source, target = Source(Dataset(path), split, fold, frame_skip, lossless), out.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as work:
            WRITERS[to](source, Path(work, "new"), target)
            with deferred_interrupt():  # which would delete both the old and the new
                if target.is_dir():
                    target.rename(Path(work, "old"))
                Path(work, "new").replace(target)
    except OSError as error:
        error.filename = str(out)  # rather than a temporary file's
        raise
    counts = {"episodes": len(source.spans), "steps": source.steps}
    return {"path": str(out), "format": to, "game": source.dataset.game, **counts, **source.view}


def _is_export(path: Path, to: str) -> bool:
    with suppress(OSError, ValueError):
        if path.is_dir():
            names = {inner.name for inner in path.iterdir()}
            if names == {"data", "README.md"}:
                return (path / "README.md").read_text("utf-8").startswith(CARD)
            metadata = json.loads((path / "data" / METADATA).read_bytes())
            return names == {"data"} and "lfd" in metadata
        if to == "onnx":  # a model's metadata comes last, and ours has the key `lfd`
            return b"\n\x03lfd\x12" in path.read_bytes()[-(2**20) :]
        with h5py.File(path, locking=False) as file:
            return to == "d3rlpy" and "lfd" in file.attrs
    return False
