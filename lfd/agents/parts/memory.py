"""What the agents with a memory share. They learn from windows of steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lfd.agents.base import RecipeConfig
from lfd.agents.players import Player, RecurrentPlayer
from lfd.batch import Batch, Needs
from lfd.common.settings import Range, Requires
from lfd.nets import Encoder

MAX_STATE_WIDTH = 256


@dataclass(frozen=True)
class WindowConfig(RecipeConfig):
    context: Annotated[int, Range(2, 1024), Requires(memory="gru")] = 16
    """The steps in each sample of an agent with a memory. Each costs as much as a plain sample."""
    last_action: Annotated[bool, Requires(memory="gru")] = False
    """Also give an agent with a memory its last action. Clones then tend to repeat it."""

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


def unroll(
    cell: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, begins: Tensor, state: Tensor
) -> Tensor:
    """hₜ = cell(xₜ, hₜ₋₁), where a game that begins at t starts from zero.

    Shapes: inputs [B, T, F], begins [B, T] bool, state [B, H] -> [B, T, H].
    """
    states = []
    for x, new in zip(inputs.unbind(1), begins.unbind(1), strict=True):
        states.append(state := cell(x, state * ~new[:, None]))
    return torch.stack(states, dim=1)


class Recurrence(nn.Module):
    def __init__(self, encoder: Encoder, actions: int, last_action: bool) -> None:
        super().__init__()
        self.tokens = Tokens(encoder, actions, last_action)
        self.cell = nn.GRUCell(encoder.features, min(encoder.features, MAX_STATE_WIDTH))
        self.head = nn.Linear(self.cell.hidden_size, actions)

    def forward(self, batch: Batch, burn_in: int) -> Tensor:
        """Logits [B, T - burn_in, A]. The first steps warm the state up, without gradient."""
        tokens = self.tokens.of_window(batch, burn_in)
        begins = ~pad(batch.windows[0].inside[:, :-1], (1, 0))
        state = tokens.new_zeros(len(tokens), self.cell.hidden_size)
        if burn_in:
            with torch.no_grad():
                state = unroll(self.cell, tokens[:, :burn_in], begins[:, :burn_in], state)[:, -1]
        return self.head(unroll(self.cell, tokens[:, burn_in:], begins[:, burn_in:], state))

    def player(self, way: Callable[[Player], Player]) -> RecurrentPlayer:
        """`way` turns logits into a player, as `Agent.sampling` does."""
        return RecurrentPlayer(
            torch.zeros(self.cell.hidden_size),
            lambda states, *step: self.cell(self.tokens(*step), states),
            way(lambda states, _: self.head(states)),
        )
