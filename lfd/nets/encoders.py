"""From a stack of pictures to a vector of features."""

import torch
from torch import Tensor, nn

from lfd.nets.bodies import BODIES, Norm, activation

MOTION_GAIN = 8
"""Few pixels change between pictures, so unamplified they would count for little."""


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
            *activation(features, norm, flat=True),
        )

    def forward(self, observations: Tensor) -> Tensor:
        patches = _space_to_depth(observations, self.patch)  # [B, H, W, history, patch²]
        x = patches.float().div_(255)
        if self.differences:
            x[..., :-1, :] = (x[..., 1:, :] - x[..., :-1, :]).mul_(MOTION_GAIN)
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
    if in_fours := patch % 4 == 0 and not torch.compiler.is_exporting():
        pictures = pictures.contiguous().view(torch.int32)
    # Two copies, each of long runs, are three times faster than one of short ones.
    bands = pictures.unflatten(2, (side, patch)).transpose(1, 2).flatten(2, 3)
    patches = bands.unflatten(3, (side, -1)).transpose(2, 3).flatten(3).contiguous()
    return (patches.view(torch.uint8) if in_fours else patches).unflatten(3, (history, -1))
