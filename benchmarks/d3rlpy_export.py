"""Train d3rlpy's DiscreteBC on a default export of scripted Breakout, and score it in lfd.

make peers && .venv/bin/python -m benchmarks.d3rlpy_export [PEERS_PYTHON]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = Path(__file__).parent / "work/peers/bin/python"
GAMES, FRAMES, STEPS = 24, 3000, 2500


def train(folder: Path) -> None:
    """Runs in the peers' environment, which cannot hold lfd."""
    import d3rlpy
    from d3rlpy import dataset

    d3rlpy.seed(0)
    with (folder / "play.h5").open("rb") as file:
        picker = dataset.FrameStackTransitionPicker(4)
        buffer = dataset.ReplayBuffer.load(file, dataset.InfiniteBuffer(), transition_picker=picker)
    scaler = d3rlpy.preprocessing.PixelObservationScaler()
    encoder = d3rlpy.models.DefaultEncoderFactory(use_batch_norm=True)
    algo = d3rlpy.algos.DiscreteBCConfig(
        observation_scaler=scaler,
        encoder_factory=encoder,
        batch_size=32,
        learning_rate=5e-4,
        beta=0,
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algo.fit(buffer, n_steps=STEPS, n_steps_per_epoch=STEPS, **quiet)
    algo.save_policy(str(folder / "policy.pt"))


def main(folder: Path, python: str | Path) -> None:
    import torch

    import lfd
    from benchmarks.scripted import record_scripted

    for seed in range(GAMES):
        record_scripted(folder / f"dump/{seed}.lfd", seed, FRAMES, skip=4)
    lfd.preprocess(folder / "dump", out=folder / "data", workers=1)
    export = lfd.export(folder / "data", to="d3rlpy", out=folder / "play.h5")
    subprocess.run([python, __file__, "train", folder], check=True)
    model = torch.jit.load(folder / "policy.pt")

    def act(observation):
        return int(model(torch.tensor(observation[None], dtype=torch.float32)))

    view = {name: export[name] for name in ("game", "frame_skip", "pooling")}
    for player in ("policy", "random"):
        result = lfd.evaluate(act, player=player, episodes=20, max_frames=FRAMES, **view)
        print(f"{player}: mean {result['mean']:.1f}, of {[e['score'] for e in result['episodes']]}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), sys.argv[1] if sys.argv[1:] else PEERS)
