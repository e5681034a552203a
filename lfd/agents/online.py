"""The contract of the agents that also learn from their own play."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from lfd.agents.base import Agent, RecipeConfig
from lfd.common.settings import Count, Range, Share


@dataclass(frozen=True)
class OnlineConfig(RecipeConfig):
    frames: Annotated[int | None, Range(1)] = None
    """Learn in the emulator until the run has used this many frames, those of --init included."""
    games: Annotated[int, Range(1, 1024)] = 16
    """Games that each process plays side by side."""
    human_starts: Share = 0.5
    """The share of games that open at a state of a training demonstration. The others open with
    no-ops."""
    sticky: Share = 0.25
    """The chance, on each frame of those games, that the keys before stay down."""


@dataclass(frozen=True)
class ReplayConfig(OnlineConfig):
    """For an agent that learns offline first. With `frames`, its batches then also hold its own
    steps, and `extras["is_human"]` tells which are not."""

    replay_steps: Count = 50_000
    """With --frames: how many of its newest steps the agent keeps to learn from, at 7 kB each."""
    steps_per_update: Count = 16
    """With --frames: steps to play for each gradient step."""
    demonstration_share: Annotated[float, Range(0.01, 0.99)] = 0.25
    """With --frames: the share of each batch that comes from the demonstrations."""
    exploration: Share = 0.1
    """With --frames: the first chance of a random action in the agent's games. It falls to 0."""


@dataclass(frozen=True)
class OnPolicyConfig(OnlineConfig):
    rollout_steps: Annotated[int, Range(1, 2**17)] = 2048
    """Steps to play, over all games, before learning from them."""
    epochs: Annotated[int, Range(1, 1000)] = 2
    """Passes over each rollout."""


@dataclass(frozen=True)
class Rollout:
    """Stretches of games, end to end. Each closes with a row that holds only the state reached."""

    observations: Tensor
    past_actions: Tensor
    ram: Tensor
    """uint8 [N, 128]."""
    actions: Tensor
    probabilities: Tensor
    """[N]: of each action, when it was drawn."""
    rewards: Tensor
    """[N], transformed as the data settings say."""
    discounts: Tensor
    """[N]: γ, or 0 where the step ends the return."""
    is_step: Tensor
    """bool [N]: false for the closing rows."""


class OnPolicy(Agent):
    """Learns from the latest rollout of its first player."""

    config: OnPolicyConfig

    def targets(self, rollout: Rollout) -> dict[str, Tensor]:
        """[N, ...] each: the `extras` of this rollout's batches. Held-out batches lack them."""
        raise NotImplementedError

    @property
    def reads_demonstrations(self) -> bool:
        """Whether `extras` also bring `human_observations` and `human_labels`."""
        return False
