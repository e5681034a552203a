"""One game being recorded. It can be rewound, and its file always replays."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from ale_py import ALEState

from lfd.atari.emulator import Emulator
from lfd.atari.screen import read
from lfd.common.ledger import Ledger
from lfd.episode import Observation
from lfd.formats.recording import RecordingWriter

SNAPSHOT_FRAMES = 60


class Take:
    """The file, a new one in `folder`, is made at the first frame.

    `memory` is how many of the latest raw frames to keep, at least two, as a player of that
    `observation` reads them. `switches` are the game's mode and difficulty.
    """

    emulator: Emulator

    def __init__(
        self,
        game: str,
        folder: Path,
        memory: int = 2,
        observation: Observation = "grey",
        ledger: Ledger | None = None,
        **switches: int,
    ) -> None:
        self.game, self.folder, self.ledger, self.switches = game, folder, ledger, switches
        self.path: Path | None = None
        self.steps: list[tuple[int, str, int]] = []
        """For each frame: the full-set action, the actor and the reward."""
        self.score = self.rewinds = 0
        self.screens: deque[np.ndarray] = deque(maxlen=memory)
        self._memory, self._observation = memory, observation
        self._colour: deque[np.ndarray] = deque(maxlen=2)
        self._writer: RecordingWriter | None = None
        self._snapshots: dict[int, ALEState] = {}
        self._rewound = self._restored = False
        self._replay(0)

    def screen(self) -> np.ndarray:
        """RGB: the maximum of the last two frames, so that flickering sprites show."""
        return np.maximum(*self._colour)

    def open(self, actions: Sequence[int]) -> None:
        """Begin with an agent's actions. They are saved only if somebody plays on."""
        self.steps = [(action, "agent", self._act(action)) for action in actions]
        self.score = sum(reward for *_, reward in self.steps)

    def play(self, action: int, actor: str) -> None:
        self.settle()
        self._rewound = False
        if self._restored:
            # ALE's saved states miss something in about one game of seven, so they serve only
            # to show a rewind. Play goes on from a replay, as it will when it is preprocessed.
            self._replay(0)
        self.steps.append((action, actor, self._act(action)))
        self.score += self.steps[-1][2]
        self._write_last()

    def rewind(self, frames: int) -> None:
        """Go back, at most to just after the first frame. Call `settle` when done."""
        target = max(1, len(self.steps) - frames)
        if target >= len(self.steps):
            return
        self.score -= sum(reward for *_, reward in self.steps[target:])
        del self.steps[target:]
        self._rewound = True
        # A state holds no screens, so go back far enough to see them all again.
        self._snapshots = {f: s for f, s in self._snapshots.items() if f <= target - self._memory}
        self._replay(max(self._snapshots, default=0))

    def settle(self) -> None:
        """Save the rewinds since the last frame as one, by writing that frame again."""
        if self._rewound and self._writer:
            self._rewound, self.rewinds = False, self.rewinds + 1
            self._write_last()

    def close(self) -> None:
        self.settle()
        if self._writer:
            self._writer.close()

    def _replay(self, first: int) -> None:
        """Reach the last step from the snapshot of frame `first`, or from a new emulator."""
        self._restored = first > 0
        if self._restored:
            self.emulator.ale.restoreState(self._snapshots[first])
        else:
            self.emulator = Emulator(self.game, None, **self.switches)
            self.screens.extend([read(self.emulator, self._observation)] * self._memory)
            self._colour.extend([self.emulator.rgb()] * 2)
        for frame, (action, *_) in enumerate(self.steps[first:], start=first):
            in_view = len(self.steps) - frame <= self._memory
            (self._act if in_view else self.emulator.act)(action)

    def _act(self, action: int) -> int:
        reward = self.emulator.act(action)
        self.screens.append(read(self.emulator, self._observation))
        self._colour.append(self.emulator.rgb())
        if self.emulator.frame % SNAPSHOT_FRAMES == 1:
            self._snapshots[self.emulator.frame] = self.emulator.ale.cloneState(include_rng=True)
        return reward

    def _write_last(self) -> None:
        numbers, first = count(1), len(self.steps) - 1 if self._writer else 0
        if self._writer is None:
            self.folder.mkdir(parents=True, exist_ok=True)  # its errors must not be suppressed
        while self._writer is None:
            self.path = self.folder / f"{self.game}-{next(numbers):04d}.lfd"
            with suppress(FileExistsError):
                self._writer = RecordingWriter(self.path, self.game, self.ledger, **self.switches)
        for frame in range(first, len(self.steps)):
            self._writer.write(frame, *self.steps[frame])
