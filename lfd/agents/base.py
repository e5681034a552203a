"""The contract between an agent and the rest of lfd."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd.batch import Batch, DataStats, Needs, ReturnKind
from lfd.nets.bodies import Norm
from lfd.nets.encoders import Encoder
from lfd.settings import check_range

Player = Callable[[Tensor, Tensor], Tensor]
"""(observations, past actions) -> probabilities [B, choices]. The evaluator makes every draw."""

STALL_PENALTY = 8
"""What comes off the logit of an action that has filled all of `stall_steps`."""


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """Settings that every agent has."""

    encoder: Literal["nature", "impala", "local", "strips", "pyramid", "tiny"] = "nature"
    """The convolutional network. `local`, `strips` and `pyramid` are small, for few recordings."""
    norm: Norm = "none"
    """Normalisation inside the encoder."""
    frame_differences: bool = False
    """Show the newest picture and the changes that led to it, so that motion stands out."""
    temperature: float = 1.0
    """Of the players that sample; lower is closer to the likeliest action."""
    prior_correction: float = 0.0
    """They divide each action's probability by its frequency to this power, to favour rare keys."""
    stall_steps: int = 0
    """They turn from an action that has filled this many of their last steps; 0 never does."""
    hold_fire: bool = False
    """Players add FIRE to every action that the game allows it with."""
    epsilon: float = 0.01
    """How often greedy players act at random."""

    def __post_init__(self) -> None:
        check_range(self, "temperature", 1e-3)
        check_range(self, "stall_steps", 0, 2**12)
        check_range(self, "prior_correction epsilon", 0, 1)


@dataclass(frozen=True)
class LossOutput:
    per_sample: Tensor
    """[B]. The loop applies importance weights, and averages."""
    priorities: Tensor | None = None
    """[B], such as TD errors. By default the prioritized sampler uses `per_sample`."""
    predictions: Tensor | None = None
    """[B]: the action that the agent would expect of the demonstrator, for accuracy."""
    metrics: Mapping[str, Tensor] = field(default_factory=dict)
    """Scalars or [B]; their means are logged."""


@dataclass(frozen=True)
class Value:
    """A prediction of a return, which held-out episodes can judge."""

    mean: Tensor
    """[B]."""
    kind: ReturnKind = "discounted"
    atoms: Tensor | None = None
    """[N], rising, where the whole distribution is predicted."""
    probabilities: Tensor | None = None
    """[B, N]."""


class Agent(nn.Module):
    """Networks, a loss and players. Keep all state in parameters and buffers: those are saved."""

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    defaults: ClassVar[Mapping[str, Any]] = {}
    """This agent's own defaults for any of the shared settings."""
    _firing: Tensor
    _frequencies: Tensor

    def __init__(self, config: AgentConfig, stats: DataStats) -> None:
        super().__init__()
        self.config, self.stats = config, stats
        axes = stats.action_axes
        firing = [axes.index((1, *a[1:]) if (1, *a[1:]) in axes else a) for a in axes]
        self.register_buffer("_firing", torch.eye(len(axes))[firing], persistent=False)
        frequencies = torch.tensor(stats.label_frequencies)
        self.register_buffer("_frequencies", frequencies, persistent=False)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        """`progress` runs from 0 to 1 over the budget, be it steps or minutes."""
        raise NotImplementedError

    def players(self) -> Mapping[str, Player]:
        """The first is the default."""
        raise NotImplementedError

    def needs(self, progress: float) -> Needs:
        return Needs()

    def after_update(self, step: int, progress: float) -> None:
        """Copy targets and change phases. `step` and `progress` include the update just made."""

    def parameter_groups(self) -> Sequence[tuple[Iterable[nn.Parameter], float]]:
        """Parameters, each group with its multiple of the learning rate."""
        return [(self.parameters(), 1.0)]

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        """The agent's estimates of these states' returns. The first is the one to show."""
        return {}

    def expand(self, choice: int, past_actions: Sequence[int]) -> Sequence[int]:
        """The actions, a step each, that a player's choice stands for."""
        return [choice]

    def make_encoder(
        self, features: int = 512, input_dropout: float = 0.0, dropout: float = 0.0
    ) -> Encoder:
        """A new encoder, as the settings describe it."""
        return Encoder(
            self.config.encoder,
            self.stats.history,
            features,
            norm=self.config.norm,
            differences=self.config.frame_differences,
            input_dropout=input_dropout,
            dropout=dropout,
        )

    def sampling(self, logits: Player) -> Player:
        """A player that samples the softmax of `logits(observations, past_actions)`."""
        return lambda observations, past_actions: self._distribution(
            logits(observations, past_actions), past_actions, self.config, self._frequencies
        )

    def _distribution(
        self, logits: Tensor, past_actions: Tensor, config: AgentConfig, frequencies: Tensor
    ) -> Tensor:
        """Apply the play settings. Choices that are not plain actions get only the temperature."""
        plain = logits.shape[-1] == len(frequencies)
        if plain and config.prior_correction:
            # Logit adjustment (Menon et al. 2021). The floor keeps unused actions unused.
            logits = logits - config.prior_correction * (frequencies + 1e-3).log()
        if plain and config.stall_steps:
            # A clone that stands still sees what it saw before, and so stands still for ever.
            counts = one_hot(past_actions[:, -config.stall_steps :], len(frequencies)).sum(1)
            shares = counts / config.stall_steps
            shares = shares @ self._firing.T if config.hold_fire else shares
            logits = logits - STALL_PENALTY * shares**4
        return self._with_fire((logits / config.temperature).softmax(-1), config)

    def _remembered(self) -> int:
        """How many past actions the players are given."""
        return self.needs(1.0).past_actions or self.config.stall_steps

    def _with_fire(self, probabilities: Tensor, config: AgentConfig) -> Tensor:
        holds = config.hold_fire and probabilities.shape[-1] == len(self._firing)
        return probabilities @ self._firing if holds else probabilities

    def greedy(self, scores: Player) -> Player:
        """An ε-greedy player of `scores(observations, past_actions)`; -inf forbids a choice."""

        def player(observations: Tensor, past_actions: Tensor) -> Tensor:
            values, epsilon = scores(observations, past_actions), self.config.epsilon
            best, allowed = one_hot(values.argmax(-1), values.shape[-1]), values > -float("inf")
            mixed = (1 - epsilon) * best + epsilon * allowed / allowed.sum(-1, keepdim=True)
            return self._with_fire(mixed, self.config)

        return player
