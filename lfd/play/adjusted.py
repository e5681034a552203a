"""A trained player whose probabilities pass through a user's function."""

from collections.abc import Callable, Mapping
from copy import copy

import torch
from torch import Tensor

from lfd.agents.base import Agent, Value
from lfd.agents.players import Player
from lfd.batch import Needs
from lfd.common.errors import LfdError
from lfd.nets.encoders import Encoder

Adjust = Callable[[Tensor, Tensor], Tensor]
"""(features [B, F], probabilities [B, A]) -> probabilities [B, A]."""


def first_encoder(agent: Agent) -> Encoder:
    for part in agent.modules():
        if isinstance(part, Encoder):
            return part
    raise LfdError(f"{type(agent).__name__} has no features; make its encoder with make_encoder")


class Adjusted(Agent):
    """It shares the agent's weights, and one pass of the encoder serves both."""

    def __init__(self, agent: Agent, player: str, adjust: Adjust) -> None:
        super().__init__(agent.config, agent.stats)
        self.agent, self.player, self.adjust = agent, player, adjust
        self.encoder = first_encoder(agent)

    def needs(self, progress: float) -> Needs:
        return self.agent.needs(progress)

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return self.agent.values(observations, past_actions)

    def players(self) -> Mapping[str, Player]:
        return {f"{self.player}-adjusted": self._play}

    def _play(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        agent = copy(self.agent)
        agent.config = self.config  # an evaluation may have changed the play settings
        heard: list[Tensor] = []
        with self.encoder.register_forward_hook(lambda _, __, features: heard.append(features)):
            chances = agent.players()[self.player](observations, past_actions)
        adjusted = self.adjust(heard[0] if heard else self.encoder(observations), chances)
        if not torch.is_tensor(adjusted) or adjusted.shape != chances.shape:
            raise LfdError(f"adjust must return probabilities, as a tensor {list(chances.shape)}")
        return adjusted
