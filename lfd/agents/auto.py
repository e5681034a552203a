"""The network of `lfd train auto`: cloning with a head for each label rule, on one encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lfd.agents.base import Agent, AgentConfig, LossOutput
from lfd.batch import Batch, DataStats, Needs
from lfd.losses.policy import cross_entropy
from lfd.nets.fovea import FLIPPED, MIRRORED
from lfd.players import Player

HEADS = {
    "delayed:2": ("delayed:0", "delayed:1", "delayed:2", "delayed:3"),
    "delayed:4": ("delayed:2", "delayed:3", "delayed:4", "delayed:5"),
    "delayed:8": ("delayed:5", "delayed:7", "delayed:9", "delayed:11"),
    "next:16": ("next:16",),
    "next:400": ("next:400",),
    "last:400,delayed:8": ("last:400,delayed:8",),
}
"""Each head's rule, and those whose mean it learns: a tap's exact frame is mostly noise."""


@dataclass(frozen=True)
class ManyLabelsConfig(AgentConfig):
    head: str = "next:16"
    """The label rule whose head plays."""
    flips: bool = False
    """A fovea also learns from views that are upside down, if the joystick goes up and down."""


class ManyLabels(Agent):
    Config = ManyLabelsConfig
    defaults: ClassVar[Mapping[str, Any]] = {"flips": True}
    config: ManyLabelsConfig
    counts: Tensor
    """[heads, A]: the labels met so far."""
    mirror: nn.Parameter | None
    """[A, A]: from the logits for a mirrored view to those for the real one. It starts by swapping
    left and right, and is learnt, since some games turn the joystick."""
    flip: nn.Parameter | None
    """The same for up and down."""

    def __init__(self, config: ManyLabelsConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.encoder = self.make_encoder(features=128)
        self.heads = nn.Linear(self.encoder.features, len(HEADS) * stats.num_actions)
        self.register_buffer("counts", torch.ones(len(HEADS), stats.num_actions))
        self.mirror = self.flip = None
        if (fovea := self.encoder.fovea) and not config.auxiliary:  # those have no mirror image
            fovea.mirrors, self.mirror = True, nn.Parameter(_swap(stats, up=1, right=-1))
            if config.flips and any(up for _, up, _ in stats.action_axes):
                fovea.flips, self.flip = True, nn.Parameter(_swap(stats, up=-1, right=1))

    def needs(self, progress: float) -> Needs:
        return Needs(label_rules=tuple(rule for rules in HEADS.values() for rule in rules))

    def logits(self, observations: Tensor) -> Tensor:
        """[B, heads, A]."""
        return self.heads(self.encoder(observations)).unflatten(1, (len(HEADS), -1))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        labels = one_hot(batch.other_labels, self.stats.num_actions).float()
        by_head = labels.split([len(rules) for rules in HEADS.values()], dim=1)
        targets = torch.stack([some.mean(1) for some in by_head], dim=1)
        if self.training:
            self.counts += targets.sum(0)
        logits = self.logits(batch.observations)
        for some, turn in [(MIRRORED, self.mirror), *((some, self.flip) for some in FLIPPED)]:
            if self.training and turn is not None:
                logits = logits.slice_scatter(logits[some] @ turn, 0, some.start, None, some.step)
        losses = cross_entropy(logits.transpose(1, 2), targets.transpose(1, 2))
        return LossOutput(losses.mean(1), predictions=logits[:, _place(self.config)].argmax(-1))

    def policy(self, logits: Tensor, past_actions: Tensor, config: ManyLabelsConfig) -> Tensor:
        """[B, heads, A] -> the probabilities [B, A] under any head and play settings."""
        logits, counts = logits[:, _place(config)], self.counts[_place(config)]
        return self._joystick.sampling(logits, past_actions, config, counts / counts.sum())

    def players(self) -> Mapping[str, Player]:
        return {
            "beta": lambda pictures, past: self.policy(self.logits(pictures), past, self.config)
        }

    def _prior(self) -> Tensor:
        counts = self.counts[_place(self.config)]
        return counts / counts.sum()

    def _policy_heads(self) -> list[nn.Linear]:
        """The head that plays, as a layer that shares its memory."""
        head = nn.Linear(self.heads.in_features, self.stats.num_actions, device="meta")
        for name, weights in self.heads.named_parameters():
            setattr(head, name, nn.Parameter(weights.data.chunk(len(HEADS))[_place(self.config)]))
        return [head]


def _swap(stats: DataStats, up: int, right: int) -> Tensor:
    """[A, A]: each action's image when its axes are multiplied by these signs."""
    axes = stats.action_axes
    images = [(fire, up * y, right * x) for fire, y, x in axes]
    places = [axes.index(image) if image in axes else own for own, image in enumerate(images)]
    return torch.eye(len(axes))[places]


def _place(config: ManyLabelsConfig) -> int:
    return list(HEADS).index(config.head)
