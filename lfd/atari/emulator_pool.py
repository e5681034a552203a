"""Emulators that serve one game after another: loading one takes as long as a short game."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any

import numpy as np
from ale_py import ALEInterface, ALEState

from lfd.atari.actions import NOOP
from lfd.atari.emulator import Emulator

SPACING_FRAMES, MAX_TRIES = 16, 3
MAX_STATES = 2**15
"""How many states, of 4 kB each, `fast_forward` keeps in a process."""
_states: dict[bytes, tuple[bytes, int, float]] = {}
"""A digest of the actions up to a frame -> the compressed state SPACING_FRAMES earlier, and the
checksum and score at that frame."""


class _Ale(ALEInterface):
    """ALE's states lack the screen. This shows a saved one, until the next frame is played."""

    still: tuple[int, np.ndarray] | None = None
    """A frame's number, and its `screens()`."""

    def screens(self) -> np.ndarray:
        """uint8 [H, W, 5]: palette values, grey and RGB."""
        return np.dstack([self.getScreen(), self.getScreenGrayscale(), self.getScreenRGB()])

    def _read(self, method: Any, channels: int | slice, *buffer: np.ndarray) -> Any:
        if not self.still or self.still[0] != self.getEpisodeFrameNumber():
            return method(self, *buffer)
        screen = self.still[1][..., channels].copy()
        return np.copyto(buffer[0], screen.reshape(buffer[0].shape)) if buffer else screen

    getScreen: Any = partialmethod(_read, ALEInterface.getScreen, 0)
    getScreenGrayscale: Any = partialmethod(_read, ALEInterface.getScreenGrayscale, 1)
    getScreenRGB: Any = partialmethod(_read, ALEInterface.getScreenRGB, slice(2, 5))


class ReusableEmulator(Emulator):
    Interface = _Ale

    def __init__(self, game: str, mode: int | None = None, difficulty: int | None = None) -> None:
        super().__init__(game, mode=mode, difficulty=difficulty)
        self.setup = game, mode, difficulty
        self._first_state = self.ale.cloneState(include_rng=True)
        self._first_screens = self.ale.screens()  # some games' second reset shows another

    def restart(self) -> None:
        """Become a freshly loaded game again, exactly."""
        if self.frame:
            self.ale.restoreState(self._first_state)
            self.ale.reset_game()  # for the video chip, which a saved state lacks in part
            self.ale.restoreState(self._first_state)  # for the RAM, some of which survives a reset
        self.ale.still = self._first_frame, self._first_screens

    def save(self) -> ALEState | None:
        """None before the first frame, which only a restart brings back in some games."""
        return self.ale.cloneState() if self.frame else None

    def restore(self, state: ALEState | None, screens: np.ndarray | None = None) -> None:
        """Go to what any emulator of this game saved, with the `ale.screens()` of that moment.

        ALE leaves part of the video chip out of a state, so play may later differ a little.
        """
        if state is None:
            self.restart()
            return
        if not self.frame:
            self.ale.act(NOOP)  # a reset can end within a frame, and that is not restored
        self.ale.restoreState(state)
        self.ale.still = None if screens is None else (self.ale.getEpisodeFrameNumber(), screens)

    def fast_forward(self, actions: np.ndarray) -> float:
        """Reach the state that these actions lead to from a reset, and give the score.

        States are saved on the way, so the next call reaches any of these frames at once.
        """
        digest, names = hashlib.blake2s(repr((self.setup, self.ram_write)).encode()), {}
        content = actions.astype(np.int8).tobytes()
        for end in range(SPACING_FRAMES, len(content) + 1, SPACING_FRAMES):
            digest.update(content[end - SPACING_FRAMES : end])
            names[end] = digest.digest()
        frame, score = self._resume(content, names)
        for end in range(frame + SPACING_FRAMES, len(content) + 1, SPACING_FRAMES):
            earlier = self.save()
            score, frame = score + sum(map(self.act, content[frame:end])), end
            if earlier is not None and len(_states) < MAX_STATES:
                _states[names[end]] = zlib.compress(earlier.serialize(), 1), self._checksum(), score
        return score + sum(map(self.act, content[frame:]))

    def _resume(self, actions: bytes, names: dict[int, bytes]) -> tuple[int, float]:
        """Go to the latest saved frame that plays on to its checksum, or else to the reset."""
        for frame in [frame for frame in reversed(names) if names[frame] in _states][:MAX_TRIES]:
            earlier, checksum, score = _states[names[frame]]
            self.restore(ALEState(zlib.decompress(earlier)))
            for action in actions[frame - SPACING_FRAMES : frame]:
                self.act(action)
            if self._checksum() == checksum:
                return frame, score
        self.restart()
        return 0, 0.0

    def _checksum(self) -> int:
        return zlib.crc32(self.screen().data, zlib.crc32(self.ale.cloneState().serialize()))


_idle: dict[tuple[str, int | None, int | None], list[ReusableEmulator]] = defaultdict(list)


@contextmanager
def borrowed(
    game: str, mode: int | None = None, difficulty: int | None = None
) -> Iterator[ReusableEmulator]:
    """An emulator as its last user left it: restart it, or restore a state."""
    idle = _idle[game, mode, difficulty]
    emulator = idle.pop() if idle else ReusableEmulator(game, mode, difficulty)
    yield emulator
    emulator.ram_write = None
    idle.append(emulator)
