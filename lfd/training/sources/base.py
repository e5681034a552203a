"""What the loop asks of a source of batches."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lfd.batch import Batch, Needs

Plan = Callable[[int], tuple[float, Needs]]
"""Gives the progress and the needs of the step that lies so many steps ahead."""


class Draw(NamedTuple):
    """This rank's part of one step's batch."""

    batch: Batch
    weights: Tensor
    """[B]: what each sample's loss is multiplied by."""
    progress: float


class Source:
    @property
    def frames(self) -> int:
        """Emulator frames that all ranks have played for it."""
        return 0

    def prepare(self) -> None:
        """Slow work that `draws` needs, and a finished run does not."""

    def draws(self, plan: Plan, device: torch.device) -> Generator[Draw, None, None]:
        """Endless. The loop calls `update` after each."""
        raise NotImplementedError

    def update(self, priorities: Tensor) -> None:
        """Take back the errors [ranks, B] of the last draw."""

    def progress(self, spent: float) -> float:
        """The share of the whole budget that is used, given that of `--steps` or `--minutes`."""
        return spent

    def take_figures(self) -> dict[str, float]:
        """What to log of the time since the last call."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError
