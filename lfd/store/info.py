"""What a dataset holds, without reading its shards."""

from pathlib import Path
from typing import Any

from lfd.store.dataset import MANIFEST, Dataset, has_screens, listed_files


def info(dataset: str | Path) -> dict[str, Any]:
    """Describe a dataset.

    Args:
        dataset: The dataset's folder.
    """
    data = Dataset(dataset)
    episodes, files = data.episodes, listed_files(data.manifest)
    for entry in files:
        path = data.path / entry["path"]
        if not path.is_file() or path.stat().st_size != entry["bytes"]:
            data.checked(entry)
    return {
        "path": str(data.path),
        "game": data.game,
        "mode": data.mode,
        "difficulty": data.difficulty,
        "episodes": len(episodes),
        "steps": int(episodes["steps"].sum()),
        "frames": int(episodes["frames"].sum()),
        "bytes": sum(entry["bytes"] for entry in files) + (data.path / MANIFEST).stat().st_size,
        "scores": episodes["score"].tolist(),
        "clipped_rewards": bool(episodes["clipped_rewards"].any()),
        "episodic_life": bool(episodes["episodic_life"].any()),
        "replayable": int(episodes["replayable"].sum()),
        "verified": int(episodes["verified"].sum()),
        "full_screens": int(has_screens(episodes).sum()),
        "sources": data.manifest["sources"],
        "skipped": data.manifest["skipped"],
        "fingerprint": data.fingerprint,
    }
