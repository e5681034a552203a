"""A policy that reads a GRU's state, which in turn reads each step's features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lfd.agents.parts.windows import Tokens
from lfd.agents.players import Player, RecurrentPlayer
from lfd.batch import Batch
from lfd.nets.encoders import Encoder
from lfd.nets.memory import unroll

MOST_WIDTH = 256


class Recurrence(nn.Module):
    def __init__(self, encoder: Encoder, actions: int, last_action: bool) -> None:
        super().__init__()
        self.tokens = Tokens(encoder, actions, last_action)
        self.cell = nn.GRUCell(encoder.features, min(encoder.features, MOST_WIDTH))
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
