"""Try every agent on a GPU, and time lfd there beside d3rlpy and a bare CUDA graph.

    make peers && python -m benchmarks.gpu DATASET

The dataset should be small, and hold Ms. Pac-Man or another game that replays. A failure is printed
in its row, and the others go on.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

import lfd
from benchmarks.speed import ours
from benchmarks.speed.timing import calls_a_second
from benchmarks.speed.worker import PEERS, Worker
from lfd.agents import AGENTS, AUTO, agent_class
from lfd.agents.online import OnPolicy
from lfd.data import Transitions
from lfd.training.config import Settings
from lfd.training.learner import Learner
from lfd.training.machine import can_replay, find_device
from lfd.training.ranks import Ranks


def main(
    dataset: Path,
    /,
    device: str = "cuda",
    agents: tuple[str, ...] = (*AGENTS, AUTO),
    timed: tuple[str, ...] = ("bc", "cql"),
    batch_sizes: tuple[int, ...] = (32, 256),
    steps: int = 500,
) -> None:
    """Try and time.

    Args:
        dataset: What all of them learn from.
        device: `cpu` only shows that this script runs.
        agents: Those to train, resume and evaluate.
        timed: Those to time, of `bc` and `cql`.
        batch_sizes: For the timings.
        steps: In each timing.
    """
    graphs = (False, True) if can_replay(find_device(device)) else (False,)
    with TemporaryDirectory() as folder:
        for agent in agents:
            offline = agent != AUTO and not issubclass(agent_class(agent), OnPolicy)
            for graph in graphs if offline else (False,):
                out = Path(folder, f"{agent}-{graph}")
                _row(agent + ", graph" * graph, partial(_try, agent, dataset, out, device, graph))
        ours.write_arrays(str(dataset), arrays := f"{folder}/arrays.npz")
        for agent, size in ((agent, size) for agent in timed for size in batch_sizes):
            print(f"\n{agent} in batches of {size}, samples a second")
            shared = {"device": device, "batch_size": size}
            for graph in graphs:
                own = partial(
                    ours.train, agent, str(dataset), steps, shared | {"cuda_graph": graph}
                )
                _row("  lfd" + ", graph" * graph, own)
                numbered = device if ":" in device else f"{device}:0"
                settings = shared | {"device": numbered, "compile_graph": graph}
                _row("  d3rlpy" + ", graph" * graph, partial(_peer, agent, arrays, steps, settings))
            _row("  the bare step", partial(_bare, agent, dataset, shared))


def _row(name: str, work: Callable[[], float | str]) -> None:
    start = time.monotonic()
    try:
        result = work()
    except (Exception, SystemExit) as error:
        result = f"FAILED: {error!r}"
    shown = f"{result:,.0f}" if isinstance(result, float) else result
    print(f"{name:<30}{shown}  ({time.monotonic() - start:.0f} s)", flush=True)


def _try(agent: str, dataset: Path, out: Path, device: str, graph: bool) -> str:
    train = partial(lfd.train, agent, dataset, out=out, device=device, resume=True)
    if agent == AUTO:
        train(steps=20)
    elif issubclass(agent_class(agent), OnPolicy):
        train(frames=10_000)
        train(frames=20_000)
    else:
        train(steps=20, cuda_graph=graph, sampler="prioritized")
        train(steps=40)
    lfd.evaluate(out, episodes=2, max_frames=200, device=device)
    return "trained, resumed and played"


def _peer(*arguments: object) -> float:
    with Worker(PEERS, "peers") as peers:
        return peers("train", *arguments)


def _bare(name: str, dataset: Path, shared: dict[str, object]) -> float:
    """One batch that lies on the device, again and again; on a GPU, as a graph."""
    settings = Settings.gather(agent_class(name), {"preset": "paper"}, shared, {"cuda_graph": True})
    data, config = Transitions(dataset, "all"), settings.training
    agent, device = agent_class(name)(settings.agent, data.stats()), find_device(config.device)
    batch = data.gather(range(config.batch_size), agent.needs(0)).to(device)
    learner, weights = Learner(agent, config, device, Ranks()), torch.ones(config.batch_size)
    update = partial(learner.update, batch, weights, 0, 0)
    for _ in range(5):
        update()
    step = learner._replayer.graph.replay if learner._replayer else update

    def steps() -> float:
        for _ in range(20):
            step()
        return next(agent.parameters()).sum().item()  # which waits for them

    return 20 * config.batch_size * calls_a_second(steps, seconds=2)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
