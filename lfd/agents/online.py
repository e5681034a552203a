"""The contract of the agents that also learn from their own play."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput, RecipeConfig
from lfd.batch import Batch, Tensors
from lfd.common.settings import Count, Range, Requires, Share

ONLINE = Requires(frames=True)


@dataclass(frozen=True)
class OnlineConfig(RecipeConfig):
    frames: Annotated[int | None, Range(1)] = None
    """Learn in the emulator until the run has used this many frames, those of --init included."""
    online_minutes: Annotated[float | None, Range(1e-4), ONLINE] = None
    """Stop learning in the emulator after this many minutes, even if frames are left."""
    games: Annotated[int, Range(1, 1024)] = 32
    """How many games are played side by side. The cores share them."""
    human_starts: Share = 0.5
    """The share of online games that start from a training demonstration, not after no-ops."""
    sticky: Share = 0.25
    """The probability, on each frame of an online game, that the last action is repeated."""


@dataclass(frozen=True)
class ReplayConfig(OnlineConfig):
    replay_steps: Annotated[Count, ONLINE] = 1_000_000
    """Steps in the replay buffer, of 0.7 kB each. On pixels they take 7 kB, and it holds 50,000."""
    steps_per_update: Annotated[Count, ONLINE] = 32
    """How many steps are played for each gradient step."""
    exploration: Annotated[Share, ONLINE] = 0.01
    """The initial probability of a random action in the agent's games. It falls to 0."""


@dataclass(frozen=True)
class Rollout(Tensors):
    """Segments of games, end to end: N rows, most of which are steps.

    A segment opens with the rows that fill its first frame stack, and closes with a row for the
    state that it reached. Those rows are not steps.
    """

    frames: Tensor
    """uint8 [N, ...]: the newest frame of each row's observation."""
    past_actions: Tensor
    ram: Tensor
    """uint8 [N, 128]."""
    priors: Tensor
    """[N, A]: what `explore` gave beside the probabilities."""
    actions: Tensor
    probabilities: Tensor
    """[N]: of each action, when it was drawn."""
    rewards: Tensor
    """[N], transformed as the data settings say."""
    discounts: Tensor
    """[N]: γ, or 0 where the step ends the return."""
    is_step: Tensor

    def observations(self, rows: Tensor, history: int) -> Tensor:
        """The frame stacks [B, history, ...] of these rows. Row 0 follows the last."""
        back = rows.new_ones(history).cumsum(0) - history
        return self.frames[rows[:, None] + back]


class OnlineAgent(Agent):
    config: OnlineConfig
    episodic_life: ClassVar[bool] = False
    """In its own games, a lost life ends the return, and so does standing still for long."""
    reward_power: ClassVar[float | None] = None
    """In its own games, a `relative` reward is the points over the usual ones, to this power."""

    def go_online(self) -> None:
        """Called once in a run, before the first frame is played."""

    def acting_network(self) -> nn.Module:
        """The part of `explore` that learning changes, which the actors are sent."""
        raise NotImplementedError

    def explore(self, observations: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities [B, A] that it plays by, and a prior [B, A] to keep with the state."""
        probabilities = next(iter(self.players().values()))(observations, past_actions)
        return probabilities, probabilities


class ReplayAgent(OnlineAgent):
    """Learns offline, and then from a replay buffer of its own steps."""

    config: ReplayConfig

    def replay_plan(self) -> tuple[tuple[int, ...], float]:
        """The lengths for `Batch.ahead`, and the share of a batch that is demonstrations."""
        raise NotImplementedError

    def replay_loss(self, batch: Batch, progress: float) -> LossOutput:
        """`extras` has `is_human`; without demonstrations, also the `next_priors` of `ahead`."""
        return self.loss(batch, progress)

    def after_replay(self, step: int, progress: float, frames: int) -> None:
        """As `after_update`. The agent has learnt from `frames` more frames."""
        self.after_update(step, progress)
