"""Train one of d3rlpy's agents on an export, for so many seconds. It runs in the peers' Python.

PEERS_PYTHON peer.py bc|cql EXPORT POLICY SECONDS
"""

import sys
import time
from pathlib import Path

import d3rlpy
import structlog
import torch
from d3rlpy import algos, dataset


def main(agent: str, export: str, policy: str, seconds: str) -> None:
    """Each has d3rlpy's defaults, with its scaler for pixels, and clipped rewards for CQL."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    torch.set_num_threads(1)
    d3rlpy.seed(1)
    with Path(export).open("rb") as file:
        picker = dataset.FrameStackTransitionPicker(4)
        buffer = dataset.ReplayBuffer.load(file, dataset.InfiniteBuffer(), transition_picker=picker)
    pixels = {"observation_scaler": d3rlpy.preprocessing.PixelObservationScaler()}
    clipped = {"reward_scaler": d3rlpy.preprocessing.ClipRewardScaler(-1, 1)}
    config = algos.DiscreteBCConfig(**pixels)
    algo = (config if agent == "bc" else algos.DiscreteCQLConfig(**pixels, **clipped)).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    end = time.monotonic() + float(seconds)
    for _ in algo.fitter(buffer, n_steps=10**9, n_steps_per_epoch=10, **quiet):
        if time.monotonic() > end:
            break
    algo.save_policy(policy)


if __name__ == "__main__":
    main(*sys.argv[1:])
