"""The stored dataset format. No file is read before its checksum has been checked."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it teaches h5py zstd)
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lfd.atari.actions import held
from lfd.common.errors import LfdError, reading
from lfd.common.files import PARTIAL, file_checksum, read_record
from lfd.common.ledger import merged
from lfd.episode import LOST, Pooling, RamWrite

FORMAT_VERSION = 3
"""2 adds a mode and a difficulty, and 3 full screens and a teacher's labels. A dataset gets the
lowest that it needs."""
MANIFEST = "manifest.json"
EPISODES = "episodes.parquet"
FULL_SCREENS = "screens"
"""The group of a frames file that holds full screens, by episode number."""

STEP_SCHEMA = pa.schema(
    {
        "episode": pa.int32(),
        "step": pa.int32(),
        "action": pa.int8(),
        "reward": pa.float32(),
        "frames": pa.int16(),
        "lives": pa.int16(),
        "terminated": pa.bool_(),
        "truncated": pa.bool_(),
        "gaze_x": pa.float32(),
        "gaze_y": pa.float32(),
        "actor": pa.string(),
    }
)

EPISODE_SCHEMA = pa.schema(
    {
        "episode": pa.int32(),
        "source": pa.string(),
        "name": pa.string(),
        "shard": pa.int32(),
        "steps": pa.int64(),
        "frames": pa.int64(),
        "score": pa.float64(),
        "terminated": pa.bool_(),
        "replayable": pa.bool_(),
        "frame_skip": pa.int16(),
        "pooling": pa.string(),
        "final_screen": pa.bool_(),
        "continued": pa.bool_(),
        "clipped_rewards": pa.bool_(),
        "subject": pa.string(),
        "chain": pa.string(),
        "rewinds": pa.int32(),
        "agent_frames": pa.int64(),
        "ram_write_frame": pa.int32(),
        "ram_write": pa.string(),
        "digest": pa.string(),
        "episodic_life": pa.bool_(),
        "full_screens": pa.bool_(),
        "verified": pa.bool_(),
        "collected_frames": pa.int64(),
        "simulated_frames": pa.int64(),
        "player_ledger": pa.string(),
        "player_seen": pa.string(),
        "import_number": pa.int32(),
        "unknown_rewards": pa.bool_(),
        "labelled": pa.bool_(),
    }
)


def listed_files(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The path, size and checksum of each file."""
    shards = [shard[kind] for shard in manifest["shards"] for kind in ("steps", "frames")]
    return [*shards, manifest["episodes"]]


def has_screens(episodes: pd.DataFrame) -> pd.Series:
    """Whether each episode's full screens are stored, or can be made by replay."""
    return episodes["full_screens"] | episodes["replayable"]


