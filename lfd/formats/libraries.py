"""The datasets of Minari and d3rlpy, and lfd's own exports. Metadata is read as data, never run."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np
import pyarrow as pa

from lfd.atari.emulator import minimal_actions
from lfd.atari.games import find_game
from lfd.atari.replay import replayed_if_exact
from lfd.common.errors import LfdError, log, reading
from lfd.common.files import check_version
from lfd.episode import ACTORS, FACTS, LOST, Episode, Pooling, RamWrite
from lfd.formats.arrays import hdf5_array, hdf5_rows, hdf5_text, hdf5_values
from lfd.formats.base import (
    Part,
    Pending,
    SourceOptions,
    check_limit,
    full_actions,
    probed,
    warn_unused,
)
from lfd.formats.checks import ReplayCheck, completed, stated_or_usual, with_clipping, with_switches
from lfd.formats.files import below, first_game, game_by_name, name_in, natural
from lfd.formats.frames import check_shape, decode, pack
from lfd.formats.layouts import batches, schema_of

EXPORT_VERSION = 3
"""2 adds a mode and a difficulty, and 3 resampled steps. An export gets the lowest it needs."""
METADATA, MAIN_DATA = "metadata.json", "main_data.hdf5"
COLUMNS = ("actions", "rewards", "terminations")
SKIPPERS = {"AtariPreprocessing": "frame_skip", "MaxAndSkipObservation": "skip"}
"""Gymnasium's wrappers that skip and pool frames, and the argument that says how many."""
UNDERSTOOD = re.compile(
    "^(?!.*(Skip|Repeat|Max|Pool)).*("
    "ClipReward|EpisodicLife|Gr[ae]y[sS]cale|Resize|WarpFrame|FrameStack|Record|Monitor|TimeLimit|"
    "OrderEnforcing|PassiveEnvChecker|DataCollector|NoopReset|FireReset|StickyAction|Render)"
)
D3RLPY_ENDS = ("terminals", "episode_terminals", "timeouts")
D3RLPY_KEYS = re.compile(
    r"(observations|actions|rewards|terminated|lfd)(_\d+)?|version|columns|num_episodes|"
    rf"discrete_action|create_mask|mask_size|{'|'.join(D3RLPY_ENDS)}"
)


def _stamp(found: Mapping[str, Any], name: str) -> tuple[str | None, str | None]:
    """An export's game and credit."""
    check_version(name, found["format_version"], EXPORT_VERSION)
    return find_game(str(found["game"])), found["credit"] and str(found["credit"])


def _restored(plain: Episode, facts: Mapping[str, Any], columns: Mapping[str, Any]) -> Episode:
    """An exported episode with what its format has no field for. Its replay is checked again."""
    fields = {fact: kind(facts[fact]) for fact, kind in FACTS.items() if fact in facts}
    if fields["pooling"] not in get_args(Pooling):
        raise ValueError(f"pooling {fields['pooling']!r}")
    if "ram_write" in facts:
        ram = bytes.fromhex(facts["ram_write"])[:128]
        fields["ram_write"] = RamWrite(int(facts["ram_write_frame"]), ram)
    fields |= {key: np.array(columns[key]) for key in ("frames", "lives", "gaze") if key in columns}
    if "actors" in columns:
        fields["actors"] = np.array(ACTORS)[columns["actors"]]
    fields["actions"] = np.where(columns["lost"], LOST, columns.get("actions", plain.actions))
    claimed, episode = fields.pop("replayable"), replace(plain, **fields)
    return replayed_if_exact(episode) if claimed else episode


def _restored_hdf5(plain: Episode, group: h5py.Group) -> Episode:
    columns = {key: hdf5_values(group, key, plain.name) for key in group}
    return _restored(plain, json.loads(hdf5_text(group, "facts", plain.name)), columns)


