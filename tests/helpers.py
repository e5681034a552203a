"""Made-up data for tests."""

import numpy as np

from lfd.episode import Episode, Screens
from lfd.formats.base import Part
from lfd.store.writer import Job, publish, write_dataset

PLAIN = {"preset": "paper", "encoder": "tiny", "features": 512, "tensorboard": False}
"""Undoes the recipe, for a test whose arithmetic must not depend on it."""
SPRITES = {"members": 1, "features": 16, "batch_size": 8, "tensorboard": False}
"""Makes a run on the default observation cheap."""


def episode(rewards, actions=None, *, shades=None, terminated=True, game="pong", **fields):
    """An episode whose picture t is all of shade t, unless `shades` says otherwise."""
    steps = len(rewards)
    shades = range(steps + 1) if shades is None else shades
    screens = Screens.pack(np.full((84, 84), shade % 256, np.uint8) for shade in shades)
    actions = np.zeros(steps, int) if actions is None else np.array(actions)
    return Episode("made-up", game, screens, actions, np.array(rewards), terminated, **fields)


def dataset(folder, *episodes):
    """Store episodes as a dataset in `folder`."""
    game = episodes[0].game
    part = Part("made-up", game, (), lambda _: episodes)
    staged, *_ = Job(part, game, "made-up", folder / ".partial" / "job").run()
    write_dataset(folder, game, staged, [{"format": "made-up", "credit": None}], [])
    publish(folder)
    return folder


def contents(folder):
    """Every file's bytes, to show that nothing changed."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def without_cache(folder):
    """The `contents` of a shared dataset, beside which other tests may have cached sprites."""
    return {path: x for path, x in contents(folder).items() if path.parts[0] != "cache"}


def flip_byte(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 1
    path.write_bytes(content)
