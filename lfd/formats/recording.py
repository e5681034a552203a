"""lfd's own recordings: `<name>.lfd`, a line for each frame from reset, appended during play.

docs/formats.md describes the format. Frames come from a replay, which the rewards verify.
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
from lfd.common.ledger import Ledger
from lfd.episode import ACTORS, SWITCHES, Episode
from lfd.formats.base import Part, SourceOptions, check_limit, probed
from lfd.formats.files import below, name_in
from lfd.formats.text import lines

FORMAT_VERSION = 2
"""Version 2 adds the mode and the difficulty. A recording without them stays at 1."""


class RecordingWriter:
    """Writes one episode to a new file. Each line reaches the system at once."""

    def __init__(
        self, path: Path, game: str, ledger: Ledger | None = None, **switches: int
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("x", encoding="ascii", buffering=1)
        version = FORMAT_VERSION if switches else 1
        header = {"format": "lfd-recording", "format_version": version, "game": game}
        header |= switches | ({"ledger": ledger} if ledger else {})
        self.file.write(json.dumps(header) + "\n")

    def write(self, frame: int, action: int, actor: str, reward: float) -> None:
        self.file.write(f"{frame},{action},{actor},{reward:.0f}\n")

    def close(self) -> None:
        self.file.close()


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    def parts(file: Path, name: str) -> Iterator[Part]:
        header = json.loads(next(lines(file, name), ""))
        check_version(name, header["format_version"], FORMAT_VERSION)
        yield Part(name, find_game(str(header["game"])), (file,), partial(read, file, name))

    for file in below(path, "*.lfd"):
        yield from probed(name := name_in(path, file), parts(file, name))


def read(file: Path, name: str, game: str) -> Iterator[Episode]:
    steps: list[tuple[int, str, float]] = []
    rewinds = 0
    for number, line in enumerate(islice(lines(file, name), 1, None), start=2):
        if not line.endswith("\n"):  # a killed recorder did not finish it
            break
        check_limit(name, "steps", len(steps))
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
    ledger = json.dumps(header["ledger"]) if "ledger" in header else None
    yield replace(episode, actors=actors, rewinds=rewinds, player_ledger=ledger)
