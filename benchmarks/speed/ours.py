"""lfd's side of the work that needs torch, and the bare libraries under it."""

import subprocess
import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np

import lfd
from benchmarks.speed.timing import (
    BATCH_SIZE,
    GAME,
    ITEMS,
    MAX_FRAMES,
    WARMUP_STEPS,
    calls_a_second,
)
from lfd.atari.emulator import Emulator, minimal_actions
from lfd.common.threads import torch_threads
from lfd.data import PrioritizedBatchSampler, Transitions
from lfd.parallel import cores, run_jobs
from lfd.runs.run import Run
from lfd.store.dataset import Dataset


def write_arrays(dataset: str, path: str) -> None:
    """The same play for d3rlpy: a pooled picture for every fourth frame."""
    data = Transitions(dataset, "all", history=1, cache_mb=0)
    rows = np.flatnonzero(data.column("step") % 4 == 0)
    batch = data.__getitems__(rows)
    episodes = data.column("episode")[rows]
    np.savez(path, batch.observations, batch.actions, batch.ahead[0].rewards, episodes)


def train(agent: str, dataset: str, steps: int, settings: dict[str, Any] | None = None) -> float:
    return train_for({"steps": WARMUP_STEPS + steps} | (settings or {}), agent, dataset)


def train_for(settings: dict[str, Any], agent: str, dataset: str) -> float:
    """Samples a second after the warm-up, with validation and the filling of the cache."""
    settings = {"preset": "paper", "batch_size": BATCH_SIZE, "device": "cpu"} | settings
    with TemporaryDirectory() as out:
        lfd.train(agent, dataset, out=out, **settings)
        lines = [line for line in Run(out).metrics() if line["split"] == "train"]
    first, last = next(line for line in lines if line["step"] >= WARMUP_STEPS), lines[-1]
    samples = (last["step"] - first["step"]) * settings["batch_size"]
    return samples / (last["seconds"] - first["seconds"])


def train_beside_busy_core(budget: dict[str, Any], agent: str, dataset: str) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            return train_for(budget, agent, dataset)
        finally:
            other.kill()


def start_up(dataset: str) -> tuple[float, float]:
    """Seconds for a run of one step, and for a bare import of torch."""
    with TemporaryDirectory() as out:
        run = ["-m", "lfd", "train", "bc", dataset, "--out", out, "--steps", "1"]
        run += ["--preset", "paper"]
        return _seconds(*run), _seconds("-c", "import torch")


def _seconds(*words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True)
    return time.perf_counter() - start


def held_out_loss(dataset: str, steps: int, precision: str, seed: int) -> float:
    settings = {"steps": steps, "precision": precision, "seed": seed, "label": "next:16"}
    with TemporaryDirectory() as out:
        result = lfd.train("bc", dataset, out=out, preset="paper", device="cpu", **settings)
    return result["validation"]["loss"]


def write_run(dataset: str, out: str) -> None:
    lfd.train("bc", dataset, out=out, steps=1, preset="paper", device="cpu")


def evaluate(run: str, episodes: int, player: str | None = "greedy") -> float:
    """Emulator frames a second, over the whole call."""
    start = time.perf_counter()
    result = lfd.evaluate(run, player=player, episodes=episodes, max_frames=MAX_FRAMES)
    return sum(episode["frames"] for episode in result["episodes"]) / (time.perf_counter() - start)


def write_default_run(agent: str, dataset: str, out: str, steps: int) -> None:
    lfd.train(agent, dataset, out=out, steps=steps, device="cpu")


def practise(dataset: str, frames: int) -> float:
    """Frames a second of `auto --frames`, from start to end."""
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        lfd.train("auto", dataset, out=out, frames=frames, device="cpu")
        return frames / (time.perf_counter() - start)


def practise_with_sb3(frames: int) -> float:
    """The same of Stable-Baselines3's PPO, with the Atari settings of its zoo."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    games = make_atari_env("ale_py:ALE/MsPacman-v5", n_envs=8, env_kwargs={"frameskip": 1})
    zoo = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "learning_rate": 2.5e-4}
    model = PPO("CnnPolicy", VecFrameStack(games, 4), clip_range=0.1, ent_coef=0.01, **zoo)
    start = time.perf_counter()
    model.learn(frames // 4)
    return 4 * model.num_timesteps / (time.perf_counter() - start)


def emulate(seconds: float) -> float:
    """Frames a second of an ALE on each core, with random keys and no pictures."""
    return sum(run_jobs(_emulate, [seconds] * cores(), cores(), "ALE"))


def _emulate(seconds: float) -> float:
    ale, random, actions = Emulator(GAME).ale, np.random.default_rng(0), minimal_actions(GAME)

    def play() -> None:
        for action in random.choice(actions, 25).repeat(4).tolist():
            ale.act(action)
        if ale.game_over():
            ale.reset_game()

    return 100 * calls_a_second(play, seconds)


def stacks(dataset: str, seconds: float) -> float:
    """Random stacks a second, on one thread."""
    data, random = Transitions(dataset, "all", n_step=0, cache_mb=0), np.random.default_rng(0)

    def read() -> object:
        return data.__getitems__(random.integers(len(data), size=BATCH_SIZE))

    with torch_threads(1):
        return BATCH_SIZE * calls_a_second(read, seconds)


def h5py_stacks(dataset: str, seconds: float) -> float:
    """The same stacks, each from one slice of an open file."""
    source, data = Dataset(dataset), Transitions(dataset, "all", cache_mb=0)
    shards = source.episodes["shard"]
    files = {shard: h5py.File(source.frames_file(shard)) for shard in set(shards)}
    pictures = [files[shard][str(episode)] for episode, shard in shards.items()]
    episodes, steps = data.column("episode"), data.column("step")
    rows, random = np.flatnonzero(steps >= 13), np.random.default_rng(0)

    def stack(row: int) -> np.ndarray:
        frames = pictures[episodes[row]][steps[row] - 13 : steps[row] + 1]
        return np.maximum(frames[0::4], frames[1::4])

    np.testing.assert_array_equal(stack(rows[999]), data[rows[999]].observations[0])
    return BATCH_SIZE * calls_a_second(
        lambda: np.stack([stack(row) for row in random.choice(rows, BATCH_SIZE)]), seconds
    )


def prioritized(batch_size: int, seconds: float) -> float:
    """Microseconds for a draw with its weights, and an update."""
    sampler, random = PrioritizedBatchSampler(ITEMS, batch_size), np.random.default_rng(0)
    sampler.update(np.arange(ITEMS), random.random(ITEMS) + 0.01)

    def step() -> None:
        drawn = sampler.draw()
        sampler.weights(drawn)
        sampler.update(drawn, random.random(batch_size) + 0.01)

    return 1e6 / calls_a_second(step, seconds)
