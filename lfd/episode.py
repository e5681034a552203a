"""One game of play in memory: what every reader makes and the store keeps."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
import zstandard

from lfd.common.errors import LfdError

SCREEN_SHAPE = (84, 84)
CHUNK_SCREENS = 16
LOST = -1
"""Stands for an action that was not recorded."""

MAX_FRAME_SKIP = 64

ACTORS = ("human", "agent", "scripted", "recorder")
"""Who chose an action. `recorder` marks frames that the recording program played itself."""

Pooling = Literal["none", "max", "max-raw"]
"""One frame alone, or the maximum of it and the one before, after or before resizing."""

Observation = Literal["sprites", "grey", "color", "ram"]
RAM_BYTES = 128
SHAPES: dict[str, tuple[int, ...]] = {
    "sprites": (64, 10),
    "grey": SCREEN_SHAPE,
    "color": (3, *SCREEN_SHAPE),
    "ram": (RAM_BYTES,),
}
"""The shape of one step's frame. An observation stacks `history` of them."""

Auxiliary = Literal["ram", "point", "life", "gaze"]
GAZE_SIDE = 21
LABEL_SHAPES = {"ram": (RAM_BYTES, 16), "point": (1, 8), "life": (1, 8), "gaze": (1, GAZE_SIDE**2)}
"""The columns and classes of each auxiliary label. The extra NAME_labels carries it."""
UNKNOWN = -1
"""A label that is missing."""

SWITCHES = ("mode", "difficulty")
"""What the console's switches set, in ALE's numbers. None is the game's default."""

FACTS: dict[str, type] = {
    **dict.fromkeys(
        ("frame_skip", "rewinds", "collected_frames", "simulated_frames", *SWITCHES), int
    ),
    **dict.fromkeys(("pooling", "subject", "chain", "player_ledger", "player_seen"), str),
    **dict.fromkeys(("final_screen", "replayable", "verified", "continued"), bool),
    **dict.fromkeys(("clipped_rewards", "unknown_rewards", "episodic_life"), bool),
}
"""The fields of an Episode that a dataset and an export store unchanged, and their types."""


def switches_of(record: Mapping[str, Any]) -> dict[str, int]:
    """The mode and difficulty of a manifest, an episode's row or a result, unless default."""
    return {name: record[name] for name in SWITCHES if record.get(name) is not None}


class Chunks:
    """Frames of one shape in zstd chunks, compressed as they arrive and stored just as they are."""

    def __init__(self, size: int, level: int) -> None:
        self.size, self.level, self.count, self.shape = size, level, 0, tuple[int, ...]()
        self.compressed: list[bytes] = []
        self._pending = bytearray()

    def add(self, frame: np.ndarray) -> bool:
        """False if its shape differs from the first frame's."""
        if self.count and frame.shape != self.shape:
            return False
        self.shape, self.count = frame.shape, self.count + 1
        self._pending += frame.astype(np.uint8, copy=False).tobytes()
        if self.count % self.size == 0:
            self.finish()
        return True

    def checksum(self) -> str:
        """Of the pixels, so that no compressor changes it."""
        digest = hashlib.sha256()
        for chunk in self.compressed:
            digest.update(zstandard.decompress(chunk))
        return digest.hexdigest()

    def finish(self) -> "Chunks":
        if self._pending:
            chunk = self._pending.ljust(self.size * math.prod(self.shape), b"\0")
            # A copy: the compressor's result keeps the memory of its worst case.
            self.compressed.append(bytes(memoryview(zstandard.compress(chunk, self.level))))
            self._pending.clear()
        return self


@dataclass(frozen=True)
class Screens:
    grey: Chunks
    full: Chunks | None = None
    """The screens, in ALE's palette values, that the grey frames were shrunk from."""
    came_resized: bool = False
    """The source's frames had the stored size already."""

    @classmethod
    def pack(cls, frames: Iterable[np.ndarray]) -> "Screens":
        grey = Chunks(CHUNK_SCREENS, level=9)
        for frame in frames:
            if frame.shape != SCREEN_SHAPE or not grey.add(frame):
                raise ValueError(f"a frame of shape {frame.shape}")
        return cls(grey.finish())

    @property
    def count(self) -> int:
        return self.grey.count

    def __iter__(self) -> Iterator[np.ndarray]:
        chunks = (np.frombuffer(zstandard.decompress(c), np.uint8) for c in self.grey.compressed)
        return islice((f for chunk in chunks for f in chunk.reshape(-1, *SCREEN_SHAPE)), self.count)


