"""A transformer that clones given the return, and plays for the return that it is asked for.

After Chen et al. 2021, with two departures. The return is the whole game's score, not the part
still to come: a player is told no rewards, so it needs nothing but pictures wherever it runs.
And a step is one token, the sum of its parts, not three.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import NO_REWARDS, Agent, LossOutput
from lfd.agents.parts.memory import Tokens, WindowConfig
from lfd.agents.players import Player, RecurrentPlayer
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Range
from lfd.losses.policy import cross_entropy, masked_mean
from lfd.nets.memory import CausalTransformer


@dataclass(frozen=True)
class DecisionTransformerConfig(WindowConfig):
    """Predict the demonstrator's action from the last steps and the game's final score."""

    layers: Annotated[int, Range(1, 64)] = 2
    """The transformer's blocks."""


class DecisionTransformer(Agent):
    Config = DecisionTransformerConfig
    config: DecisionTransformerConfig
    defaults: ClassVar = {"batch_size": 8}

    def __init__(self, config: DecisionTransformerConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.tokens = Tokens(self.make_encoder(128), stats.num_actions, config.last_action)
        width = self.tokens.encoder.features
        self.return_code = nn.Linear(1, width)
        self.transformer = CausalTransformer(width, config.context, config.layers)
        self.head = nn.Linear(width, stats.num_actions)

    def needs(self, progress: float) -> Needs:
        return replace(self.config.window_needs(), extras=("score",))

    def logits(self, tokens: Tensor, scores: Tensor) -> Tensor:
        """tokens [B, T, F] and scores [B], in points -> [B, T, A]."""
        low, high = self.stats.score_range
        # Where all games scored alike, the score says nothing.
        scaled = (2 * scores - low - high) / (high - low) if high > low else 0 * scores
        return self.head(self.transformer(tokens + self.return_code(scaled[:, None, None])))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        (window,) = batch.windows
        logits = self.logits(self.tokens.of_window(batch), batch.extras["score"])
        losses = cross_entropy(logits.transpose(1, 2), window.labels)
        return LossOutput(masked_mean(losses, window.usable), predictions=logits[:, -1].argmax(-1))

    def players(self) -> Mapping[str, Player]:
        """Their state is the tokens of the last steps."""
        empty = torch.zeros(self.config.context, self.head.in_features)
        ways = {"beta": self.sampling, "greedy": self.greedy}
        return {
            name: RecurrentPlayer(empty, self._read, way(self._next_logits, "target_return"))
            for name, way in ways.items()
        }

    def _read(self, tokens: Tensor, observations: Tensor, past_actions: Tensor) -> Tensor:
        return torch.cat([tokens[:, 1:], self.tokens(observations, past_actions)[:, None]], dim=1)

    def _next_logits(self, tokens: Tensor, past_actions: Tensor) -> Tensor:
        asked = self.config.target_return
        target = self.stats.score_range[1] if asked is None else asked
        return self.logits(tokens, torch.full_like(tokens[:, 0, 0], target))[:, -1]

    def _ignored(self) -> Iterator[tuple[str, str]]:
        yield NO_REWARDS
