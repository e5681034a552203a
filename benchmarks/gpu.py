"""Try every agent on a GPU, and time lfd there beside d3rlpy and a bare CUDA graph.

    make peers && python -m benchmarks.gpu DATASET

The dataset should be small, and hold Ms. Pac-Man or another game that replays. A failure is printed
in its row, and the others go on.
"""

import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

import lfd
from benchmarks.speed import ours
from benchmarks.speed.timing import calls_a_second
from benchmarks.speed.worker import PEERS, Worker
from lfd.agents import AGENTS, AUTO, agent_class
from lfd.data import Transitions
from lfd.training.config import Settings
from lfd.training.learner import Learner, Update
from lfd.training.machine import can_replay, find_device
from lfd.training.ranks import Ranks


def main(
    dataset: Path,
    /,
    device: str = "cuda",
    agents: tuple[str, ...] = (*AGENTS, AUTO),
    timed: tuple[str, ...] = ("bc", "cql"),
    batch_sizes: tuple[int, ...] = (32, 256),
    steps: int = 150,
) -> None:
    """Try and time.

    Args:
        dataset: What all of them learn from.
        device: `cpu` only shows that this script runs.
        agents: Those to train, resume and evaluate.
        timed: Those to time, of `bc` and `cql`.
        batch_sizes: For the timings.
        steps: In each timing of d3rlpy; lfd makes 30 times as many.
    """
    with TemporaryDirectory() as folder, Worker(PEERS, "peers") as peers:
        for agent in agents:
            _row(agent, partial(_try, agent, dataset, Path(folder, agent), device))
        if torch.cuda.is_initialized():
            print(f"{torch.cuda.memory_reserved() / 1e6:,.0f} MB stay on the device")
        _row("auto, in seconds", partial(_auto, dataset, Path(folder, "timed"), device))
        ours.write_arrays(str(dataset), arrays := f"{folder}/arrays.npz")
        numbered = device if ":" in device else f"{device}:0"
        for agent, size in product(timed, batch_sizes):
            print(f"\n{agent} in batches of {size}, samples a second")
            shared = {"device": device, "batch_size": size}
            _row("  lfd", partial(ours.train, agent, str(dataset), 30 * steps, shared))
            _row("  the bare step", partial(_bare, agent, dataset, shared))
            for graph in (False, True) if can_replay(find_device(device)) else (False,):
                settings = shared | {"device": numbered, "compile_graph": graph}
                theirs = partial(peers, "train", agent, arrays, steps, settings)
                _row("  d3rlpy" + ", graph" * graph, theirs)


def _row(name: str, work: Callable[[], float | str]) -> None:
    start = time.monotonic()
    try:
        result = work()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        result = f"FAILED: {error!r}"
    shown = f"{result:,.0f}" if isinstance(result, float) else result
    print(f"{name:<30}{shown}  ({time.monotonic() - start:.0f} s)", flush=True)


def _try(agent: str, dataset: Path, out: Path, device: str) -> str:
    train = partial(lfd.train, agent, dataset, out=out, device=device, resume=True)
    if agent != "ppo":
        train(steps=20, sampler="prioritized")
        train(steps=40)
    if agent in ("auto", "dqfd", "ppo"):
        train(frames=6000)
        train(frames=12_000)
    lfd.evaluate(lfd.load(out, device=device), episodes=2, max_frames=200)
    return "trained, resumed and played"


def _auto(dataset: Path, out: Path, device: str) -> str:
    """The whole call, once a first step has cached the sprites."""
    train = partial(lfd.train, AUTO, dataset, out=out, device=device, overwrite=True)
    train(steps=1)
    start = time.monotonic()
    train()
    return f"{time.monotonic() - start:.1f}"


def _bare(name: str, dataset: Path, shared: dict[str, object]) -> float:
    """One batch that lies on the device, again and again; on a GPU, as a graph."""
    settings = Settings.gather(agent_class(name), {"preset": "paper"}, shared)
    data, config = Transitions(dataset), settings.training
    agent, device = agent_class(name)(settings.agent, data.stats()), find_device(config.device)
    batch = data.gather(range(config.batch_size), agent.needs(0)).to(device)
    learner = Learner(agent, config, device, Ranks())
    update = partial(learner.update, Update(batch, torch.ones_like(batch.expert_weights), 0), 0)
    for _ in range(5):
        update()
    step = learner.graph.recorded.replay if learner.graph else update

    def steps() -> float:
        for _ in range(20):
            step()
        return next(agent.parameters()).sum().item()  # which waits for them

    return 20 * config.batch_size * calls_a_second(steps, seconds=2)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
