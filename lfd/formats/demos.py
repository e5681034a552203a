"""Pickles from the atari-py of 2018, which are stored by replay.

atari-demo has an action for each frame. human-demo has a row every few frames, with the RAM and
only the first action; the others are found by a search for those that lead to the row's RAM.
"""

import gzip
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path

import h5py
import numpy as np

from lfd.atari.actions import FIRE, NOOP
from lfd.atari.emulator import Emulator, minimal_actions
from lfd.atari.games import find_game
from lfd.atari.replay import DivergenceError, diverged, replay
from lfd.common.errors import LfdError, log
from lfd.episode import LOST, Episode, RamWrite, Screens
from lfd.formats.arrays import as_array, hdf5_array, load_pickle
from lfd.formats.base import LIMITS, Part, SourceOptions, check_limit, full_actions, warn_unused
from lfd.formats.files import below, name_in

ATARI_DEMO = "Tim Salimans, OpenAI (github.com/openai/atari-demo); MIT licence"
KEYS = ("actions", "rewards", "checkpoints", "checkpoint_action_nr", "signed_rewards", "lives")
"""Those of an atari-demo pickle. The last three follow from the others, and are not read."""


def find_atari_demo(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.demo"):
        name, game = name_in(path, file), find_game(file.stem)
        yield Part(name, game, (file,), partial(_read_atari_demo, file, name), ATARI_DEMO)


def _read_atari_demo(file: Path, name: str, game: str) -> Iterator[Episode]:
    demo = load_pickle(file, name)
    if not isinstance(demo, dict) or demo.get("actions") is None:
        raise LfdError(f"{name}: holds no actions; restore or remove it")
    demo = {key: value for key, value in demo.items() if value is not None}
    warn_unused(name, [str(key) for key in demo if key not in KEYS])
    actions = full_actions(name, game, as_array(demo["actions"], name), "minimal")
    rewards = as_array(demo.get("rewards", []), name).astype(float)
    if not rewards.size:  # early files have none
        rewards = np.full(len(actions), np.nan)
    if len(rewards) - len(actions) not in (0, 1):  # some files have an extra 0 in front
        raise LfdError(f"{name}: {len(actions)} actions, but {len(rewards)} rewards; remove it")
    rams, ram_write = {}, None
    if len(as_array(demo.get("checkpoints", []), name)):
        states = OldStates(name, as_array(demo["checkpoints"], name))
        rams = dict(zip(states.frames[1:], states.rams[1:], strict=True))
        ram_write = RamWrite(states.frames[0], states.rams[0])
    episode = replay(
        name, game, actions, ram_write=ram_write, rewards=rewards[-len(actions) :], rams=rams
    )
    yield replace(episode, actors="human", verified=bool(rams or np.nan_to_num(rewards).any()))


HUMAN_DEMO = (
    "Gabriel de la Cruz and Yunshu Du (github.com/gabrieledcjr/atari_human_demo); no licence stated"
)
IMAGES = "-images.h5.gz"
SEARCH_FRAMES = 40_000  # for one row; enough to try all 18^3 sequences of four frames


def find_human_demo(path: Path, options: SourceOptions) -> Iterator[Part]:
    if path.name == "demo.db":
        path = path.parent
    files = below(path, "*-v[0-9].pkl") + below(path, f"*-v[0-9]{IMAGES}")
    stems = {f.with_name(f.name.removesuffix(IMAGES).removesuffix(".pkl")) for f in files}
    for stem in sorted(stems):
        rows, images = Path(f"{stem}.pkl"), Path(f"{stem}{IMAGES}")
        name = name_in(path, stem.parent)
        read = partial(_read_human_demo, rows, images, name)
        yield Part(name, find_game(stem.name), (rows, images), read, HUMAN_DEMO)


class Rows:
    """The pickle. Row t's action comes before its frame, reward, lives and state."""

    def __init__(self, file: Path, name: str, game: str) -> None:
        content = load_pickle(file, name)
        self.name, self.game = name, game
        self.actions = full_actions(name, game, as_array(content["actions"], name), "minimal")
        self.rewards = as_array(content["rewards"], name)
        self.life_lost = as_array(content["terminal"], name).astype(bool)
        self.lives = as_array(content["lives"], name)
        self.states = OldStates(name, as_array(content["full_state"], name))
        self.lengths = np.diff(self.states.frames, prepend=self.states.frames[0])
        columns = (self.actions, self.rewards, self.life_lost, self.lives, self.lengths)
        sane = (
            0 <= self.states.frames[0] < 1000 and 0 <= self.lengths.min() < self.lengths.max() < 99
        )
        if len({column.shape for column in columns}) > 1 or not sane:
            raise LfdError(f"{name}: its rows do not fit together; remove the episode")
        # After a lost life the recorder restarted play itself, within the next row.
        self.restart = np.append(False, self.life_lost[:-1])


def _read_human_demo(file: Path, images: Path, name: str, game: str) -> Iterator[Episode]:
    if not file.exists():
        raise LfdError(f"{name}: incomplete, {file.name} is missing; restore it")
    rows = Rows(file, name, game)
    try:
        episode = _replayed(rows)
    except DivergenceError:
        if not images.exists():
            raise
        log.warning("%s: does not replay, so its own pictures are kept", name)
        episode = _as_stored(rows, images)
    yield replace(episode, subject=file.resolve().parent.parent.name)


def _replayed(rows: Rows) -> Episode:
    frames, rams = rows.states.frames, rows.states.rams
    # Today's reset runs a few more frames than the old one, which shifts the game's counters.
    ram_write = RamWrite(frames[0], rams[0])
    actions, actors = _recover_actions(rows, ram_write)
    later_rams = {frame: ram for frame, ram in zip(frames, rams, strict=True) if frame > frames[0]}
    episode = replay(rows.name, rows.game, np.array(actions), ram_write=ram_write, rams=later_rams)
    earned = np.diff(np.append(0, episode.rewards.cumsum())[frames], prepend=0)
    played = (rows.lengths > 0) & ~rows.restart
    if not np.array_equal(earned[played], rows.rewards[played]):
        raise diverged(rows.name, "its rewards differ")
    return replace(episode, actors=np.array(actors))


def _recover_actions(rows: Rows, ram_write: RamWrite) -> tuple[list[int], list[str]]:
    """An action and an actor for every frame from reset."""
    choices = minimal_actions(rows.game)
    serve = list(choices[1:3]) if choices[1] == FIRE else []
    emulator = Emulator(rows.game, ram_write)
    has_paddle = len(set(rows.states.paddles)) > 1  # its position is not in the RAM
    actions: list[int] = []
    actors: list[str] = []

    def play(sequence: Sequence[int]) -> None:
        for action in sequence:
            emulator.act(action)

    def search(row: int) -> Sequence[int]:
        start = emulator.ale.cloneState()
        following = rows.actions[row + 1] if row + 1 < len(rows.actions) else NOOP
        guesses = _guesses(int(rows.actions[row]), int(following), rows.lengths[row], choices)
        for guess in islice(guesses, SEARCH_FRAMES // int(rows.lengths[row])):
            play(guess)
            if emulator.ram() == rows.states.rams[row] and (
                not has_paddle
                or emulator.ale.cloneState().serialize()[:4] == rows.states.paddles[row]
            ):
                return guess
            emulator.ale.restoreState(start)
        raise diverged(rows.name, f"no actions lead to the RAM of row {row}")

    for row, length in enumerate([ram_write.frame, *rows.lengths[1:]]):
        if row == 0 or rows.restart[row]:
            sequence: Sequence[int] = ([NOOP] * length + serve)[len(serve) :]
            play(sequence)
            actors += ["recorder"] * length
        else:
            sequence = search(row) if length else []
            actors += ["human"] * length
        actions += sequence
    return actions, actors


def _guesses(
    first: int, following: int, length: int, choices: Sequence[int]
) -> Iterator[list[int]]:
    """Action sequences that start with `first`, the likeliest first."""
    for held in range(length, 0, -1):
        yield [first] * held + [following] * (length - held)
    for held in range(length - 1, 0, -1):
        for between, other in product(range(1, length - held + 1), choices):
            yield [first] * held + [other] * between + [following] * (length - held - between)
    for rest in product(choices, repeat=length - 1):
        yield [first, *rest]


def _as_stored(rows: Rows, images: Path) -> Episode:
    """The source's own frames and rate, without its padding rows."""
    with gzip.open(images) as packed:
        content = packed.read(LIMITS["bytes"] + 1)
    check_limit(rows.name, "bytes", len(content))
    with h5py.File(io.BytesIO(content)) as file:
        check_limit(rows.name, "bytes", (array := hdf5_array(file, "images", rows.name)).nbytes)
        frames = array[:]
    steps = np.flatnonzero(rows.lengths)
    return Episode(
        rows.name,
        rows.game,
        Screens.pack(frames[row] for row in [0, *steps]),
        np.where(rows.restart, LOST, rows.actions)[steps],
        rows.rewards[steps],
        terminated=bool(rows.life_lost[-1] and rows.lives[-1] == 0),
        actors=np.where(rows.restart, "recorder", "human")[steps],
        frames=rows.lengths[steps],
        lives=rows.lives[steps],
        frame_skip=int(np.bincount(rows.lengths[steps]).argmax()),
        pooling="max",
    )


class OldStates:
    """`states` is uint8 [N, bytes]; the offsets are the same in every game."""

    def __init__(self, name: str, states: np.ndarray) -> None:
        if states.ndim != 2 or states.shape[1] < 667 or states[0, 146:151].tobytes() != b"M6532":
            raise LfdError(f"{name}: its emulator states are not atari-py's; remove the episode")
        self.paddles = [state[:4].tobytes() for state in states]
        self.frames: list[int] = states[:, 12:16].copy().view("<i4")[:, 0].tolist()
        self.rams = [state[155:667:4].tobytes() for state in states]
