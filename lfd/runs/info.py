"""Describe or verify a dataset or a run. Only verifying a run needs torch."""

from pathlib import Path
from typing import Any

from lfd.common import ledger
from lfd.parallel import progress_bar
from lfd.runs.config import CONFIG, EVALUATIONS, code_files, read_config
from lfd.store.dataset import Dataset, listed_files
from lfd.store.dataset import info as dataset_info


def info(dataset: str | Path) -> dict[str, Any]:
    """Describe a dataset or a run.

    Args:
        dataset: The dataset's or the run's folder.
    """
    if not (Path(dataset) / CONFIG).is_file():
        return dataset_info(dataset)
    config = read_config(Path(dataset))
    return {
        "path": str(dataset),
        "agent": config["agent"],
        "played_by": config.get("played_by", config["agent"]),
        "game": config["stats"]["game"],
        "observation": config["settings"]["observation"],
        "finished": config["finished"],
        "dataset": config["dataset"]["path"],
        "held_out_episodes": config["dataset"]["validation_episodes"],
        "online_frames": config["online_frames"],
        "online_frames_by_use": ledger.by_use(config["ledger"]),
        "settings": config["settings"],
        "asked": config["asked"],
        "code": [*code_files(config).values()],
        "evaluations": len([*(Path(dataset) / EVALUATIONS).glob("*.json")]),
    }


def verify(path: str | Path) -> dict[str, Any]:
    """Check every file of a dataset or a run against its checksum.

    Args:
        path: The dataset's or the run's folder.
    """
    if (Path(path) / CONFIG).exists() or (Path(path) / "model.safetensors").exists():
        from lfd.runs.run import Run  # brings torch, which a dataset does not need

        return {"path": str(path), "files": Run(path).verify()}
    dataset = Dataset(path)
    files = listed_files(dataset.manifest)
    for entry in progress_bar(files, desc="verify"):
        dataset.checked(entry)
    return {"path": str(path), "files": len(files) + 1}
