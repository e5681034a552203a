"""One game of play in memory: what every source makes and the store keeps."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
import zstandard

from lfd.common.errors import LfdError

SCREEN_SHAPE = (84, 84)
CHUNK_SHAPE = (16, *SCREEN_SHAPE)
CHUNK_SCREENS = CHUNK_SHAPE[0]
LOST = -1
"""The action of a step whose keys are unknown."""

MOST_FRAME_SKIP = 64

ACTORS = ("human", "agent", "scripted", "recorder")
"""Who pressed the keys. `recorder` marks frames that the recording program played itself."""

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
"""Of one step. An observation stacks `history` of them."""

Auxiliary = Literal["ram", "point", "life", "gaze"]
GAZE_SIDE = 21
LABEL_SHAPES = {"ram": (RAM_BYTES, 16), "point": (1, 8), "life": (1, 8), "gaze": (1, GAZE_SIDE**2)}
"""The columns and classes of each auxiliary label. The extra NAME_labels carries it."""
UNKNOWN = -1
"""A label that is missing."""

SWITCHES = ("mode", "difficulty")
"""What the console's switches set, in ALE's numbers. None is the game's default."""


def switches_of(record: Mapping[str, Any]) -> dict[str, int]:
    """The mode and difficulty of a manifest, an episode's row or a result, but for defaults."""
    return {name: record[name] for name in SWITCHES if record.get(name) is not None}


@dataclass(frozen=True)
class FullScreens:
    """Unshrunk screens of ALE's palette values, in zstd chunks that are stored just as they are."""

    chunks: list[bytes]
    chunk_shape: tuple[int, ...]
    """Screens, height and width. The last chunk is padded with zeros."""


@dataclass(frozen=True)
class Screens:
    """Grey pictures in zstd chunks: some fifty times smaller, and stored just as they are."""

    chunks: list[bytes]
    count: int
    digest: str
    """Of the pixels, so that it does not depend on the compressor."""
    full: FullScreens | None = None
    """The screen that each picture was shrunk from, where the source has them all."""

    @classmethod
    def pack(cls, pictures: Iterable[np.ndarray]) -> "Screens":
        """Compress uint8 [84, 84] pictures as they arrive."""
        compressor, digest = zstandard.ZstdCompressor(level=9), hashlib.sha256()
        stream, chunks, count = iter(pictures), [], 0
        while some := list(islice(stream, CHUNK_SCREENS)):
            chunk = np.zeros(CHUNK_SHAPE, np.uint8)
            chunk[: len(some)] = some
            digest.update(chunk.data)
            # A copy: the compressor's result keeps the memory of its worst case.
            chunks.append(bytes(memoryview(compressor.compress(chunk.data))))
            count += len(some)
        return cls(chunks, count, digest.hexdigest())

    def __iter__(self) -> Iterator[np.ndarray]:
        pictures = (picture for chunk in self.chunks for picture in unpack_chunk(chunk))
        return islice(pictures, self.count)


def unpack_chunk(chunk: bytes, unpacker: zstandard.ZstdDecompressor | None = None) -> np.ndarray:
    pixels = (unpacker or zstandard.ZstdDecompressor()).decompress(chunk)
    return np.frombuffer(pixels, np.uint8).reshape(CHUNK_SHAPE)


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
    """One more than there are steps."""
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
    frame_skip: int = 1
    pooling: Pooling = "none"
    final_screen: bool = True
    """False where the source lacks the last picture, and the one before stands in."""
    replayable: bool = False
    ram_write: RamWrite | None = None
    continued: bool = False
    """Play began in a saved game, so the actions mean nothing from a reset."""
    clipped_rewards: bool = False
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
    player_ledger: str | None = None
    """The ledger, as JSON, of the run that played all or some of it."""

    def __post_init__(self) -> None:
        steps = len(self.actions)
        counts = {"pictures": self.screens.count - 1, "rewards": len(self.rewards)}
        for name in ("actors", "frames", "lives", "gaze"):
            if isinstance(column := getattr(self, name), np.ndarray):
                counts[name] = len(column)
        if steps == 0:
            raise self._fault("it has no steps")
        if self.actions.ndim != 1 or self.rewards.ndim != 1:
            raise self._fault("it does not have one action and one reward a step")
        if not 1 <= self.frame_skip <= MOST_FRAME_SKIP:
            raise self._fault(f"its frame skip is {self.frame_skip}, not 1 to {MOST_FRAME_SKIP}")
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
    def full_screens(self) -> FullScreens | None:
        """Those to store: single frames that no replay can make again."""
        return None if self.replayable or self.pooling != "none" else self.screens.full

    def _fault(self, cause: str) -> LfdError:
        return LfdError(f"{self.name}: {cause}; mend or remove it")