class Dataset:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise LfdError(f"{self.path}: {_why_not(self.path)}")
        self.manifest = read_record(self.path / MANIFEST, "dataset", FORMAT_VERSION)
        self.game: str = self.manifest["game"]
        # In ALE's numbers; None is the game's default.
        self.mode: int | None = self.manifest.get("mode")
        self.difficulty: int | None = self.manifest.get("difficulty")
        self.fingerprint: str = self.manifest["fingerprint"]
        self._checked: set[str] = set()
        self._last_read: tuple[int, pd.DataFrame] | None = None

    def checked(self, entry: dict[str, Any]) -> Path:
        """The path of a file that the manifest lists, once it is known to be whole."""
        path = self.path / entry["path"]
        advice = "restore it, or preprocess again with --overwrite"
        if entry["path"] not in self._checked:
            with reading(path, advice):
                if file_checksum(path) != entry["sha256"]:
                    raise LfdError(f"{path}: damaged (its checksum differs); {advice}")
            self._checked.add(entry["path"])
        return path

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode, indexed by its number. Four columns are derived:

        `collected`: `lfd collect` made it. `correction`: a person took over from an agent, or a
        teacher labelled its steps. `human`: a demonstrator played all of it. `unchecked`: it is a
        replay of actions alone, which may be another game than was recorded.
        """
        # Columns that an older lfd did not store are null.
        stored = self.table(self.manifest["episodes"]).to_pylist()
        episodes = pa.Table.from_pylist(stored, EPISODE_SCHEMA).to_pandas(use_threads=False)
        for column in ("episodic_life", "full_screens", "unknown_rewards", "labelled"):
            episodes[column] = episodes[column].eq(True)
        episodes["import_number"] = episodes["import_number"].fillna(0).astype(int)
        episodes["unchecked"] = episodes["verified"].eq(False) & episodes["replayable"]
        # An older lfd did not note whether a table held anything to verify its replay.
        verified = episodes["verified"].fillna(episodes["source"] != "table").eq(True)
        episodes["verified"] = verified & episodes["replayable"]
        agent_played = episodes["agent_frames"] > 0
        only_agent = episodes["agent_frames"] == episodes["frames"]
        recorded = episodes["rewinds"].notna()  # only `lfd record` counts rewinds
        # Before `collected_frames` was stored, only the credit of their source marked such games.
        sources = self.manifest["sources"]
        collectors = [s["format"] for s in sources if str(s["credit"]).startswith("played by ")]
        collected = episodes["source"].isin(collectors) & only_agent & ~recorded
        cost = episodes["collected_frames"].fillna(episodes["frames"].where(collected))
        return episodes.assign(
            collected_frames=cost,
            collected=cost.notna(),
            correction=agent_played & cost.isna() & (recorded | ~only_agent) | episodes["labelled"],
            human=~agent_played & cost.isna(),
        )

    def ledger(self, episodes: Iterable[int]) -> dict[str, int]:
        """The online frames that these episodes cost, with those that trained their players."""
        rows = self.episodes.loc[list(episodes)]
        costs = {
            "collected": rows["collected_frames"],
            "simulated": rows["simulated_frames"],
            "corrections": rows["agent_frames"].where(rows["rewinds"].notna()),
        }
        own = {
            f"{use}:{rows.at[episode, 'digest'][:12]}": int(frames)
            for use, column in costs.items()
            for episode, frames in column.dropna().items()
        }
        return merged(own, *map(json.loads, rows["player_ledger"].dropna().unique()))

    def steps(self, episode: int) -> pd.DataFrame:
        """A row for each of the episode's steps. Fastest when episodes are asked for in order."""
        shard = self.episodes.at[episode, "shard"]
        if self._last_read is None or self._last_read[0] != shard:
            steps = self.table(self.manifest["shards"][shard]["steps"])
            self._last_read = shard, steps.to_pandas(use_threads=False)
        table = self._last_read[1]
        first, end = np.searchsorted(table["episode"].to_numpy(), [episode, episode + 1])
        return table.iloc[first:end].reset_index(drop=True)

    def actions(self, episode: int) -> np.ndarray:
        """A full-set id for each step, or LOST."""
        return self.steps(episode)["action"].fillna(LOST).to_numpy(np.int8)

    def keys(self, episode: int) -> np.ndarray:
        """A full-set id for each emulator frame. A lost one repeats the one before."""
        return np.repeat(held(self.actions(episode)), self.steps(episode)["frames"])

    def ram_write(self, episode: int) -> RamWrite | None:
        frame, ram = self.episodes.loc[episode, ["ram_write_frame", "ram_write"]]
        return None if pd.isna(frame) else RamWrite(int(frame), bytes.fromhex(ram))

    def frames_file(self, shard: int) -> Path:
        return self.checked(self.manifest["shards"][shard]["frames"])

    def screens(self, episode: int, rows: slice = slice(None)) -> np.ndarray:
        """uint8 [steps + 1, 84, 84], or some rows of it."""
        with h5py.File(self.frames_file(self.episodes.at[episode, "shard"]), locking=False) as file:
            return file[str(episode)][rows]

    def full_screens(self, episode: int, rows: slice = slice(None)) -> Iterator[np.ndarray]:
        """steps + 1 screens, uint8 [height, 160], as `ale.getScreen()` gives them, or some rows.

        Only for episodes whose `full_screens` is true. One chunk is in memory at a time.
        """
        row = self.episodes.loc[episode]
        if not row["full_screens"]:
            advice = "replay it" if row["replayable"] else "use its grey pictures"
            raise LfdError(f"{self.path}: episode {episode} has no stored full screens; {advice}")
        return streamed(self.frames_file(row["shard"]), f"{FULL_SCREENS}/{episode}", rows)

    def table(self, entry: dict[str, Any]) -> pa.Table:
        # Without threads: Arrow's pool does not survive the fork of a DataLoader's worker.
        with self.checked(entry).open("rb") as file:
            return pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)


def streamed(path: Path, name: str, rows: slice = slice(None)) -> Iterator[np.ndarray]:
    """The rows of a chunked HDF5 array. Each chunk that holds some is read once."""
    with h5py.File(path, locking=False) as file:
        array = file[name]
        size = array.chunks[0]
        for chunk, wanted in groupby(range(len(array))[rows], lambda row: row // size):
            block = array[chunk * size : (chunk + 1) * size]
            yield from (block[row % size] for row in wanted)


def _why_not(path: Path) -> str:
    if not path.exists():
        return "no such dataset; check the path, or make one with lfd preprocess"
    if (path / PARTIAL).is_dir():
        return "unfinished; run the command that began it again"
    if inner := sorted(path.glob(f"*/{MANIFEST}")):
        return f"holds a dataset for each game; name one, such as {inner[0].parent}"
    return f"not a dataset (no {MANIFEST}); make one with lfd preprocess"


Rate = tuple[int, Pooling]
"""A frame skip and a pooling."""

EVERY_FRAME: Rate = (1, "none")


def common_rate(episodes: pd.DataFrame) -> Rate | None:
    """The finest rate that all of `episodes` can be shown at, or None if there is none."""
    rates = set(zip(episodes["frame_skip"].tolist(), episodes["pooling"], strict=True))
    # Single frames can be skipped and pooled to match a coarser rate, unless that was pooled raw.
    if len(rates) > 1 and all(pooling != "max-raw" for _, pooling in rates):
        rates.discard(EVERY_FRAME)
    return rates.pop() if len(rates) == 1 else None


def info(dataset: str | Path) -> dict[str, Any]:
    """What a dataset holds, without reading its shards."""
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
        "unknown_rewards": int(episodes["unknown_rewards"].sum()),
        "replayable": int(episodes["replayable"].sum()),
        "verified": int(episodes["verified"].sum()),
        "full_screens": int(has_screens(episodes).sum()),
        "sources": data.manifest["sources"],
        "skipped": data.manifest["skipped"],
        "fingerprint": data.fingerprint,
    }