@dataclass(frozen=True)
class RamWrite:
    """The console's RAM after `frame` frames: it makes today's ALE start as an old one did."""

    frame: int
    ram: bytes


@dataclass(frozen=True, eq=False)
class Episode:
    """Step t is the screen that the player saw, the action then taken, and what followed."""

    name: str
    """Where in its dump the episode lies."""
    game: str
    screens: Screens
    """One frame more than there are steps."""
    actions: np.ndarray
    """Full-set ids, or LOST."""
    rewards: np.ndarray
    terminated: bool
    """The game ended; otherwise the recording merely stopped."""
    actors: np.ndarray | str | None = None
    """A name from ACTORS, for each step or for all."""
    frames: np.ndarray | None = None
    """Emulator frames that each step covers, where that is not always `frame_skip`."""
    lives: np.ndarray | None = None
    """Lives left after each step."""
    gaze: np.ndarray | None = None
    """[steps, 2]: x and y in pixels of the raw screen, NaN where unknown."""
    labels: np.ndarray | None = None
    """The full-set id that a teacher would have chosen at each step, or LOST."""
    frame_skip: int = 1
    pooling: Pooling = "none"
    final_screen: bool = True
    """False where the source lacks the last frame, and the one before stands in."""
    replayable: bool = False
    verified: bool | None = True
    """False if the source held nothing to check its replay against; None if only zero rewards."""
    ram_write: RamWrite | None = None
    continued: bool = False
    """Play began in a saved game, so the actions mean nothing from a reset."""
    clipped_rewards: bool = False
    unknown_rewards: bool = False
    """The source has none, and zeros stand in."""
    subject: str | None = None
    chain: str | None = None
    """Shared by episodes that continue one another or open alike, which a split keeps together."""
    rewinds: int | None = None
    mode: int | None = None
    difficulty: int | None = None
    episodic_life: bool = False
    """It ends at a lost life, so its score is no game's."""
    collected_frames: int | None = None
    """The frames that `collect` played for it; None if it was not collected."""
    simulated_frames: int | None = None
    """The frames that its player's look-ahead tried."""
    player_seen: str | None = None
    """JSON: what recognises the episodes that its player was trained on."""
    player_ledger: str | None = None
    """The ledger, as JSON, of the run that played all or some of it."""

    def __post_init__(self) -> None:
        steps = len(self.actions)
        counts = {"pictures": self.screens.count - 1, "rewards": len(self.rewards)}
        for name in ("actors", "frames", "lives", "gaze", "labels"):
            if isinstance(column := getattr(self, name), np.ndarray):
                counts[name] = len(column)
        if steps == 0:
            raise self._fault("it has no steps")
        if self.actions.ndim != 1 or self.rewards.ndim != 1:
            raise self._fault("it does not have one action and one reward a step")
        if not 1 <= self.frame_skip <= MAX_FRAME_SKIP:
            raise self._fault(f"its frame skip is {self.frame_skip}, not 1 to {MAX_FRAME_SKIP}")
        if self.frames is not None and self.frames.min(initial=1) < 1:
            raise self._fault("a step covers no frame")
        if self.gaze is not None and (np.abs(self.gaze) > 1e6).any():
            raise self._fault("a gaze position is millions of pixels off the screen")
        for name, count in counts.items():
            if count != steps:
                raise self._fault(f"it has {steps} actions, but {name} for {count} steps")
        if len(bad := np.flatnonzero((self.actions < LOST) | (self.actions > 17))):
            raise self._fault(f"action {self.actions[bad[0]]} of step {bad[0]} is not 0 to 17")
        if len(bad := np.flatnonzero(~(np.abs(self.rewards) < 1e30))):
            raise self._fault(f"the reward of step {bad[0]} is {self.rewards[bad[0]]}")

    @property
    def full_screens(self) -> Chunks | None:
        """Those to store: single frames that no replay can make again."""
        return None if self.replayable or self.pooling != "none" else self.screens.full

    def _fault(self, cause: str) -> LfdError:
        return LfdError(f"{self.name}: {cause}; mend or remove it")
