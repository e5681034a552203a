"""Minari datasets in HDF5, Arrow or Parquet."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from lfd.atari.emulator import minimal_actions
from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode
from lfd.formats.arrays import hdf5_array, hdf5_pictures, hdf5_rows, hdf5_values
from lfd.formats.base import Part, SourceOptions, damaged, full_actions
from lfd.formats.columns import open_table
from lfd.formats.extras import restored
from lfd.formats.facts import completed, name_unused, with_switches
from lfd.formats.layout_arrow import batches
from lfd.formats.limits import check_steps
from lfd.formats.minari_setup import Setup, read_setup
from lfd.formats.paths import below, name_in, natural
from lfd.formats.pictures import decode, pack
from lfd.formats.witness import Reading

CREDIT = None
METADATA, HDF5 = "metadata.json", "main_data.hdf5"
TABLES = ("part-*.arrow", "part-*.parquet")
COLUMNS = ("actions", "rewards", "terminations")
USED = ("observations", *COLUMNS, "truncations")


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    files = below(path.parent if path.name == METADATA else path, HDF5, *TABLES)
    folders: dict[Path, list[Path]] = {}
    for file in files:
        folders.setdefault(file.parents[0 if file.name == HDF5 else 1], []).append(file)
    for folder, inside in folders.items():
        is_hdf5 = inside[0].name == HDF5
        if not (is_hdf5 or (folder / METADATA).is_file()):
            continue
        name = name_in(path, folder.parent)
        try:
            with reading(name):
                setup = read_setup(folder / METADATA, name, options)
                episodes = _hdf5_episodes(inside[0]) if is_hdf5 else _table_episodes(inside)
        except LfdError as error:
            yield damaged(name, error)
            continue
        agreed = [o for o in options.given() if getattr(options, o) == getattr(setup.options, o)]
        heeds = () if setup.is_ours else tuple(agreed)
        for key, used in episodes.items():
            place = f"{name}#{key.removeprefix('episode_')}"
            read = partial(read_hdf5, used[0], key) if is_hdf5 else partial(read_table, used)
            stamps = (*used, folder / METADATA)
            yield Part(place, setup.game, stamps, partial(read, place, setup), setup.credit, heeds)


def _hdf5_episodes(file: Path) -> dict[str, list[Path]]:
    with h5py.File(file, locking=False) as content:
        keys = [key for key in content if re.fullmatch("episode_[0-9]+", key)]
    return {key: [file] for key in sorted(keys, key=natural)}


def _table_episodes(files: list[Path]) -> dict[str, list[Path]]:
    episodes: dict[str, list[Path]] = {}
    for file in files:
        episodes.setdefault(file.parent.name, []).append(file)
    return episodes


def read_hdf5(file: Path, key: str, name: str, setup: Setup, game: str) -> Iterator[Episode]:
    with h5py.File(file, locking=False) as content:
        if not isinstance(content.get(key, getlink=True), h5py.HardLink):
            raise LfdError(f"{name}: lies in another file; save it in this one")
        group = content[key]
        array = hdf5_array(group, "observations", name, ragged=True)
        rows = range(len(array))
        if array.ndim > 2:
            pictures = hdf5_pictures(array, rows, name)
        else:  # JPEGs, in a matrix if their lengths happen to be equal
            pictures = (decode(row.tobytes(), name) for row in hdf5_rows(array, rows, name))
        columns = [hdf5_values(group, column, name) for column in COLUMNS]
        plain = _episode(name, game, setup, pictures, *columns)
        if setup.is_ours:
            yield restored(plain, group["lfd"])
        else:
            yield _completed(plain, setup, _keys(group))


def read_table(files: list[Path], name: str, setup: Setup, game: str) -> Iterator[Episode]:
    """An episode's table has a last row for its final picture; the rest of that row is padding."""

    def pictures() -> Iterator[np.ndarray]:
        for batch in _batches(files, ["observations"], name):
            for cell in batch["observations"]:
                if isinstance(cell, pa.BinaryScalar):
                    yield decode(cell.as_py(), name)
                else:
                    yield cell.values.to_numpy().reshape(setup.shape)

    table = pa.Table.from_batches(_batches(files, COLUMNS, name))
    columns = [table[column].to_numpy()[:-1] for column in COLUMNS]
    plain = _episode(name, game, setup, pictures(), *columns)
    yield _completed(plain, setup, open_table(files[0], name).headings)


def _batches(files: list[Path], columns: Iterable[str], name: str) -> Iterator[pa.RecordBatch]:
    rows = 0
    for file in files:
        for batch in batches(file, list(columns), 32, name):
            rows += len(batch)
            check_steps(name, rows - 1)
            yield batch


def _episode(
    name: str,
    game: str,
    setup: Setup,
    pictures: Iterable[np.ndarray],
    actions: np.ndarray,
    rewards: np.ndarray,
    terminations: np.ndarray,
) -> Episode:
    if setup.options.frame_skip is None:
        raise LfdError(f"{name}: names no fixed frame skip; give it with --frame-skip")
    if setup.choices not in (18, len(minimal_actions(game))):
        raise LfdError(f"{name}: has {setup.choices} actions, which {game} has not; check --game")
    stated = Reading.of(setup.options)
    return Episode(
        name,
        game,
        pack(pictures, name),
        full_actions(name, game, actions, stated.action_set),
        rewards,
        terminated=bool(terminations[-1:].any()),
        frame_skip=stated.frame_skip,
        pooling=stated.pooling,
    )


def _completed(plain: Episode, setup: Setup, keys: Iterable[str]) -> Episode:
    for doubt in setup.doubts:
        log.warning("%s: %s", setup.name, doubt)
    name_unused(setup.name, [key for key in keys if key not in USED])
    try:
        options = with_switches(setup.name, plain.game, setup.options)
    except LfdError as error:
        log.warning("%s. Its defaults will be played", error)
        options = replace(setup.options, mode=None, difficulty=None)
    return completed(plain, options)


def _keys(group: h5py.Group) -> list[str]:
    """`infos` is there even when it is empty."""
    has_infos = isinstance(group.get("infos", getlink=True), h5py.HardLink)
    if not (has_infos and isinstance(group["infos"], h5py.Group)):
        return list(group)
    return [key for key in group if key != "infos"] + [f"infos/{key}" for key in group["infos"]]
