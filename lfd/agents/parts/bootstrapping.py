"""Agents that learn from a target network's values, n steps on."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from lfd.agents.base import Agent, RecipeConfig
from lfd.batch import Needs
from lfd.common.settings import Count, Range
from lfd.nets.targets import Target


@dataclass(frozen=True)
class BootstrappingConfig(RecipeConfig):
    n_step: Count = 8
    """Steps of real rewards before a target bootstraps."""
    target_period: Annotated[int, Range(1, 2**53)] = 8000
    """Copy the target networks after this many gradient steps."""
    periods: Annotated[int, Range(1, 2**53)] = 100
    """Also copy them at this many even points of the budget, so that a short run learns too."""

    def period(self, progress: float) -> int:
        return int(progress * self.periods)


class Bootstrapping(Agent):
    """Asks for n-step batches, and copies `self.target` on time."""

    config: BootstrappingConfig
    target: Target
    progress = 0.0
    """As of the last update. It is saved with the weights, but reading it waits for no GPU."""
    earlier_progress = 0.0
    """The furthest of earlier sittings. A larger budget sets progress back, but not the phase."""

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,))

    def after_update(self, step: int, progress: float) -> None:
        config = self.config
        new_period = config.period(progress) != config.period(self.progress)
        if new_period or step % config.target_period == 0:
            self.target.update()
        self.progress = progress

    def reached(self, share: float, progress: float) -> bool:
        """Whether the run has passed this share of its budget, or of an earlier, smaller one."""
        return max(progress, self.earlier_progress) >= share

    def get_extra_state(self) -> Tensor:
        return torch.tensor(
            [self.progress, max(self.progress, self.earlier_progress)], dtype=torch.float64
        )

    def set_extra_state(self, state: Tensor) -> None:
        self.progress, self.earlier_progress = state.tolist()
