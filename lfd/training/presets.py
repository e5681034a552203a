"""Defaults that depend on the data or on `--preset`. A config's fields declare all others."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lfd.agents.base import AgentConfig
from lfd.atari.actions import AXES
from lfd.atari.emulator import allowed_actions
from lfd.data.config import PLAIN_DATA
from lfd.store.dataset import Dataset, has_screens
from lfd.store.splits import Span

Layer = Mapping[str, Any]

PLAIN: dict[str, Any] = PLAIN_DATA | {
    "batch_size": 32,
    "optimizer": "adam",
    "learning_rate": 2.5e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "random_shift": 0,
    "mirror": False,
}
"""The defaults of an agent of your own."""
PAPER = PLAIN | asdict(AgentConfig()) | {"replay_steps": 50_000}
"""The Nature DQN's network and observation. Each agent's `paper` overrides these."""
PIXELS = {
    "history": 4,
    "members": 1,
    "batch_size": 64,
    "learning_rate": 4e-3,
    "mirror": False,
    "cache_mb": 1024,
    "replay_steps": 50_000,
    "temperature": 0.35,
    "prior_correction": 0.25,
    # Pixels teach less, so an action's effect stands out only in short returns.
    "reward": "clip",
    "discount": 0.9,
    "life_cost": 1.0,
}
"""What changes for a built-in agent that sees pixels or RAM."""
RARE_REWARDS = {"mirror": False, "temperature": 0.5}
"""What changes on sprites where rewards are rare. Such games are long routes, which are not
symmetric, and on which a clone at a low temperature gets stuck."""
WITH_MEMORY = {"members": 1, "batch_size": 16, "learning_rate": 1e-3}
"""What changes for an agent with a memory, whose samples are whole windows of steps."""
FROM_THE_DATA = ("steps", "steering_strength", "flip", *RARE_REWARDS)
"""The settings whose defaults follow from the training episodes."""

DEFAULT_SAMPLES, MAX_PASSES = 256_000, 16
MAX_FRAMES_PER_REWARD = 1000
FULL_STEERING_FRAMES, MIN_STEERING = 75_000, 0.35


def observation_for(layers: Sequence[Layer], dataset: Dataset | None) -> str:
    """What a built-in agent sees: what the last layer to say or imply it gives, else sprites."""
    said = [layer["observation"] for layer in layers if "observation" in layer]
    for layer in reversed(layers):
        if "observation" in layer:
            break
        if _implies_pixels(layer):
            return said[-1] if said and said[-1] != "sprites" else "grey"
    if said:
        return said[-1]
    return "sprites" if dataset is None or has_screens(dataset.episodes).all() else "grey"


def holds_fire(game: str) -> bool:
    """The default of --hold-fire: on if no action combines FIRE with a direction, as in Breakout.
    Holding FIRE then changes no move, and serves the ball."""
    return [AXES[action] for action in allowed_actions(game) if AXES[action][0]] == [(1, 0, 0)]


def steering_strength(dataset: Dataset, spans: Sequence[Span]) -> float:
    """The default of --steering-strength. It is lower on little data, where advantages are mostly
    noise. It is 0 where rewards lie beyond the critic's horizon, since the critic then sees only
    lost lives, and learns to stand still."""
    frames = rewards = 0
    for span in spans:
        steps = dataset.steps(span.episode)[span.start : span.stop]
        frames += int(steps["frames"].sum())
        rewards += int(steps["reward"].ne(0).sum())
    if frames > MAX_FRAMES_PER_REWARD * rewards:
        return 0.0
    return round(min(1.0, max(MIN_STEERING, frames / FULL_STEERING_FRAMES)), 2)


def default_steps(spans: Sequence[Span], samples_per_step: int) -> int:
    """The steps that draw `DEFAULT_SAMPLES`, but 1 to `MAX_PASSES` passes over the data."""
    size = sum(span.stop - span.start for span in spans)
    return -(-max(size, min(DEFAULT_SAMPLES, MAX_PASSES * size)) // samples_per_step)


def _implies_pixels(layer: Layer) -> bool:
    named = any(layer.get(name) for name in ("encoder", "frame_differences", "random_shift"))
    return named or layer.get("pooling") == "max-raw" or layer.get("preset") == "paper"
