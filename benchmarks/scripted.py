"""Make a dataset of the demo's scripted Breakout, which a clone must fail on, and values need not.

python -m benchmarks.scripted runs/mixed-play
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro

import lfd
from lfd.atari.actions import FIRE
from lfd.atari.emulator import Emulator
from lfd.commands.demo import BALL_X, BALL_Y, GAME, LEFT, PADDLE_X, RIGHT, record_mixed_play
from lfd.formats.recording import RecordingWriter


def main(out: Path, /, frames: int = 240_000, seed: int = 1) -> None:
    if not out.exists():
        with TemporaryDirectory() as folder:
            record_mixed_play(Path(folder), frames, seed)
            lfd.preprocess(folder, out=out)


def record_scripted(path: Path, seed: int, frames: int, skip: int = 1) -> None:
    """Good play, for tests: keep the paddle under the ball and, at rest, press FIRE to serve."""
    emulator, writer = Emulator(GAME), RecordingWriter(path, GAME)
    random = np.random.default_rng(seed)
    while emulator.frame < frames and not emulator.game_over:
        ram = emulator.ram()
        gap = ram[BALL_X] - ram[PADDLE_X] - 2 if ram[BALL_Y] else 0
        action = RIGHT if gap > 5 else LEFT if gap < -5 else FIRE
        if random.random() < 0.1:  # slips, so that a clone sees how to recover
            action = int(random.choice([RIGHT, LEFT]))
        for _ in range(skip):
            if not emulator.game_over:
                writer.write(emulator.frame, action, "scripted", emulator.act(action))
    writer.close()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