def find_huggingface(path: Path, options: SourceOptions) -> Iterator[Part]:
    """Only lfd's own exports: a file for each episode. Other Parquet files are tables."""
    for file in below(path, "*.parquet"):
        name, stamp = name_in(path, file), None
        with suppress(LfdError), reading(name):
            stamp = json.loads(schema_of(file).metadata[b"lfd"])
        if stamp:
            with reading(name):
                game, credit = _stamp(stamp, name)
            yield Part(name, game, (file,), partial(_read_huggingface, file, name, stamp), credit)


def _read_huggingface(file: Path, name: str, stamp: dict[str, Any], game: str) -> list[Episode]:
    steps = pa.Table.from_batches(batches([file], ["action", "reward", "terminated"], 4096, name))
    actions, rewards, terminated = (column.to_numpy() for column in steps.columns)
    images = (c.as_py()["bytes"] for b in batches([file], ["image"], 256, name) for c in b[0])
    frames = (decode(png, name) for png in chain(images, [bytes.fromhex(stamp["last_image"])]))
    plain = Episode(name, game, pack(frames, name), actions, rewards, bool(terminated[-1]))
    return [_restored(plain, stamp["facts"], stamp["columns"])]


def find_minari(path: Path, options: SourceOptions) -> Iterator[Part]:
    root = path.parent if path.name == METADATA else path
    files = below(root, MAIN_DATA, "part-*.arrow", "part-*.parquet")
    for folder, inside in groupby(files, lambda file: file.parents[file.name != MAIN_DATA]):
        if (folder / METADATA).is_file() or (folder / MAIN_DATA).is_file():
            name = name_in(path, folder.parent)
            yield from probed(name, _minari_parts(folder / METADATA, [*inside], name, options))


def _minari_parts(meta: Path, files: list[Path], name: str, given: SourceOptions) -> Iterator[Part]:
    with reading(f"{name}/data/{METADATA}"):
        check_limit(name, "bytes", meta.stat().st_size)
        metadata = json.loads(meta.read_bytes())
        spec = json.loads(metadata.get("env_spec") or "{}")
        observations, actions = (
            json.loads(metadata[f"{k}_space"]) for k in ("observation", "action")
        )
    if (observations["type"], actions["type"]) != ("Box", "Discrete"):
        raise LfdError(f"{name}: is not screens and joystick actions; give an Atari dataset")
    check_shape(name, shape := tuple(map(int, observations["shape"])))
    settings, authors = spec.get("kwargs") or {}, metadata.get("author") or []
    names = [settings.get("game"), spec.get("id"), *metadata.get("dataset_id", "").split("/")]
    game = first_game(map(str, filter(None, names)))
    credit = (authors if isinstance(authors, str) else ", ".join(sorted(authors))) or None
    options, used = None, tuple[str, ...]()
    if "lfd" in metadata:
        game, credit = _stamp(metadata["lfd"], name)
    else:
        options = _minari_options(name, settings, spec.get("additional_wrappers") or [], given)
        options = replace(options, action_set="full" if actions["n"] == 18 else "minimal")
        used = tuple(o for o in given.given() if getattr(given, o) == getattr(options, o))
    episodes = {folder.name: [*inside] for folder, inside in groupby(files, lambda f: f.parent)}
    if files[0].name == MAIN_DATA:
        with h5py.File(files[0], locking=False) as content:
            episodes = {key: files for key in content if re.fullmatch("episode_[0-9]+", key)}
    for key in sorted(episodes, key=natural):
        read = partial(_read_minari, episodes[key], key, name, options, shape, actions["n"])
        number = key.removeprefix("episode_")
        yield Part(f"{name}#{number}", game, (*episodes[key], meta), read, credit, used)


