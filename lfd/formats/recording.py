"""lfd's own recordings: `<name>.lfd`, a line for each frame from reset, appended during play.

The first line is JSON with the format version, the game, and any `mode` or `difficulty` that is not
the default. Each other is
`frame,action,actor,reward`. A line whose frame goes back is a rewind: it replaces that frame and
drops those after it. Pictures come from replay, and the rewards verify it.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from lfd.atari.games import find_game
from lfd.atari.replay import replay
from lfd.common.errors import LfdError, reading
from lfd.common.files import check_version
from lfd.episode import ACTORS, SWITCHES, Episode
from lfd.formats.base import Part, SourceOptions, damaged
from lfd.formats.limits import check_steps
from lfd.formats.paths import below, name_in
from lfd.formats.text import lines

CREDIT = None
FORMAT_VERSION = 2
"""Version 2 adds the mode and the difficulty. A recording without them stays at 1."""


class RecordingWriter:
    """Writes one episode to a new file. Each line reaches the system at once."""

    def __init__(self, path: Path, game: str, **switches: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("x", encoding="ascii", buffering=1)
        version = FORMAT_VERSION if switches else 1
        header = {"format": "lfd-recording", "format_version": version, "game": game}
        self.file.write(json.dumps(header | switches) + "\n")

    def write(self, frame: int, action: int, actor: str, reward: float) -> None:
        self.file.write(f"{frame},{action},{actor},{reward:.0f}\n")

    def close(self) -> None:
        self.file.close()


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.lfd"):
        name = name_in(path, file)
        try:
            game = find_game(_named_game(file, name))
        except LfdError as error:
            yield damaged(name, error)
        else:
            yield Part(name, game, (file,), partial(read, file, name))


def _named_game(file: Path, name: str) -> str:
    with reading(name):
        header = json.loads(next(lines(file, name), ""))
        check_version(name, header["format_version"], FORMAT_VERSION)
        return str(header["game"])


def read(file: Path, name: str, game: str) -> Iterator[Episode]:
    steps: list[tuple[int, str, float]] = []
    rewinds = 0
    for number, line in enumerate(islice(lines(file, name), 1, None), start=2):
        if not line.endswith("\n"):  # a killed recorder did not finish it
            break
        check_steps(name, len(steps))
        with reading(f"{name} line {number}", "mend the line or remove the file"):
            frame, action, actor, reward = line.split(",")
            if not (0 <= int(frame) <= len(steps) and 0 <= int(action) < 18 and actor in ACTORS):
                raise ValueError(f"{line[:40]!r} cannot follow frame {len(steps) - 1}")
            rewinds += int(frame) < len(steps)
            steps[int(frame) :] = [(int(action), actor, float(reward))]
    if not steps:
        raise LfdError(f"{name}: holds no frames; remove the file")
    actions, actors, rewards = map(np.array, zip(*steps, strict=True))
    header = json.loads(next(lines(file, name)))
    switches = {switch: header.get(switch) for switch in SWITCHES}
    episode = replay(name, game, actions, rewards=rewards, **switches)
    yield replace(episode, actors=actors, rewinds=rewinds)
