"""A transformer that clones given the return, and plays for the return that it is asked for.

After Chen et al. 2021, with two departures. The return is the whole game's score, not the part
still to come: a player is told no rewards, so it needs nothing but frames wherever it runs.
And a step is one token, the sum of its parts, not three.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lfd.agents.base import NO_REWARDS, Agent, LossOutput, Players
from lfd.agents.parts.memory import Tokens, WindowConfig
from lfd.agents.players import RecurrentPlayer
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Range
from lfd.losses import cross_entropy, masked_mean

HEAD_WIDTH = 32


@dataclass(frozen=True)
class DecisionTransformerConfig(WindowConfig):
    """Predict the demonstrator's action from the last steps and the game's final score."""

    layers: Annotated[int, Range(1, 64)] = 2
    """The number of transformer blocks."""


class CausalTransformer(nn.Module):
    """[B, steps, F] in and out. Each step attends to itself and those before it."""

    def __init__(self, width: int, steps: int, layers: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(steps, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.blocks(tokens + self.positions)


class _Block(nn.Module):
    """Attention, then a dense layer, each normalised first and added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = 1 if width % HEAD_WIDTH else width // HEAD_WIDTH
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        queries, keys, values = parts.chunk(3, dim=1)
        read = scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.join(read.transpose(1, 2).flatten(2))
        return x + self.dense(x)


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

    def players(self) -> Players:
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
