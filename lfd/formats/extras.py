"""What Minari and d3rlpy have no place for. Our exports keep it in an HDF5 group of its own."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import h5py
import numpy as np
import pandas as pd

from lfd.atari.replay import replayed_if_exact
from lfd.common.files import check_version
from lfd.episode import ACTORS, LOST, Episode, Pooling, RamWrite
from lfd.formats.arrays import hdf5_values
from lfd.formats.hdf5_heap import attribute

FORMAT_VERSION = 2
"""Adds a mode and a difficulty. An export with neither is still written as version 1."""
FACTS: dict[str, Any] = {
    "frame_skip": int,
    "pooling": str,
    "final_screen": bool,
    "replayable": bool,
    "continued": bool,
    "clipped_rewards": bool,
    "episodic_life": bool,
    "subject": str,
    "chain": str,
    "rewinds": int,
    "ram_write_frame": int,
    "ram_write": str,
    "collected_frames": int,
    "simulated_frames": int,
    "player_ledger": str,
    "mode": int,
    "difficulty": int,
}


def stamp(game: str, credit: str | None, switches: Mapping[str, int]) -> dict[str, Any]:
    """Marks a whole export as ours."""
    return {"format_version": FORMAT_VERSION if switches else 1, "game": game, "credit": credit}


def read_stamp(found: Mapping[str, Any], name: str) -> tuple[str, str | None]:
    """The game and the credit."""
    check_version(name, found["format_version"], FORMAT_VERSION)
    return str(found["game"]), found["credit"] and str(found["credit"])


def write_extras(group: h5py.Group, row: Mapping[str, Any], steps: pd.DataFrame) -> None:
    """`row` and `steps` are the episode's, as a dataset gives them."""
    known = {name: row[name] for name in FACTS if pd.notna(row.get(name))}
    group.attrs["facts"] = json.dumps({name: FACTS[name](value) for name, value in known.items()})
    columns = {
        "lost": steps["action"].isna(),
        "frames": steps["frames"],
        "lives": steps["lives"],
        "gaze": steps[["gaze_x", "gaze_y"]],
        "actors": steps["actor"].map({actor: code for code, actor in enumerate(ACTORS)}),
    }
    for name, column in columns.items():
        if column.notna().any(axis=None):
            group.create_dataset(name, data=column.to_numpy(), compression="gzip")


def restored(plain: Episode, group: h5py.Group) -> Episode:
    """The episode as it was before the export. That it replays is verified afresh."""
    stored = json.loads(attribute(group, "facts", plain.name))
    fields = {fact: kind(stored[fact]) for fact, kind in FACTS.items() if fact in stored}
    if fields["pooling"] not in get_args(Pooling):
        raise ValueError(f"pooling {fields['pooling']!r}")
    if "ram_write" in fields:
        ram = bytes.fromhex(fields["ram_write"])[:128]
        fields["ram_write"] = RamWrite(fields.pop("ram_write_frame"), ram)
    for column in ("frames", "lives", "gaze", "actors"):
        if column in group:
            fields[column] = hdf5_values(group, column, plain.name)
    if "actors" in fields:
        fields["actors"] = np.array(ACTORS)[fields["actors"]]
    fields["actions"] = np.where(hdf5_values(group, "lost", plain.name), LOST, plain.actions)
    claimed = fields.pop("replayable")
    episode = replace(plain, **fields)
    return replayed_if_exact(episode) if claimed else episode
