"""What an agent is told about the data, what it asks for, and what it gets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from lfd.episode import SHAPES, Observation, Pooling
from lfd.sprites.model import SpriteModel

ReturnKind = Literal["discounted", "short", "final"]
"""G: discounted, on transformed rewards. Gˢ: discounted, on raw rewards over the mean score.
F: the points still to come in the whole game, undiscounted, over the mean score."""
SOFT_LABELS = "soft_labels"


@dataclass(frozen=True)
class DataStats:
    """Facts of the training set, saved in the run. An agent's actions index `actions`."""

    game: str
    actions: tuple[int, ...]
    """The allowed actions, as full-set ids. The first is NOOP."""
    action_axes: tuple[tuple[int, int, int], ...]
    """For each allowed action (fire, vertical, horizontal); up and right are +1."""
    action_frequencies: tuple[float, ...]
    label_frequencies: tuple[float, ...]
    mean_score: float
    return_ranges: dict[str, tuple[float, float]]
    """The lowest and highest known return of each kind."""
    return_variance: float
    """The variance of the known discounted returns."""
    frame_skip: int
    history: int
    pooling: Pooling
    mode: int | None = None
    """The game's mode in ALE; None is its default."""
    difficulty: int | None = None
    observation: Observation = "grey"
    score_range: tuple[float, float] = (0.0, 0.0)
    """The lowest and the highest score of an episode."""
    reward_scale: float = 1.0
    """What the rewards `scale` and `relative` are divided by."""
    sprite_model: SpriteModel | None = None
    """With the observation `sprites`: what was fitted to the training episodes."""

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.history, *SHAPES[self.observation]

    @property
    def num_actions(self) -> int:
        return len(self.actions)


@dataclass(frozen=True, kw_only=True)
class Needs:
    """The parts of a batch that cost time, and so come only when asked for."""

    n_steps: tuple[int, ...] = ()
    """`Batch.ahead` gets an entry for each of these lengths."""
    past_actions: int = 0
    future_actions: int = 0
    label_rules: tuple[str, ...] = ()
    """`Batch.other_labels` gets a column for each."""
    extras: tuple[str, ...] = ()
    """`Batch.extras` gets each of these, such as `episode`, `step` or `gaze`."""
    window: int = 0
    """`Batch.windows` gets a window of this many steps."""


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the tensors in nested dataclasses, tuples and dicts of one layout.

    Of dicts, only the keys that all have are kept.
    """
    if isinstance(first, Tensor):
        return function(first, *others)
    if isinstance(first, tuple):
        return tuple(mapped(function, *each) for each in zip(first, *others, strict=True))
    if isinstance(first, dict):
        keys = [key for key in first if all(key in other for other in others)]
        return {key: mapped(function, first[key], *(x[key] for x in others)) for key in keys}
    return first and replace(first, **mapped(function, vars(first), *map(vars, others)))


def joined(*batches: Any) -> Any:
    """Concatenate batches of one layout."""
    return mapped(lambda *parts: torch.cat(parts), *batches)


class Tensors:
    """A dataclass of tensors, whose first axis is the batch."""

    def to(self, device: torch.device | str) -> Self:
        # Only a copy to CUDA may be asynchronous: elsewhere it could read freed memory.
        waits = torch.device(device).type != "cuda"
        return mapped(lambda tensor: tensor.to(device, non_blocking=not waits), self)

    def pin_memory(self) -> Self:
        return mapped(Tensor.pin_memory, self)

    def take(self, indices: Tensor) -> Self:
        return mapped(lambda tensor: tensor[indices], self)


@dataclass(frozen=True)
class Ahead(Tensors):
    """An n-step transition. It spans k steps: n, or fewer if the game or recording ends first."""

    rewards: Tensor
    """[B]: the discounted sum of the k steps' rewards."""
    discounts: Tensor
    """[B]: γᵏ, or 0 at a terminal. A recording that merely stops is not terminal."""
    observations: Tensor
    actions: Tensor
    """[B]; where none was recorded, the previous action is repeated."""
    past_actions: Tensor


@dataclass(frozen=True)
class Window(Tensors):
    """T steps, of which the last is the sample's own."""

    frames: Tensor
    """uint8 [B, history + T - 1, ...]: each once, though it is in several observations."""
    labels: Tensor
    """int64 [B, T]."""
    last_actions: Tensor
    """int64 [B, T]: of the step before each; NOOP at the episode's start."""
    inside: Tensor
    """bool [B, T]: false before the episode's start."""
    usable: Tensor
    """bool [B, T]: the steps to learn from, which are samples themselves."""

    def observations(self) -> Tensor:
        """uint8 [B, T, history, ...]."""
        history = self.frames.shape[1] - self.labels.shape[1] + 1
        return self.frames.unfold(1, history, 1).movedim(-1, 2)


@dataclass(frozen=True)
class Batch(Tensors):
    indices: Tensor
    """[B]: the samples' indices in their `Transitions`."""
    observations: Tensor
    """uint8 [B, history, 84, 84], the oldest frame first. In colour it is
    [B, history, 3, 84, 84], from RAM [B, history, 128], and of sprites [B, history, 64, 10]."""
    actions: Tensor
    """int64 [B]: what was really done. Values are learnt for these."""
    labels: Tensor
    """int64 [B]: `actions` after the label rule. Policies clone these."""
    returns: dict[str, Tensor]
    """[B] for each ReturnKind."""
    known: dict[str, Tensor]
    """bool [B] for each ReturnKind: false where the recording stops too soon to tell."""
    expert_weights: Tensor
    """[B]: the episode's score over the mean score, and at least 0."""
    past_actions: Tensor
    """int64 [B, Needs.past_actions], the oldest first; NOOP before the episode's start."""
    future_actions: Tensor
    """int64 [B, Needs.future_actions], from `actions` on; the last repeats past the end."""
    ahead: tuple[Ahead, ...]
    other_labels: Tensor = field(default_factory=lambda: torch.empty(0, 0, dtype=torch.int64))
    """int64 [B, len(Needs.label_rules)]."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """[B, ...] for each name in `Needs.extras`."""
    windows: tuple[Window, ...] = ()
    """One, if `Needs.window` asks for it."""

    def __getitem__(self, index: int) -> "Batch":
        """A batch of one."""
        return self.take(torch.tensor([index]))

    @property
    def targets(self) -> Tensor:
        """What a clone's cross-entropy takes: `labels` or, under `label_window` or
        `success_weight`, their weighted shares [B, A]."""
        return self.extras.get(SOFT_LABELS, self.labels)
