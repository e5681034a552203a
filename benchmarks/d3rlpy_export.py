"""Check that d3rlpy's own loader gives a long exported episode back unchanged.

make peers && .venv/bin/python -m benchmarks.d3rlpy_export
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PEERS = Path(__file__).parent / "work/peers/bin/python"
STEPS = np.arange(40_001)


def export(folder: Path) -> Path:
    import lfd
    from tests.helpers import dataset, episode

    long, short = episode(STEPS % 7, STEPS % 18), episode([5, 6], [3, 4], terminated=False)
    lfd.export(
        dataset(folder / "data", long, short), to="d3rlpy", out=folder / "play.h5", lossless=True
    )
    return folder / "play.h5"


def check(path: Path) -> None:
    """Runs in the peers' environment, which cannot hold lfd."""
    from d3rlpy import dataset

    with path.open("rb") as file:
        picker = dataset.FrameStackTransitionPicker(4)
        buffer = dataset.ReplayBuffer.load(file, dataset.InfiniteBuffer(), transition_picker=picker)
    long, short = buffer.episodes
    assert long.observations.shape == (len(STEPS), 1, 84, 84)
    assert (long.observations == (STEPS % 256).astype(np.uint8)[:, None, None, None]).all()
    assert np.array_equal([long.actions[:, 0], long.rewards[:, 0]], [STEPS % 18, STEPS % 7])
    assert (long.terminated, short.terminated) == (True, False)
    assert buffer.sample_transition_batch(8).observations.shape == (8, 4, 84, 84)
    print(f"d3rlpy loads {len(STEPS):,} steps unchanged")


if __name__ == "__main__":
    if sys.argv[1:]:
        check(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(subprocess.run([PEERS, __file__, export(Path(folder))]).returncode)
