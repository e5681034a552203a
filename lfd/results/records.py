"""Save a result outside any run, where `compare` and `report` can be pointed at it."""

import re
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError
from lfd.common.files import is_record, write_record
from lfd.runs.run import FORMAT_VERSION, evaluation_name


def record_path(out: Path, result: dict[str, Any], overwrite: bool) -> Path:
    """Where a result will go, of which all but the scores is known: `out`, or a file in it."""
    if out.is_dir() or (out.suffix.lower() != ".json" and not out.exists()):
        owner = re.sub(r"\W", "_", f"{result['agent']} {result['game']}")
        out = out / f"{owner}-{evaluation_name(result)}"
    if out.exists() and not is_record(out, "evaluation"):
        raise LfdError(f"{out}: exists, and is not an lfd evaluation; choose another --out")
    if out.exists() and not overwrite:
        raise LfdError(f"{out}: exists; add --overwrite, or choose another --out or --name")
    if not next(folder for folder in out.absolute().parents if folder.exists()).is_dir():
        raise LfdError(f"{out}: lies below a file; choose another --out")
    return out


def save_record(path: Path, result: dict[str, Any]) -> None:
    write_record(path, "evaluation", FORMAT_VERSION, result)
