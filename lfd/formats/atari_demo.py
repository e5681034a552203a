"""`<Game>.demo`: a pickle with an action for each frame from reset, and no pictures."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lfd.atari.games import find_game
from lfd.atari.replay import replay
from lfd.common.errors import LfdError
from lfd.episode import Episode, RamWrite
from lfd.formats.base import Part, SourceOptions, full_actions
from lfd.formats.facts import name_unused
from lfd.formats.old_states import OldStates
from lfd.formats.paths import below, name_in
from lfd.formats.pickles import as_array, load_pickle

CREDIT = "Tim Salimans, OpenAI (github.com/openai/atari-demo); MIT licence"
KEYS = ("actions", "rewards", "checkpoints", "checkpoint_action_nr", "signed_rewards", "lives")
"""The last three follow from the others."""


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.demo"):
        name = name_in(path, file)
        yield Part(name, find_game(file.stem), (file,), partial(read, file, name))


def read(file: Path, name: str, game: str) -> Iterator[Episode]:
    demo = load_pickle(file, name)
    if not isinstance(demo, dict) or demo.get("actions") is None:
        raise LfdError(f"{name}: holds no actions; restore or remove it")
    demo = {key: value for key, value in demo.items() if value is not None}
    name_unused(name, [str(key) for key in demo if key not in KEYS])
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
    yield replace(episode, actors="human")
