"""Play settings, and how they turn any network's outputs into the probabilities that play."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd.common.settings import NonNegative, Range, Share
from lfd.nets import constant

Player = Callable[[Tensor, Tensor], Tensor]
"""(observations, past actions) -> probabilities [B, choices]. The evaluator makes every draw."""

STALL_PENALTY = 8
"""What is subtracted from the logit of an action that was taken in all the last `stall_steps`."""


@dataclass(frozen=True, kw_only=True)
class PlaySettings:
    """How a trained network plays. They change no weight."""

    temperature: Annotated[float, Range(1e-3)] = 1.0
    """The softmax temperature of players that sample; lower is closer to the likeliest action."""
    prior_correction: Share = 0.0
    """Divide each action's probability by its frequency to this power, to favour rare actions."""
    stall_steps: Annotated[int, Range(0, 2**12)] = 0
    """Penalise an action that was repeated over this many of the last steps; 0 turns it off."""
    hold_fire: bool = False
    """Add FIRE to every action that the game allows it with."""
    epsilon: Share = 0.01
    """How often greedy players act at random."""
    steering_strength: NonNegative = 1.0
    """For the player `steered`: how far an advantage of the usual size moves a logit. Training
    sets it from 0.35 to 1 by the size of the data, or to 0 where rewards are rare."""
    target_return: Annotated[float | None, Range(-1e9, 1e9)] = None
    """For `decision-transformer`: the whole game's score to play for, in points; by default the
    best that it was trained on."""


@dataclass(frozen=True)
class StandardPlayer:
    """A player that declares which play settings can change it."""

    play: Player
    settings: frozenset[str]

    def __call__(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.play(observations, past_actions)

    def through(self, play: Player) -> "StandardPlayer":
        """Another player, which the same settings change."""
        return StandardPlayer(play, self.settings)


@dataclass(frozen=True)
class RecurrentPlayer:
    """A player that carries a state through each game. It reads every step, the opening's too."""

    initial_state: Tensor
    """One game's, of any shape."""
    update: Callable[[Tensor, Tensor, Tensor], Tensor]
    """(states [B, ...], observations, past actions) -> the states after this step."""
    act: Player
    """A player that is given those states in place of observations."""

    def __call__(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """As on a game's first step."""
        return self.after(None)(observations, past_actions)

    def after(self, state: Tensor | None) -> Player:
        """The player for observations that might follow one game's state."""
        before = self.initial_state if state is None else state

        def player(observations: Tensor, past_actions: Tensor) -> Tensor:
            states = torch.stack([before.to(observations.device)] * len(observations))
            return self.act(self.update(states, observations, past_actions), past_actions)

        return player


def log_prior(frequencies: Tensor) -> Tensor:
    """For logit adjustment (Menon et al. 2021). The floor keeps unused actions unused."""
    return (frequencies + 1e-3).log()


class Joystick(nn.Module):
    """Applies play settings to one game's actions. Other choices, such as options, take only the
    temperature and epsilon.
    """

    def __init__(self, axes: Sequence[tuple[int, int, int]]) -> None:
        super().__init__()
        firing = [axes.index((1, *a[1:]) if (1, *a[1:]) in axes else a) for a in axes]
        self.can_fire = any(fire for fire, _, _ in axes)
        self.firing = constant(torch.eye(len(axes))[firing])
        """[A, A]: where each action's probability goes when FIRE is held."""

    def sampling(
        self, logits: Tensor, past_actions: Tensor, settings: PlaySettings, frequencies: Tensor
    ) -> Tensor:
        """The softmax of logits [B, choices], given the labels' frequencies [A]."""
        plain = logits.shape[-1] == len(frequencies)
        if plain and settings.prior_correction:
            logits = logits - settings.prior_correction * log_prior(frequencies)
        if plain and settings.stall_steps:
            # A clone that stands still sees the same observation again, and can stay stuck.
            counts = one_hot(past_actions[:, -settings.stall_steps :], len(frequencies)).sum(1)
            shares = counts / settings.stall_steps
            shares = shares @ self.firing.T if settings.hold_fire else shares
            logits = logits - STALL_PENALTY * shares**4
        return self._with_fire((logits / settings.temperature).softmax(-1), settings)

    def greedy(self, scores: Tensor, settings: PlaySettings) -> Tensor:
        """ε-greedy on scores [B, choices], of which -inf forbids a choice."""
        best, allowed = one_hot(scores.argmax(-1), scores.shape[-1]), scores > -float("inf")
        epsilon = settings.epsilon
        mixed = (1 - epsilon) * best + epsilon * allowed / allowed.sum(-1, keepdim=True)
        return self._with_fire(mixed, settings)

    def _with_fire(self, probabilities: Tensor, settings: PlaySettings) -> Tensor:
        holds = probabilities.shape[-1] == len(self.firing) and settings.hold_fire
        return probabilities @ self.firing if holds else probabilities
