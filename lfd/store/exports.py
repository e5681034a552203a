"""Write a dataset in the layout of Minari, d3rlpy or Hugging Face."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lfd.atari.actions import ACTION_NAMES, fold_table, held
from lfd.atari.emulator import allowed_actions
from lfd.atari.games import title
from lfd.common.errors import LfdError
from lfd.common.interrupts import deferred_interrupt
from lfd.episode import ACTORS, FACTS, LOST, SCREEN_SHAPE, switches_of
from lfd.formats.libraries import EXPORT_VERSION, MAIN_DATA, METADATA
from lfd.parallel import progress_bar
from lfd.store import splits
from lfd.store.dataset import EVERY_FRAME, Dataset, common_rate, streamed

ACTOR_CODES = {actor: code for code, actor in enumerate(ACTORS)}
CARD = "---\ntags:\n- lfd\n---\n"
"""The start of a Hugging Face export's README.md."""


class Source:
    """A dataset's episodes as they are exported."""

    def __init__(
        self, dataset: Dataset, split: str, fold: str, skip: int | None, lossless: bool
    ) -> None:
        self.dataset, self.split, self.lossless, self.steps = dataset, split, lossless, 0
        self.spans, episodes = splits.part(dataset.episodes, split, fold), dataset.episodes
        if episodes["labelled"].any():
            raise LfdError(
                f"{dataset.path}: holds a teacher's labels, for which no export has a place; "
                "export a dataset without them"
            )
        rate: Any = tuple(episodes.loc[0, ["frame_skip", "pooling"]])
        if not lossless:
            if (rate := common_rate(episodes)) == EVERY_FRAME:
                rate = skip or 4, "max"  # as `train` and `evaluate` show frames by default
            self.spans = [part for span in self.spans for part in self._demonstrated(span)]
        if not self.spans:
            raise LfdError(f"{dataset.path}: its {split} split is empty; check --fold")
        if rate is None or (skip and (lossless or skip != rate[0])):
            raise LfdError(
                f"{dataset.path}: keeps its stored rates; give --lossless or no --frame-skip"
            )
        self.actions = range(len(ACTION_NAMES)) if lossless else allowed_actions(dataset.game)
        names = [ACTION_NAMES[action] for action in self.actions]
        self.view = {"frame_skip": int(rate[0]), "pooling": rate[1], "actions": names}
        self.switches = switches_of(dataset.manifest)
        credits = dict.fromkeys(source["credit"] for source in dataset.manifest["sources"])
        credit = " | ".join(filter(None, credits)) or None
        version = EXPORT_VERSION if not lossless else 2 if self.switches else 1
        self.stamp = {"format_version": version, "game": dataset.game, "credit": credit}
        self.description = f"Exported by lfd. Credit: {credit or 'none stated'}"

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, Iterator[np.ndarray], dict, dict]]:
        """Each episode's steps, its frames (one more), and its other facts and columns."""
        for span in progress_bar(self.spans, desc="export"):
            row = self.dataset.episodes.loc[span.episode].dropna().to_dict() | self.switches
            stored = self.dataset.steps(span.episode)[span.start : span.stop]
            stride = 1 if self.lossless else self.view["frame_skip"] // row["frame_skip"]
            first = np.arange(0, len(stored), stride)
            last, ids = np.append(first[1:], len(stored)) - 1, stored["action"].fillna(LOST)
            ids = held(ids.to_numpy(np.int8))[first]
            steps = pd.DataFrame({"action": fold_table(self.actions)[ids]})
            steps["reward"] = np.add.reduceat(stored["reward"].to_numpy(), first)
            steps["terminated"] = stored["terminated"].to_numpy()[last]
            steps["truncated"] = (last == last[-1]) & ~steps["terminated"]
            columns = {
                "actions": ids,
                "lost": stored["action"].isna().to_numpy()[first],
                "frames": np.add.reduceat(stored["frames"].to_numpy(), first),
                "lives": stored["lives"].to_numpy()[last],
                "gaze": stored[["gaze_x", "gaze_y"]].to_numpy()[first],
                "actors": stored["actor"].map(ACTOR_CODES).to_numpy()[first],
            }
            pools = row["pooling"] != self.view["pooling"] and not self.lossless
            if not self.lossless:
                row |= self.view | {"replayable": False}
            row["continued"] |= span.start > 0
            kinds = FACTS | {"ram_write_frame": int, "ram_write": str}
            facts = {name: kind(row[name]) for name, kind in kinds.items() if name in row}
            self.steps += len(steps)
            known = {name: column for name, column in columns.items() if pd.notna(column).any()}
            yield steps, self._frames(span, stride, pools), facts, known

    def _demonstrated(self, span: splits.Span) -> list[splits.Span]:
        """Of a correction, only what the person played, as in `train`."""
        if not self.dataset.episodes.at[span.episode, "correction"]:
            return [span]
        by_person = self.dataset.steps(span.episode)["actor"].ne("agent").to_numpy()
        edges = np.flatnonzero(np.diff(by_person, prepend=False, append=False)).reshape(-1, 2)
        return [splits.Span(span.episode, start, stop) for start, stop in edges.tolist()]

    def _frames(self, span: splits.Span, stride: int, pools: bool) -> Iterator[np.ndarray]:
        file = self.dataset.frames_file(self.dataset.episodes.at[span.episode, "shard"])
        frames = streamed(file, str(span.episode), slice(span.start, span.stop + 1))
        before = next(frames)
        yield before
        for index, frame in enumerate(frames, 1):
            if index % stride == 0 or index == span.stop - span.start:
                yield np.maximum(before, frame) if pools else frame
            before = frame


