"""What the agents share that learn from windows of steps."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from lfd.agents.base import RecipeConfig
from lfd.batch import Batch, Needs
from lfd.common.settings import Range
from lfd.nets.encoders import Encoder


@dataclass(frozen=True)
class WindowConfig(RecipeConfig):
    context: Annotated[int, Range(2, 1024)] = 16
    """For an agent with a memory: the steps that it learns from in each sample. Each costs as much
    as a sample without memory."""
    last_action: bool = False
    """For an agent with a memory: also tell it its last action. Clones then tend to repeat it."""

    @property
    def remembers(self) -> bool:
        return True

    def window_needs(self, burn_in: int = 0) -> Needs:
        past_actions = max(1, self.stall_steps) * self.last_action
        return Needs(window=burn_in + self.context, past_actions=past_actions)


class Tokens(nn.Module):
    """A vector for each step: the encoder's features, plus a code of the last action if asked."""

    def __init__(self, encoder: Encoder, actions: int, last_action: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.codes = nn.Embedding(actions, encoder.features) if last_action else None

    def forward(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """[B, F], of one step."""
        features = self.encoder(observations)
        return features + self.codes(past_actions[:, -1]) if self.codes else features

    def of_window(self, batch: Batch, burn_in: int = 0) -> Tensor:
        """[B, T, F]: zero before the episode's start, and without gradient in the first steps."""
        (window,) = batch.windows
        stacks, parts = window.observations(), []
        if burn_in:
            with torch.no_grad():
                parts.append(self._encoded(stacks[:, :burn_in]))
        # The sample's own step goes alone, since auxiliary heads read its features.
        parts += [self._encoded(stacks[:, burn_in:-1]), self.encoder(batch.observations)[:, None]]
        features = torch.cat(parts, dim=1)
        tokens = features + self.codes(window.last_actions) if self.codes else features
        return tokens * window.inside[..., None]

    def _encoded(self, stacks: Tensor) -> Tensor:
        return self.encoder(stacks.flatten(0, 1)).unflatten(0, stacks.shape[:2])
