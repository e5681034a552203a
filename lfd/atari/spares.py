"""Emulators that serve one game after another: loading one takes as long as a short game."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lfd.atari.emulator import Emulator


class _Reusable(Emulator):
    def __init__(self, game: str) -> None:
        super().__init__(game)
        self._state = self.ale.cloneState(include_rng=True)
        self._grey, self._rgb = super().grey(), super().rgb()  # some games' second reset differs

    def rewind(self) -> None:
        """Become a freshly loaded game again."""
        self.ram_write = None
        self.ale.restoreState(self._state)
        self.ale.reset_game()  # for the screen, which a saved state lacks
        self.ale.restoreState(self._state)  # for the RAM, some of which survives a reset

    def grey(self) -> np.ndarray:
        return super().grey() if self.frame else self._grey.copy()

    def rgb(self) -> np.ndarray:
        return super().rgb() if self.frame else self._rgb.copy()


_spares: dict[str, list[_Reusable]] = defaultdict(list)


@contextmanager
def borrowed(game: str) -> Iterator[Emulator]:
    """An emulator that plays as a new one does."""
    emulator = _spares[game].pop() if _spares[game] else _Reusable(game)
    yield emulator
    emulator.rewind()
    _spares[game].append(emulator)