def _minari(source: Source, folder: Path, target: Path) -> None:
    """HDF5 and raw pixels: Minari's JPEGs are lossy, and it misreads long Arrow episodes."""
    (folder / "data").mkdir(parents=True)
    with _writing(folder / "data" / MAIN_DATA) as (file, check):
        for number, (steps, frames, *extras) in enumerate(source):
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=len(steps), rewards_sum=steps["reward"].sum())
            _write_frames(group, "observations", (len(steps) + 1, *SCREEN_SHAPE), frames, check)
            group["actions"], group["rewards"] = steps["action"], steps["reward"].astype(float)
            group["terminations"], group["truncations"] = steps["terminated"], steps["truncated"]
            _write_extras(group.create_group("lfd"), *extras)
    # Minari lists a dataset only if its id is its path below Minari's own folder.
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    name = target.relative_to(root).as_posix() if root in target.parents else target.name
    game, skip = source.dataset.game, source.view["frame_skip"]
    pools = source.view["pooling"] != "none"
    settings = {"game": game, "frameskip": 1 if pools else skip, "repeat_action_probability": 0.0}
    wrapper = {"name": "AtariPreprocessing", "entry_point": "gymnasium.wrappers:AtariPreprocessing"}
    spec = {
        "id": f"ALE/{title(game)}-v5",
        "entry_point": "ale_py.env:AtariEnv",
        "kwargs": settings | source.switches | {"full_action_space": source.lossless},
        "additional_wrappers": [
            wrapper | {"kwargs": {"noop_max": 0, "frame_skip": skip if pools else 1}}
        ],
    }
    low, high = (np.full(SCREEN_SHAPE, value).tolist() for value in (0, 255))
    box = {"type": "Box", "dtype": "uint8", "shape": SCREEN_SHAPE, "low": low, "high": high}
    discrete = {"type": "Discrete", "dtype": "int64", "start": 0, "n": len(source.actions)}
    metadata = {
        "lfd": source.stamp,
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": "0.5.0",  # the oldest with this layout; readers refuse newer ones
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(source.spans),
        "total_steps": source.steps,
        "dataset_size": round((folder / "data" / MAIN_DATA).stat().st_size / 1e6, 1),
        "description": source.description,
        "observation_space": json.dumps(box),
        "action_space": json.dumps(discrete),
        "env_spec": json.dumps(spec),
    }
    (folder / "data" / METADATA).write_text(json.dumps(metadata))


