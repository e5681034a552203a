"""Behavioural cloning, from the screen alone or with a memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from torch import Tensor, nn

from lfd.agents.base import NO_REWARDS, Agent, LossOutput, Players
from lfd.agents.parts.memory import Recurrence, WindowConfig
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import Range, Requires
from lfd.losses import class_weights, cross_entropy, masked_mean


@dataclass(frozen=True)
class CloningConfig(WindowConfig):
    """Predict the demonstrator's action from the screen."""

    class_weights: bool = False
    """Weigh rare actions up, by at most 10."""
    weight_by_expert: bool = False
    """Weigh each sample by its episode's score over the mean score."""
    memory: Literal["none", "gru"] = "none"
    """A recurrent memory: `gru` carries what the latest frames do not show through the game."""
    burn_in: Annotated[int, Range(0, 1024), Requires(memory="gru")] = 4
    """The steps before the --context that only warm the memory up, without gradient."""

    @property
    def remembers(self) -> bool:
        return self.memory != "none"


class Cloning(Agent):
    Config = CloningConfig
    config: CloningConfig

    def __init__(self, config: CloningConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.memory = None
        if config.memory == "gru":
            self.memory = Recurrence(self.make_encoder(), stats.num_actions, config.last_action)
        else:
            self.encoder = self.make_encoder()
            self.head = nn.Linear(self.encoder.features, stats.num_actions)

    def needs(self, progress: float) -> Needs:
        return self.config.window_needs(self.config.burn_in) if self.memory else Needs()

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.head(self.encoder(observations))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        if self.memory:
            (window,), learnt = batch.windows, slice(self.config.burn_in, None)
            steps = self.memory(batch, self.config.burn_in)
            labels = window.labels[:, learnt]
            losses = cross_entropy(steps.transpose(1, 2), labels) * self._weights(labels)
            logits, loss = steps[:, -1], masked_mean(losses, window.usable[:, learnt])
        else:
            logits = self.logits(batch.observations, batch.past_actions)
            loss = cross_entropy(logits, batch.targets) * self._weights(batch.labels)
        if self.config.weight_by_expert:
            loss = loss * batch.expert_weights
        return LossOutput(loss, predictions=logits.argmax(-1))

    def _weights(self, labels: Tensor) -> Tensor | float:
        return class_weights(self._frequencies, labels) if self.config.class_weights else 1.0

    def _policy_heads(self) -> list[nn.Linear]:
        return [] if self.memory else [self.head]

    def players(self) -> Players:
        ways = {"beta": self.sampling, "greedy": self.greedy}
        if self.memory:
            return {name: self.memory.player(way) for name, way in ways.items()}
        return {name: way(self.logits) for name, way in ways.items()}

    def _ignored(self) -> Iterator[tuple[str, str]]:
        yield NO_REWARDS