def _minari_options(
    name: str, settings: dict[str, Any], wrappers: list[dict[str, Any]], given: SourceOptions
) -> SourceOptions:
    """What the environment's spec says, and the user's flags where it does not."""
    named = [(str(wrapper["name"]), wrapper.get("kwargs") or {}) for wrapper in wrappers]
    skips = [kwargs.get(SKIPPERS[kind], 4) for kind, kwargs in named if kind in SKIPPERS]
    unknown = [kind for kind, _ in named if kind not in SKIPPERS and not UNDERSTOOD.search(kind)]
    if unknown and not (given.frame_skip and given.pooling):
        advice = "say what it did with --frame-skip and --pooling"
        raise LfdError(f"{name}: lfd does not know the wrapper {unknown[0][:80]}; {advice}")
    own: dict[str, Any] = {
        k: int(settings[k]) for k in ("mode", "difficulty") if settings.get(k) is not None
    }
    pooling = "max-raw" if max(skips, default=1) > 1 else "none"
    if isinstance(settings.get("frameskip"), int) and not unknown:  # a range where it was random
        own |= {"frame_skip": settings["frameskip"] * math.prod(skips), "pooling": pooling}
    if any("ClipReward" in kind for kind, _ in named):
        own["clipped_rewards"] = True
    if any("EpisodicLife" in kind or kw.get("terminal_on_life_loss") for kind, kw in named):
        own["episodic_life"] = True
    return replace(given.or_else(pooling=pooling), **own)


def _read_minari(
    files: list[Path],
    key: str,
    dataset: str,
    options: SourceOptions | None,
    shape: tuple[int, ...],
    size: int,
    game: str,
) -> Iterator[Episode]:
    """`options` is None in an export of lfd's, and `size` is that of the action space."""
    name = f"{dataset}#{key.removeprefix('episode_')}"
    if options and options.frame_skip is None:
        raise LfdError(f"{name}: names no fixed frame skip; give it with --frame-skip")
    if options and size not in (18, len(minimal_actions(game))):
        raise LfdError(f"{name}: has {size} actions, which {game} has not; check --game")

    def episode(rows: Iterable[Any], columns: list[np.ndarray], keys: Iterable[str]) -> Episode:
        known = ("observations", *COLUMNS, "truncations", "lfd")
        warn_unused(dataset, [key for key in keys if key not in known])
        frames = (decode(row, name) if isinstance(row, bytes) else row for row in rows)
        actions = full_actions(name, game, columns[0], options.action_set if options else None)
        ended = bool(columns[2][-1:].any())
        plain = Episode(name, game, pack(frames, name), actions, columns[1], ended)
        return completed(plain, with_switches(dataset, game, options)) if options else plain

    if files[0].name != MAIN_DATA:  # a table's last row holds only the final frame
        table = pa.Table.from_batches(batches(files, COLUMNS, 4096, name))
        check_limit(name, "steps", len(table) - 1)
        cells = (cell for batch in batches(files, ["observations"], 32, name) for cell in batch[0])
        rows = (
            c.as_py() if isinstance(c, pa.BinaryScalar) else c.values.to_numpy().reshape(shape)
            for c in cells
        )
        yield episode(rows, [c.to_numpy()[:-1] for c in table.columns], schema_of(files[0]).names)
        return
    with h5py.File(files[0], locking=False) as content:
        if not isinstance(content.get(key, getlink=True), h5py.HardLink):
            raise LfdError(f"{name}: lies in another file; save it in this one")
        group = content[key]
        array = hdf5_array(group, "observations", name, ragged=True)
        # JPEGs are ragged rows, or a matrix if their lengths happen to be equal.
        rows = (row if array.ndim > 2 else row.tobytes() for row in hdf5_rows(array, name))
        has_infos = isinstance(group.get("infos", getlink=True), h5py.HardLink)
        infos = [f"infos/{key}" for key in group["infos"]] if has_infos else []
        keys = [key for key in group if key != "infos"] + infos
        made = episode(rows, [hdf5_values(group, column, name) for column in COLUMNS], keys)
        yield made if options else _restored_hdf5(made, group["lfd"])


