"""The convolutions of each encoder: float [B, channels, side, side] -> [B, C, H, W]."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d

from lfd.nets.fovea import VIEWS

Norm = Literal["none", "batch", "layer"]


def _normalisation(width: int, norm: Norm, flat: bool = False) -> nn.Module:
    if norm == "batch":
        return nn.BatchNorm1d(width) if flat else nn.BatchNorm2d(width)
    return nn.GroupNorm(1, width) if norm == "layer" else nn.Identity()


def activation(width: int, norm: Norm, flat: bool = False) -> list[nn.Module]:
    return [_normalisation(width, norm, flat), nn.ReLU(inplace=True)]


def _nature(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """Mnih et al. 2015. On 4x4 patches, a 2x2 kernel is their 8x8 one of stride 4."""
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 2), *activation(32, norm)),
        *(nn.Conv2d(32, 64, 4, stride=2), *activation(64, norm)),
        *(nn.Conv2d(64, 64, 3), *activation(64, norm)),
    ), 64 * 7 * 7


class _Residual(nn.Sequential):
    def __init__(self, width: int, norm: Norm) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, *activation(width, norm), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _impala(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """The deep network of Espeholt et al. 2018, figure 3."""
    layers: list[nn.Module] = []
    for inputs, width in ((channels, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [_Residual(width, norm), _Residual(width, norm)]
    return nn.Sequential(*layers, nn.ReLU()), 32 * 11 * 11


def _layer(inputs: int, width: int, norm: Norm, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, width, 3, stride, dilation, dilation, bias=norm == "none")
    return nn.Sequential(convolution, *activation(width, norm))


def _peaks(maps: Tensor) -> Tensor:
    """[B, C, H, W] -> [B, C]: how strongly each feature shows, wherever it does."""
    return _pooled(maps, *maps.shape[2:]).flatten(1)


def _pooled(maps: Tensor, height: int, width: int) -> Tensor:
    """Maxima, as [B, H, W, C]: their gradient then comes back channels last, which is faster."""
    return max_pool2d(maps, (height, width)).movedim(1, -1)


class _Sideways(nn.Conv2d):
    """An upright kernel, run along a row, where convolutions are faster."""

    def forward(self, x: Tensor) -> Tensor:
        padding, dilation = (0, self.dilation[0]), (1, self.dilation[0])
        return conv2d(x, self.weight.mT, self.bias, 1, padding, dilation)


class _Local(nn.Module):
    """Small convolutions and a global maximum: what it learns holds at every position."""

    def __init__(self, channels: int, norm: Norm, outputs: int = 96) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(channels, 32, 1, bias=norm == "none"),
            *activation(32, norm),
            _layer(32, 48, norm, stride=2),
        )
        self.layers = nn.ModuleList(_layer(48, 48, norm) for _ in range(2))
        self.patterns = nn.Conv2d(48, 96, 1)
        self.norm = _normalisation(outputs, norm, flat=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(_peaks(self.patterns(self.maps(self.stem(x)))))[..., None, None]

    def maps(self, x: Tensor) -> Tensor:
        """[B, 48, 11, 11] in and out."""
        for layer in self.layers:
            x = x + layer(x)
        return x


class _Strips(_Local):
    """Also knows where things are, and sees further: coarsely, and along rows and columns.

    Those compare a bat with a ball, or a ship with a bomb, however far apart they are (after the
    strip pooling of Hou et al. 2020).
    """

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__(channels, norm, outputs=96 + 3 * 64)
        self.position = nn.Parameter(torch.zeros(1, 48, 11, 11))
        self.coarse = nn.Conv2d(48, 64, 3, padding=1)
        self.rows, self.columns = (
            nn.Sequential(
                *(_Sideways(48, 48, (3, 1)), *activation(48, norm)),
                _Sideways(48, 64, (3, 1), dilation=2),
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = self.maps(x + self.position.to(x.dtype))
        rows, columns = _pooled(x, 1, 11).permute(0, 3, 2, 1), _pooled(x, 11, 1).movedim(-1, 1)
        # Every other position: a plain kernel then acts as stride and dilation 2, but faster.
        sparse = x.movedim(1, -1)[:, ::2, ::2].contiguous().movedim(-1, 1)
        views = self.patterns(x), self.coarse(sparse), self.rows(rows), self.columns(columns)
        return self.norm(torch.cat([_peaks(view) for view in views], dim=1))[..., None, None]


class _Pyramid(nn.Module):
    """Global maxima at a fine and at a coarse scale, of maps that also know their position."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, 24, 1), *activation(24, norm))
        self.position = nn.Parameter(torch.zeros(1, 24, 21, 21))
        self.layers = nn.ModuleList(_layer(24, 24, norm, dilation=gap) for gap in (1, 2))
        self.fine = nn.Conv2d(24, 64, 1)
        self.norm = _normalisation(64, norm, flat=True)
        self.coarse = nn.Sequential(_layer(24, 32, norm, stride=2), _layer(32, 96, norm, stride=2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = x + self.position.to(x.dtype)
        for layer in self.layers:
            x = x + layer(x)
        peaks = [self.norm(_peaks(self.fine(x))), _peaks(self.coarse(x))]
        return torch.cat(peaks, dim=1)[..., None, None]


class _Views(nn.ModuleList):
    """Convolutions for each view of a fovea [B, channels, views, 12, 12]. No global maximum
    follows, since a position in a view is an offset from the avatar."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__(
            nn.Sequential(
                *(nn.Conv2d(channels, 32, 2, bias=norm == "none"), *activation(32, norm)),
                *(nn.Conv2d(32, 32, 3, stride=2, bias=norm == "none"), *activation(32, norm)),
                *(nn.Conv2d(32, 32, 3, bias=norm == "none"), *activation(32, norm)),
            )
            for _ in VIEWS
        )

    def forward(self, x: Tensor) -> Tensor:
        views = (view.contiguous().movedim(-1, 1) for view in x.movedim(1, -1).unbind(1))
        return torch.cat([layers(view) for layers, view in zip(self, views, strict=True)], dim=1)


def _tiny(channels: int, norm: Norm) -> tuple[nn.Module, int]:
    """One layer on 12x12 patches: too weak to play well, but quick for trying things out."""
    return nn.Sequential(nn.Conv2d(channels, 8, 1), *activation(8, norm)), 8 * 7 * 7


BODIES: dict[str, tuple[int, Callable[[int, Norm], tuple[nn.Module, int]]]] = {
    "nature": (4, _nature),
    "impala": (1, _impala),
    "local": (4, lambda channels, norm: (_Local(channels, norm), 96)),
    "strips": (4, lambda channels, norm: (_Strips(channels, norm), 96 + 3 * 64)),
    "pyramid": (4, lambda channels, norm: (_Pyramid(channels, norm), 64 + 96)),
    "fovea": (2, lambda channels, norm: (_Views(channels, norm), len(VIEWS) * 32 * 3 * 3)),
    "tiny": (12, _tiny),
}
"""For each encoder, the side of its input patches and what builds its convolutions."""
