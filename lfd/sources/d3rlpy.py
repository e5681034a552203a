"""d3rlpy's replay buffer dumps: one HDF5 file, which names no game, action set or frame skip."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path

import h5py
import numpy as np

from lfd.atari.games import find_game
from lfd.atari.replay import replayed_if_exact
from lfd.episode import Episode
from lfd.errors import LfdError, log, reading
from lfd.sources.arrays import hdf5_array, hdf5_pictures, hdf5_values
from lfd.sources.base import ActionSet, Part, SourceOptions, attempt, damaged, full_actions
from lfd.sources.extras import read_stamp, restored
from lfd.sources.paths import below, game_by_name, name_in
from lfd.sources.pictures import pack

CREDIT = None


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.h5", "*.hdf5"):
        name, game, credit = name_in(path, file), game_by_name(path, file, options.game), None
        try:
            with reading(name), h5py.File(file, locking=False) as content:
                keys = list(content)
                if "lfd" in content.attrs:
                    game, credit = read_stamp(json.loads(content.attrs["lfd"]), name)
                    game = find_game(game)
        except LfdError as error:
            if file.name != "main_data.hdf5":  # that one is Minari's
                yield damaged(name, error)
            continue
        if "num_episodes" in keys or {"observations", "actions"} <= set(keys):
            yield Part(name, game, (file,), partial(read, file, name, options), credit)


def read(file: Path, name: str, options: SourceOptions, game: str) -> Iterator[Episode | LfdError]:
    with h5py.File(file, locking=False) as content:
        is_ours = "lfd" in content.attrs
        # The defaults are those of d3rlpy's own Atari datasets and environments.
        action_set: ActionSet = "full" if is_ours else options.action_set or "minimal"
        frame_skip = options.frame_skip or 4

        def episode(place: str, suffix: str, rows: range | None, terminated: bool) -> Episode:
            observations = hdf5_array(content, f"observations{suffix}", place)
            rows = rows or range(len(observations))
            steps = slice(rows.start, rows.stop) if not suffix else slice(None)
            actions, rewards = (values(f"{key}{suffix}")[steps] for key in ("actions", "rewards"))
            pictures = hdf5_pictures(observations, rows, place)
            if is_ours:
                extras = content[f"lfd{suffix}"]
                pictures = chain(pictures, [hdf5_values(extras, "last_picture", place)])
            plain = Episode(
                place,
                game,
                pack(pictures, place, final=is_ours),
                full_actions(place, game, actions, action_set),
                rewards,
                terminated,
                frame_skip=frame_skip,
                pooling=options.pooling or "none",
                final_screen=False,
            )
            return restored(plain, extras) if is_ours else replayed_if_exact(plain)

        def numbered(place: str, number: int) -> Episode:
            return episode(place, f"_{number}", None, bool(values(f"terminated_{number}")))

        @lru_cache(maxsize=3)
        def values(key: str) -> np.ndarray:
            return hdf5_values(content, key, name)

        if "num_episodes" in content:
            count = min(int(values("num_episodes")), len(content))
            episodes = (attempt(f"{name}#{n}", numbered, f"{name}#{n}", n) for n in range(count))
        else:
            episodes = (
                attempt(f"{name}#{n}", episode, f"{name}#{n}", "", rows, terminated)
                for n, (rows, terminated) in enumerate(_flat_episodes(content, name))
            )
        any_good = False
        for found in episodes:
            any_good |= isinstance(found, Episode)
            yield found
    if any_good and not (is_ours or (options.action_set and options.frame_skip)):
        log.warning(
            "%s: does not say how it was played; "
            "read as --action-set %s --frame-skip %d --pooling %s",
            *(name, action_set, frame_skip, options.pooling or "none"),
        )


def _flat_episodes(content: h5py.File, name: str) -> Iterator[tuple[range, bool]]:
    """Version 1 keeps all steps in one row of arrays, and flags where episodes end."""
    keys = [key for key in ("terminals", "episode_terminals", "timeouts") if key in content]
    flags = {key: hdf5_values(content, key, name) != 0 for key in keys}
    ends = np.flatnonzero(np.any([*flags.values()], axis=0)) + 1
    if not len(ends):
        raise LfdError(f"{name}: nothing marks where its episodes end; add a terminals array")
    steps = len(hdf5_array(content, "actions", name))
    for start, stop in pairwise(sorted({0, *ends.tolist(), steps})):
        yield range(start, stop), "terminals" in flags and bool(flags["terminals"][stop - 1])
