"""`lfd info`: what a dataset or a run holds. It reads no shard or weights, and needs no torch."""

from pathlib import Path
from typing import Any

from lfd.common import ledger
from lfd.runs.config import CONFIG, EVALUATIONS, read_config
from lfd.store.info import info as dataset_info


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
        "evaluations": len([*(Path(dataset) / EVALUATIONS).glob("*.json")]),
    }
