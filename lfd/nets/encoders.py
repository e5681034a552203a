"""From a stack of pictures to a vector of features."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

Norm = Literal["none", "batch", "layer"]


class Encoder(nn.Module):
    """uint8 [B, history, 84, 84] -> float [B, features]."""

    in_bfloat16 = False
    """Set by training. Heads and losses stay in float32, and so does play."""

    def __init__(
        self,
        kind: str,
        history: int,
        features: int = 512,
        *,
        norm: Norm = "none",
        differences: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.features, self.differences = features, differences
        self.patch, build = BODIES[kind]
        self.input_dropout = nn.Dropout(input_dropout)
        body, outputs = build(history * self.patch**2, norm)
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.top = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(outputs, features),
            *_activation(features, norm, flat=True),
        )

    def forward(self, observations: Tensor) -> Tensor:
        x = (
            _space_to_depth(observations, self.patch).float().div_(255)
        )  # [B, H, W, history, patch²]
        if self.differences:  # the newest picture, and how each older one differs from it
            x[..., :-1, :] -= x[..., -1:, :]
        x = self.input_dropout(x.flatten(3)).permute(0, 3, 1, 2)
        if not self.in_bfloat16:
            return self._features(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return self._features(x).float()

    def _features(self, x: Tensor) -> Tensor:
        return self.top(self.body(x).permute(0, 2, 3, 1).flatten(1))


def _space_to_depth(pictures: Tensor, patch: int) -> Tensor:
    """Fold square patches into channels: a strided first convolution becomes a fast plain one."""
    history, side = pictures.shape[1], pictures.shape[-1] // patch
    # Moving four pixels as one integer is ten times faster, but ONNX cannot express it.
    if patch % 4 == 0 and not torch.compiler.is_exporting():
        pictures = pictures.contiguous().view(torch.int32)
    patches = pictures.unflatten(2, (side, patch)).unflatten(4, (side, -1))
    patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous().view(torch.uint8)
    return patches.unflatten(3, (history, -1))


def _activation(width: int, norm: Norm, flat: bool = False) -> list[nn.Module]:
    if norm == "none":
        return [nn.ReLU(inplace=True)]
    if norm == "layer":
        return [nn.GroupNorm(1, width), nn.ReLU(inplace=True)]
    return [nn.BatchNorm1d(width) if flat else nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def _nature(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """Mnih et al. 2015. On 4x4 patches, a 2x2 kernel is their 8x8 one of stride 4."""
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 2), *_activation(32, norm)),
        *(nn.Conv2d(32, 64, 4, stride=2), *_activation(64, norm)),
        *(nn.Conv2d(64, 64, 3), *_activation(64, norm)),
    ), 64 * 7 * 7


class _Residual(nn.Sequential):
    def __init__(self, width: int, norm: Norm) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, *_activation(width, norm), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _impala(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """The deep network of Espeholt et al. 2018, figure 3."""
    layers: list[nn.Module] = []
    for inputs, width in ((channels, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [_Residual(width, norm), _Residual(width, norm)]
    return nn.Sequential(*layers, nn.ReLU()), 32 * 11 * 11


def _tiny(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """One layer on 12x12 patches: too weak to play well, but quick for trying things out."""
    return nn.Sequential(nn.Conv2d(channels, 8, 1), *_activation(8, norm)), 8 * 7 * 7


BODIES: dict[str, tuple[int, Callable[[int, Norm], tuple[nn.Module, int]]]] = {
    "nature": (4, _nature),
    "impala": (1, _impala),
    "tiny": (12, _tiny),
}
"""For each encoder, the side of its input patches and what builds its convolutions."""
