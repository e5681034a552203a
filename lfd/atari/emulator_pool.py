"""Emulators that serve one game after another: loading one takes as long as a short game."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from ale_py import ALEState

from lfd.atari.actions import NOOP
from lfd.atari.emulator import Emulator


class ReusableEmulator(Emulator):
    def __init__(self, game: str, mode: int | None = None, difficulty: int | None = None) -> None:
        super().__init__(game, mode=mode, difficulty=difficulty)
        self.setup = game, mode, difficulty
        self._state = self.ale.cloneState(include_rng=True)
        # Some games' second reset shows another screen.
        self._screen, self._grey, self._rgb = super().screen(), super().grey(), super().rgb()

    def restart(self) -> None:
        """Become a freshly loaded game again, exactly."""
        if self.frame:
            self.ale.restoreState(self._state)
            self.ale.reset_game()  # for the screen, which a saved state lacks
            self.ale.restoreState(self._state)  # for the RAM, some of which survives a reset

    def save(self) -> ALEState | None:
        """None before the first frame, which only a restart brings back in some games."""
        return self.ale.cloneState() if self.frame else None

    def restore(self, state: ALEState | None) -> None:
        """Go to what any emulator of this game saved. The screen stays old until the next frame.

        ALE leaves part of the video chip out of a state, so now and then play goes on otherwise.
        """
        if state is None:
            self.restart()
            return
        if not self.frame:
            self.ale.act(NOOP)  # a reset can end within a frame, and that is not restored
        self.ale.restoreState(state)

    def screen(self) -> np.ndarray:
        return super().screen() if self.frame else self._screen.copy()

    def grey(self) -> np.ndarray:
        return super().grey() if self.frame else self._grey.copy()

    def rgb(self) -> np.ndarray:
        return super().rgb() if self.frame else self._rgb.copy()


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