def _d3rlpy(source: Source, path: Path, target: Path) -> None:
    with _writing(path) as (file, check):
        file.attrs["lfd"] = json.dumps(source.stamp)
        file["version"], file["num_episodes"] = "2.1", len(source.spans)
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        for n, (steps, frames, facts, columns) in enumerate(source):
            _write_frames(file, f"observations_{n}", (len(steps), 1, *SCREEN_SHAPE), frames, check)
            file[f"actions_{n}"], file[f"rewards_{n}"] = steps[["action"]], steps[["reward"]]
            file[f"terminated_{n}"] = steps["terminated"].any()
            columns["last_picture"] = next(frames)
            _write_extras(file.create_group(f"lfd_{n}"), facts, columns)


def _huggingface(source: Source, folder: Path, target: Path) -> None:
    """A Parquet file for each episode, with a row for each step and its frame as a PNG."""
    (folder / "data").mkdir(parents=True)
    split = "validation" if source.split == "validation" else "train"
    for n, (steps, frames, facts, columns) in enumerate(source):
        *images, last = (cv2.imencode(".png", frame)[1].tobytes() for frame in frames)
        extras = {"facts": facts, "columns": {key: c.tolist() for key, c in columns.items()}}
        table = pa.Table.from_pandas(steps.reset_index(names="step").assign(episode=n))
        cells = [{"bytes": png, "path": None} for png in images]
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        metadata = {
            "huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}}),
            "lfd": json.dumps(source.stamp | extras | {"last_image": last.hex()}),
        }
        table = table.append_column("image", pa.array(cells, kind))
        file = folder / "data" / f"{split}-{n:05d}-of-{len(source.spans):05d}.parquet"
        pq.write_table(table.replace_schema_metadata(metadata), file, row_group_size=1000)
    view = json.dumps({"game": source.dataset.game} | source.switches | source.view)
    (folder / "README.md").write_text(f"{CARD}\n{source.description}\n\n    {view}\n", "utf-8")


def _write_frames(
    group: h5py.Group,
    key: str,
    shape: tuple[int, ...],
    frames: Iterator[np.ndarray],
    check: Callable[[], None],
) -> None:
    # gzip, since a reader without hdf5plugin knows no zstd.
    chunks = (min(16, shape[0]), *shape[1:])
    array = group.create_dataset(key, shape, np.uint8, chunks=chunks, compression="gzip")
    for start, stop in pairwise([*range(0, shape[0], 1024), shape[0]]):
        check()
        array[start:stop] = np.reshape([*islice(frames, stop - start)], (-1, *shape[1:]))


def _write_extras(group: h5py.Group, facts: dict[str, Any], columns: dict[str, Any]) -> None:
    """What the format has no field for, in a group that its loader ignores."""
    group.attrs["facts"] = json.dumps(facts)
    for name, column in columns.items():
        group.create_dataset(name, data=column, compression="gzip")


@contextmanager
def _writing(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """A new file, and a function to call now and then, which raises a full disk or Ctrl-C.

    HDF5 crashes the process when it closes a file after a failed write, so it never hears of one.
    """
    with deferred_interrupt() as check_interrupt, _DeferredErrors(path, "w+") as sink:

        def check() -> None:
            check_interrupt()
            if sink.error:
                raise sink.error

        try:
            with h5py.File(sink, "w") as file:
                yield file, check
        finally:
            check()  # the cause of whatever else went wrong


class _DeferredErrors(io.FileIO):
    """A file that keeps its first error instead of raising it."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


WRITERS = {"minari": _minari, "d3rlpy": _d3rlpy, "huggingface": _huggingface}
