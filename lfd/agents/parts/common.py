"""Settings, losses of several terms, and returns that a cut recording hides."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from lfd.agents.base import Agent, AgentConfig, LossOutput
from lfd.batch import Batch, DataStats, ReturnKind
from lfd.errors import log
from lfd.nets.encoders import Encoder
from lfd.settings import check_range

ORIGINAL_DEFAULTS = {"discount": 0.995, "n_step": 15, "target_period": 16_384}
PLAYING_DEFAULTS = {
    **{"encoder": "local", "norm": "batch", "frame_differences": True, "random_shift": 4},
    **{"optimizer": "muon", "learning_rate": 2e-3, "weight_decay": 0.1, "schedule": "cosine"},
    **{"label": "next:60", "temperature": 0.3, "prior_correction": 0.5, "stall_steps": 64},
}
"""What makes a policy play after minutes on a few recordings, where the original had days."""
NO_DROPOUT = {"input_dropout": 0.0, "dropout": 0.0}


@dataclass(frozen=True)
class DropoutConfig(AgentConfig):
    input_dropout: float = 0.2
    """The share of pixels dropped in training."""
    dropout: float = 0.1
    """The share of the convolutions' outputs dropped in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "input_dropout dropout", 0, 0.99)

    def encoder_of(self, agent: Agent, features: int = 512) -> Encoder:
        return agent.make_encoder(features, self.input_dropout, self.dropout)


@dataclass(frozen=True)
class AtomsConfig(AgentConfig):
    atoms: int = 51
    """Evenly spaced returns, on which a distribution lies."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "atoms", 2, 1024)


def summed(
    losses: Mapping[str, Tensor],
    *,
    priorities: Tensor | None = None,
    scores: Tensor | None = None,
    metrics: Mapping[str, Tensor] | None = None,
) -> LossOutput:
    """Add up named terms, and log each. The argmax of `scores` [B, A] is the predicted action."""
    return LossOutput(
        reduce(torch.add, losses.values()),
        priorities=priorities,
        predictions=None if scores is None else scores.argmax(-1),
        metrics={**{f"{name}_loss": loss for name, loss in losses.items()}, **(metrics or {})},
    )


class UnknownReturns:
    """Reports on the samples that an agent masks out with `batch.known`."""

    def __init__(self, stats: DataStats, *kinds: ReturnKind) -> None:
        self.kinds = kinds
        # Any other range proves that some returns are known.
        self.doubtful = [kind for kind in kinds if stats.return_ranges[kind] == (0, 0)]

    def shares(self, batch: Batch) -> dict[str, Tensor]:
        """Metrics of the masked shares. The first call warns of a kind that is never known."""
        for kind in self.doubtful:
            if not batch.known[kind].any():
                log.warning(
                    "the recordings stop too soon to tell their %s returns, so the losses on "
                    "those are 0; add games that are played to the end",
                    kind,
                )
        self.doubtful = []
        return {f"unknown_{kind}_returns": ~batch.known[kind] for kind in self.kinds}
