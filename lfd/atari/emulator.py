"""ALE, made deterministic: one frame an action, and no sticky actions of its own."""

import sys
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from lfd.atari.actions import NOOP
from lfd.atari.games import game_id
from lfd.common.errors import LfdError, reading
from lfd.episode import RamWrite


class Emulator:
    """A freshly loaded game. A `ram_write` is applied when play reaches its frame.

    `mode` and `difficulty` are the console's switches, in ALE's numbers; None is the default.
    """

    Interface = ALEInterface

    def __init__(
        self,
        game: str,
        ram_write: RamWrite | None = None,
        *,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        # With ALE_ROMS_DIR set, ale-py prints to stdout, which belongs to --json.
        with reading(f"the ROM of {game}", "reinstall ale-py"), redirect_stdout(sys.stderr):
            rom = roms.get_rom_path(game_id(game))
        self.ale: Any = self.Interface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(str(rom))
        for name, value, offered, choose in (
            ("mode", mode, self.ale.getAvailableModes(), self.ale.setMode),
            ("difficulty", difficulty, self.ale.getAvailableDifficulties(), self.ale.setDifficulty),
        ):
            if value is None:
                continue
            if value not in offered:
                known = ", ".join(map(str, offered))
                raise LfdError(f"{game} has no {name} {value!r}; use one of {known}")
            choose(int(value))
        self.ale.reset_game()
        self.ram_write = ram_write
        self._first_frame = self.ale.getEpisodeFrameNumber()  # a few games' resets play some

    def act(self, action: int) -> int:
        """Play one frame of a full-set action, and give its reward."""
        if self.ram_write and self.ram_write.frame == self.frame:
            for address, value in enumerate(self.ram_write.ram):
                self.ale.setRAM(address, value)
        return self.ale.act(action)

    @property
    def frame(self) -> int:
        return self.ale.getEpisodeFrameNumber() - self._first_frame

    @property
    def game_over(self) -> bool:
        return self.ale.game_over(with_truncation=False)

    @property
    def lives(self) -> int:
        return self.ale.lives()

    def ram(self) -> bytes:
        return self.ale.getRAM().tobytes()

    def screen(self) -> np.ndarray:
        """In ALE's palette values."""
        return self.ale.getScreen()

    def grey(self) -> np.ndarray:
        return self.ale.getScreenGrayscale()

    def rgb(self) -> np.ndarray:
        return self.ale.getScreenRGB()


@cache
def minimal_actions(game: str) -> tuple[int, ...]:
    """The game's minimal set as full-set ids, in ALE's order: what many dumps index."""
    return tuple(action.value for action in Emulator(game).ale.getMinimalActionSet())


def allowed_actions(game: str) -> tuple[int, ...]:
    """What agents choose from: the minimal set, with NOOP in front in the few that lack it."""
    minimal = minimal_actions(game)
    return minimal if NOOP in minimal else (NOOP, *minimal)
