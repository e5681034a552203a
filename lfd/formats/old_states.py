"""Fields of the emulator states that atari-py saved in 2018, which today's ALE cannot load."""

import numpy as np

from lfd.common.errors import LfdError


class OldStates:
    """`states` is uint8 [N, bytes]; the offsets are the same in every game."""

    def __init__(self, name: str, states: np.ndarray) -> None:
        if states.ndim != 2 or states.shape[1] < 667 or states[0, 146:151].tobytes() != b"M6532":
            raise LfdError(f"{name}: its emulator states are not atari-py's; remove the episode")
        self.paddles = [state[:4].tobytes() for state in states]
        self.frames: list[int] = states[:, 12:16].copy().view("<i4")[:, 0].tolist()
        self.rams = [state[155:667:4].tobytes() for state in states]
