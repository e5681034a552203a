"""Play recorded actions again, and keep what the emulator shows."""

from collections.abc import Iterator, Mapping

import numpy as np

from lfd.atari.emulator import Emulator
from lfd.atari.screen import shrink
from lfd.episode import Episode, RamWrite, Screens
from lfd.errors import LfdError


class DivergenceError(LfdError):
    """The emulator did not do what the recording says."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(
            f"{name}: does not replay ({cause}); it may come from another ROM or emulator, "
            "so remove it or supply its pictures"
        )


def replay(
    name: str,
    game: str,
    actions: np.ndarray,
    *,
    ram_write: RamWrite | None = None,
    rewards: np.ndarray | None = None,
    rams: Mapping[int, bytes] | None = None,
) -> Episode:
    """Render one full-set action a frame, from reset, on a new emulator.

    Raises DivergenceError if the game ends early, or differs from what is known of it:
    `rewards` for each frame, and `rams` by the number of frames played.
    """
    emulator = Emulator(game, ram_write)
    earned = np.zeros(len(actions), np.float32)
    lives = np.zeros(len(actions), np.int16)

    def pictures() -> Iterator[np.ndarray]:
        yield shrink(emulator.grey())
        for frame, action in enumerate(actions.tolist()):
            if emulator.game_over:
                raise DivergenceError(name, f"the game ends at frame {frame} of {len(actions)}")
            earned[frame], lives[frame] = emulator.act(action), emulator.lives
            if rewards is not None and earned[frame] != rewards[frame]:
                raise DivergenceError(
                    name, f"frame {frame} earns {earned[frame]:g}, not {rewards[frame]:g}"
                )
            if rams and frame + 1 in rams and rams[frame + 1] != emulator.ram():
                raise DivergenceError(name, f"the RAM differs at frame {frame + 1}")
            yield shrink(emulator.grey())

    return Episode(
        name,
        game,
        Screens.pack(pictures()),
        actions,
        earned,
        terminated=emulator.game_over,
        lives=lives,
        replayable=True,
        ram_write=ram_write,
    )