def find_d3rlpy(path: Path, options: SourceOptions) -> Iterator[Part]:
    def parts(file: Path, name: str) -> Iterator[Part]:
        read = partial(_read_d3rlpy, file, name, options)
        with h5py.File(file, locking=False) as content:
            if "lfd" in content.attrs:
                game, credit = _stamp(json.loads(hdf5_text(content, "lfd", name)), name)
                yield Part(name, game, (file,), read, credit)
            elif "num_episodes" in content or {"observations", "actions"} <= set(content):
                game, used = game_by_name(path, file, options.game), {*options.given()} - {"column"}
                yield Part(name, game, (file,), read, None, tuple(used))

    for file in below(path, "*.h5", "*.hdf5"):
        if file.name != MAIN_DATA:
            yield from probed(name := name_in(path, file), parts(file, name))


def _read_d3rlpy(file: Path, name: str, given: SourceOptions, game: str) -> Iterator[Pending]:
    """Version 2 has arrays for each episode. Version 1 has one of each, and flags at the ends."""
    with h5py.File(file, locking=False) as content:
        warn_unused(name, [key for key in content if not D3RLPY_KEYS.fullmatch(key)])
        values = lru_cache(maxsize=3)(partial(hdf5_values, content, name=name))
        is_ours, late = "lfd" in content.attrs, False
        spans: list[tuple[str, range | None]]
        if "num_episodes" in content:
            spans = [(f"_{n}", None) for n in range(min(int(values("num_episodes")), len(content)))]
        else:
            flags = np.any([values(key) != 0 for key in D3RLPY_ENDS if key in content], axis=0)
            if not flags.any():
                raise LfdError(f"{name}: nothing marks where its episodes end; add terminals")
            edges = sorted({0, *(np.flatnonzero(flags) + 1).tolist(), len(values("actions"))})
            spans = [("", range(*rows)) for rows in pairwise(edges)]
            # Up to 1.0.0, d3rlpy wrote no version, and put a reward on the row that it led to.
            is_early = "version" not in content and "discrete_action" in content
            if late := is_early and not values("rewards")[edges[:-1]].any():
                log.warning("%s: has no version, as up to d3rlpy 1.0.0; rewards are moved up", name)
        options = SourceOptions(action_set="full")
        if not is_ours:
            largest = 0.0
            for suffix in {suffix for suffix, _ in spans}:
                with suppress(LfdError), reading(name):  # its episode reports the damage
                    largest = max(largest, np.abs(values(f"rewards{suffix}")).max())
            options = with_clipping(name, game, stated_or_usual(name, game, given), largest)

        def stored(name: str, suffix: str, rows: range | None) -> tuple[Episode, np.ndarray]:
            frames = hdf5_rows(hdf5_array(content, f"observations{suffix}", name), name, rows)
            numbers, rewards = values(f"actions{suffix}"), values(f"rewards{suffix}")
            if rows:
                numbers, rewards = numbers[rows.start : rows.stop - late], rewards[rows[late:]]
                ended = "terminals" in content and values("terminals")[rows[-1]]
            else:
                ended = values(f"terminated{suffix}")
            last = [hdf5_values(content[f"lfd{suffix}"], "last_picture", name)] if is_ours else []
            screens = pack(chain(frames, last), name, final=is_ours or late)
            actions = full_actions(name, game, numbers, options.action_set)
            plain = Episode(name, game, screens, actions, rewards, bool(ended), final_screen=late)
            return plain, numbers.astype(int)

        def episode(name: str, suffix: str, rows: range | None) -> Episode:
            plain, _ = stored(name, suffix, rows)
            if is_ours:
                return _restored_hdf5(plain, content[f"lfd{suffix}"])
            return completed(plain, options)

        first = None
        with suppress(LfdError), reading(name):  # its episode reports the damage
            first = None if is_ours else stored(name, *spans[0])
        if first:
            check = ReplayCheck(game, options, first[1], first[0].rewards, first[0].screens)
            check.refuse_misreading(name, given)
        yield from ((f"{name}#{number}", episode, *span) for number, span in enumerate(spans))
