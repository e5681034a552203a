"""Write a dataset in the formats of Minari and d3rlpy, with h5py alone."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lfd.atari.actions import ACTION_NAMES, held
from lfd.atari.games import title
from lfd.episode import CHUNK_SHAPE, SCREEN_SHAPE, switches_of
from lfd.formats.extras import stamp, write_extras
from lfd.formats.minari import HDF5, METADATA
from lfd.parallel import progress_bar
from lfd.store.dataset import Dataset
from lfd.store.hdf5 import writing

BLOCK = 1024
"""Pictures in memory at a time."""


def minari_id(folder: Path) -> str:
    """Minari lists a dataset only if its id is its path below Minari's own folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def write_minari(dataset: Dataset, folder: Path, dataset_id: str) -> None:
    """HDF5 and raw pixels: Minari's JPEGs are lossy, and it misreads long Arrow episodes."""
    (folder / "data").mkdir(parents=True)
    with writing(folder / "data" / HDF5) as (file, check):
        for number, row in _episodes(dataset):
            steps, group = dataset.steps(number), file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=len(steps), rewards_sum=row["score"])
            shape = (len(steps) + 1, *SCREEN_SHAPE)
            _copy_pictures(dataset, number, group, "observations", shape, check)
            group["actions"] = held(dataset.actions(number)).astype(np.int64)
            group["rewards"] = steps["reward"].to_numpy(np.float64)
            group["terminations"] = steps["terminated"].to_numpy()
            group["truncations"] = steps["truncated"].to_numpy()
            write_extras(group.create_group("lfd"), row, steps)
    box = {"type": "Box", "dtype": "uint8", "shape": SCREEN_SHAPE}
    bounds = {"low": 0, "high": 255}
    metadata = {
        "lfd": _stamp(dataset),
        "dataset_id": dataset_id,
        "minari_version": "0.5.0",  # the oldest with this layout; readers refuse newer ones
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(dataset.episodes),
        "total_steps": int(dataset.episodes["steps"].sum()),
        "dataset_size": round((folder / "data" / HDF5).stat().st_size / 1e6, 1),
        "description": f"Exported by lfd. Credit: {_credit(dataset) or 'none stated'}",
        "observation_space": json.dumps(
            box | {key: np.full(SCREEN_SHAPE, value).tolist() for key, value in bounds.items()}
        ),
        "action_space": json.dumps(
            {"type": "Discrete", "dtype": "int64", "start": 0, "n": len(ACTION_NAMES)}
        ),
        "env_spec": json.dumps(_env_spec(dataset)),
    }
    (folder / "data" / METADATA).write_text(json.dumps(metadata))


def _env_spec(dataset: Dataset) -> dict[str, Any]:
    """The Gymnasium environment that looks and steps like the first episode."""
    skip, pooling = dataset.episodes.loc[0, ["frame_skip", "pooling"]]
    own_skip, pooled_skip = (int(skip), 1) if pooling == "none" else (1, int(skip))
    return {
        "id": f"ALE/{title(dataset.game)}-v5",
        "entry_point": "ale_py.env:AtariEnv",
        "kwargs": {
            "game": dataset.game,
            "frameskip": own_skip,
            "full_action_space": True,
            "repeat_action_probability": 0.0,
            **switches_of(dataset.manifest),
        },
        "additional_wrappers": [
            {
                "name": "AtariPreprocessing",
                "entry_point": "gymnasium.wrappers:AtariPreprocessing",
                "kwargs": {"noop_max": 0, "frame_skip": pooled_skip},
            }
        ],
    }


def write_d3rlpy(dataset: Dataset, path: Path) -> None:
    with writing(path) as (file, check):
        file.attrs["lfd"] = json.dumps(_stamp(dataset))
        file["version"] = "2.1"
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = len(dataset.episodes)
        for number, row in _episodes(dataset):
            steps, extras = dataset.steps(number), file.create_group(f"lfd_{number}")
            shape = (len(steps), 1, *SCREEN_SHAPE)
            _copy_pictures(dataset, number, file, f"observations_{number}", shape, check)
            file[f"actions_{number}"] = held(dataset.actions(number)).astype(np.int64)[:, None]
            file[f"rewards_{number}"] = steps["reward"].to_numpy(np.float32)[:, None]
            file[f"terminated_{number}"] = bool(row["terminated"])
            extras["last_picture"] = dataset.screens(number, slice(-1, None))[0]
            write_extras(extras, row, steps)


def is_export(path: Path) -> bool:
    """Whether lfd wrote this Minari folder or d3rlpy file."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            is_alone = [inner.name for inner in path.iterdir()] == ["data"]
            return is_alone and "lfd" in json.loads((path / "data" / METADATA).read_bytes())
        with h5py.File(path, locking=False) as file:
            return "lfd" in file.attrs
    return False


def _episodes(dataset: Dataset) -> Iterator[tuple[int, dict[str, Any]]]:
    rows = dataset.episodes.assign(**switches_of(dataset.manifest)).to_dict("records")
    return enumerate(progress_bar(rows, desc="export"))


def _stamp(dataset: Dataset) -> dict[str, Any]:
    return stamp(dataset.game, _credit(dataset), switches_of(dataset.manifest))


def _credit(dataset: Dataset) -> str | None:
    credits = dict.fromkeys(source["credit"] for source in dataset.manifest["sources"])
    return " | ".join(filter(None, credits)) or None


def _copy_pictures(
    dataset: Dataset,
    episode: int,
    group: h5py.Group,
    key: str,
    shape: tuple[int, ...],
    check: Callable[[], None],
) -> None:
    # gzip, since a reader without hdf5plugin knows no zstd.
    chunks = (min(CHUNK_SHAPE[0], shape[0]), *shape[1:])
    array = group.create_dataset(key, shape, np.uint8, chunks=chunks, compression="gzip")
    for start in range(0, shape[0], BLOCK):
        check()
        rows = slice(start, min(start + BLOCK, shape[0]))
        array[rows] = dataset.screens(episode, rows).reshape(-1, *shape[1:])
