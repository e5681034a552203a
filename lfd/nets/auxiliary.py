"""Heads that classify what is known in training and hidden in play, from the policy's features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lfd.episode import GAZE_SIDE, LABEL_SHAPES, UNKNOWN
from lfd.losses import masked_mean
from lfd.nets.encoders import Encoder
from lfd.nets.targets import constant

GAZE_SIGMA = 1.0
"""In cells. People see a region, so a gaze's target is a Gaussian around it."""


class LabelHead(nn.Linear):
    """Features [B, F] -> log-probabilities [B, columns, classes].

    It predicts how the labels depart from their frequencies so far, so it starts as that baseline.
    """

    def __init__(self, features: int, name: str) -> None:
        columns, classes = LABEL_SHAPES[name]
        super().__init__(features, columns * classes, bias=False)
        nn.init.zeros_(self.weight)
        self.counts: Tensor = nn.Buffer(torch.full((columns, classes), 1 / classes))
        self.spread = constant(_gaussians() if name == "gaze" else torch.eye(classes))
        """[classes, classes]: each label's target."""

    def forward(self, features: Tensor) -> Tensor:
        departures = super().forward(features).unflatten(1, self.counts.shape)
        return (departures + self.baseline()).log_softmax(-1)

    @property
    def taught(self) -> Tensor:
        """bool [columns]: whether any label was ever known. Counts begin with a sum of 1."""
        return self.counts.sum(-1) > 1.5

    def baseline(self) -> Tensor:
        """[columns, classes]: log-frequencies. For gaze, this is the mean gaze map."""
        return self.counts.log().log_softmax(-1)

    def loss(self, features: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss [B], and metrics for each known label."""
        known, targets, predicted = labels != UNKNOWN, self.targets(labels), self(features)
        metrics = {
            "loss": -(targets * predicted).sum(-1),
            "baseline_loss": -(targets * self.baseline()).sum(-1),
            "accuracy": predicted.argmax(-1) == labels,
        }
        if self.training:
            self.counts += targets.sum(0)
        shown = metrics if self.training or known.any() else {}
        return masked_mean(metrics["loss"], known), {name: x[known] for name, x in shown.items()}

    def targets(self, labels: Tensor) -> Tensor:
        """[B, columns] -> [B, columns, classes], all 0 where a label is unknown."""
        return self.spread[labels] * (labels != UNKNOWN)[..., None]


class AuxiliaryHeads(nn.ModuleDict):
    """A `LabelHead` for each name, on one encoder."""

    def __init__(self, encoder: Encoder, names: Sequence[str]) -> None:
        super().__init__({name: LabelHead(encoder.features, name) for name in names})
        self._encoder = (encoder,)  # in a tuple, or it would be saved as a part of this module

    @contextmanager
    def listening(self, observations: Tensor) -> Iterator[list[Tensor]]:
        """Within the block, collects the encoder's outputs for this tensor of observations."""
        heard: list[Tensor] = []

        def note(_: nn.Module, inputs: tuple[Tensor], features: Tensor) -> None:
            if inputs[0] is observations:
                heard.append(features)

        with self._encoder[0].register_forward_hook(note):
            yield heard

    @torch.no_grad()
    def features(self, observations: Tensor) -> Tensor:
        return self._encoder[0](observations)

    def gaze_maps(self, observations: Tensor) -> Tensor:
        """[B, GAZE_SIDE, GAZE_SIDE]: the probability that the demonstrator looks at each cell."""
        return self["gaze"](self.features(observations)).exp().view(-1, GAZE_SIDE, GAZE_SIDE)


def _gaussians() -> Tensor:
    cells = torch.arange(GAZE_SIDE)
    lines = (-0.5 * ((cells[:, None] - cells) / GAZE_SIGMA) ** 2).softmax(-1)
    lines = lines * (lines > 1e-6)  # or their products would be denormal, and slow
    return torch.kron(lines, lines)
