"""Time a warm human-start reset of `HybridEnv` in steps, and check it against a plain replay.

python -m benchmarks.resets DATASET...
"""

import sys
import time
from statistics import fmean

import numpy as np

import lfd
from lfd.atari.emulator import Emulator
from lfd.common.text import table
from lfd.data import Transitions
from lfd.store.dataset import Dataset

RESETS, CHECKED, STEPS = 100, 10, 10


def measure(path: str) -> list[str]:
    """Openings have the default's random lengths. Times are the CPU's."""
    env, resets, steps, equal = lfd.HybridEnv(path, "all", sticky=0), [], [], 0
    env.reset(seed=0)
    dataset, data = Dataset(path), Transitions(path, "all")
    for number in range(RESETS):
        began = time.process_time()
        observation, info = env.reset()
        opened = time.process_time()
        for _ in range(STEPS):
            env.step(0)
        resets.append(opened - began)
        steps.append((time.process_time() - opened) / STEPS)
        if number < CHECKED:
            episode, frames = info["demonstration"], info["human_frames"]
            replay = Emulator(dataset.game, dataset.ram_write(episode))
            for key in [*dataset.keys(episode)[:frames].tolist(), *[0] * 4 * STEPS]:
                replay.act(key)
            stored = data[int((data.column("episode") == episode).argmax()) + frames].observations
            same_ram = replay.ram() == env.ale.getRAM().tobytes()
            equal += same_ram and np.array_equal(observation, stored[0])
    ratios = (f"{seconds / fmean(steps):.1f}" for seconds in (fmean(resets), max(resets)))
    return [dataset.game, *ratios, f"{equal} of {CHECKED}"]


if __name__ == "__main__":
    header = ["game", "mean reset, in steps", "slowest", "equal to the replay"]
    print(table([header, *map(measure, sys.argv[1:])]))
