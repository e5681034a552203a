"""Check stored data against its checksums."""

from pathlib import Path
from typing import Any

from lfd.parallel import progress_bar
from lfd.store.dataset import Dataset, listed_files


def verify(path: str | Path) -> dict[str, Any]:
    """Check every file of a dataset or a run against its checksum.

    Args:
        path: The dataset's or the run's folder.
    """
    if (Path(path) / "config.json").exists() or (Path(path) / "model.safetensors").exists():
        from lfd.runs.run import Run  # brings torch, which a dataset does not need

        return {"path": str(path), "files": Run(path).verify()}
    dataset = Dataset(path)
    files = listed_files(dataset.manifest)
    for entry in progress_bar(files, desc="verify"):
        dataset.checked(entry)
    return {"path": str(path), "files": len(files) + 1}
