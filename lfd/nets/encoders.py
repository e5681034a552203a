"""From observations to a vector of features: the contract, ensembles, frames and RAM."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from lfd.common.errors import LfdError
from lfd.episode import RAM_BYTES, Observation
from lfd.nets.bodies import BODIES, Norm, activation
from lfd.nets.fovea import CELL, Fovea

MOTION_GAIN = 8
"""Few pixels change between frames, so unamplified they would count for little."""
RAM_HIDDEN = 256


class Encoder(nn.Module):
    """uint8 [B, history, ...] -> float32 [B, features]."""

    in_bfloat16 = False
    """Set by training. Heads and losses stay in float32, and so does evaluation."""
    always_apart = False
    """For a target network: each member bootstraps from its own copy (Osband et al. 2016)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def forward(self, observations: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return self.encode(observations)
        # A CUDA graph cannot hold autocast's cache.
        with torch.autocast(observations.device.type, torch.bfloat16, cache_enabled=False):
            return self.encode(observations).float()

    def encode(self, observations: Tensor) -> Tensor:
        raise NotImplementedError

    def first_member(self) -> "Encoder":
        """A copy of one member, or of the whole if it is not an ensemble."""
        return deepcopy(self)

    def matrices(self) -> list[Tensor]:
        """The weights that Muon trains."""
        return [m.weight for m in self.modules() if isinstance(m, nn.Conv2d | nn.Linear)]


def set_precision(network: nn.Module, in_bfloat16: bool) -> None:
    for module in network.modules():
        if isinstance(module, Encoder):
            module.in_bfloat16 = in_bfloat16


class Ensemble(Encoder):
    """In training, sample i goes to member i modulo their count. In play, their features are
    averaged, and so are the outputs of any linear head."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        super().__init__(members[0].features)
        self.members: Sequence[Encoder] = nn.ModuleList(members)  # type: ignore[assignment]

    def forward(self, observations: Tensor) -> Tensor:
        if not (self.training or self.always_apart):
            return torch.stack([member(observations) for member in self.members]).mean(0)
        count = len(self.members)
        features = torch.empty(len(observations), self.features, device=observations.device)
        for first, member in enumerate(self.members[: len(observations)]):
            features[first::count] = member(observations[first::count])
        return features

    def first_member(self) -> Encoder:
        return self.members[0].first_member()


class OwnEncoder(Encoder):
    """`--encoder FILE.py:CLASS`: the module `CLASS(shape, features)`, on uint8 [B, *shape]."""

    def __init__(self, make: Callable[..., nn.Module], shape: Sequence[int], features: int) -> None:
        super().__init__(features)
        try:
            self.network = make(tuple(shape), features)
            with torch.no_grad():
                found = self.network.eval()(torch.zeros(2, *shape, dtype=torch.uint8)).shape
            if found != (2, features):
                raise TypeError(f"it gave {list(found)} for a batch of 2")
        except (TypeError, RuntimeError, AttributeError) as error:
            raise LfdError(
                f"--encoder {make.__name__}: {error}; it must be a module that is made from "
                f"(shape, features), and maps uint8 [B, *{list(shape)}] to [B, {features}]"
            ) from error
        self.train()

    def encode(self, observations: Tensor) -> Tensor:
        return self.network(observations)


class PixelEncoder(Encoder):
    """For frames, or with a dense layer in place of the body `kind`, for RAM."""

    fovea: Fovea | None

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
        observation: Observation = "grey",
    ) -> None:
        super().__init__(features)
        self.differences = differences
        self.observation, self.fovea = observation, None
        self.patch, build = BODIES[kind]
        self.input_dropout = nn.Dropout(input_dropout)
        if observation == "ram":
            layer, outputs = nn.Linear(history * 9 * RAM_BYTES, RAM_HIDDEN), RAM_HIDDEN
            body: nn.Module = nn.Sequential(layer, *activation(outputs, norm, flat=True))
        else:
            colors = 3 if observation == "color" else 1
            body, outputs = build(history * colors * self.patch**2, norm)
            self.fovea = Fovea(history * colors * CELL**2) if kind == "fovea" else None
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.top = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(outputs, features),
            *activation(features, norm, flat=True),
        )

    def encode(self, observations: Tensor) -> Tensor:
        return self.top(self.maps(observations))

    def maps(self, observations: Tensor) -> Tensor:
        """The body's outputs, flat."""
        if self.observation == "ram":
            x = self._with_differences(_numbers_and_bits(observations), gain=1)
        else:  # bfloat16 holds bytes and their differences exactly
            precision = torch.bfloat16 if self.in_bfloat16 else torch.float32
            x = self._with_differences(self._seen(observations, precision), MOTION_GAIN).div_(255)
        return self.body(self.input_dropout(x.flatten(-2)).movedim(-1, 1)).movedim(1, -1).flatten(1)

    def _seen(self, frames: Tensor, precision: torch.dtype) -> Tensor:
        """[B, H, W, history, the pixels of a patch], or with a fovea [B, views, H, W, ...]."""
        if self.fovea is None:
            return _patches(frames, self.patch).to(precision)
        planes = frames.flatten(1, -3).to(precision)
        views = self.fovea(planes, locator_input(frames, precision))
        views = views.unflatten(4, (-1, self.patch)).unflatten(2, (-1, self.patch))
        patches = views.permute(0, 1, 2, 5, 4, 3, 6).flatten(4)
        return patches.unflatten(4, (frames.shape[1], -1))

    def _with_differences(self, x: Tensor, gain: int) -> Tensor:
        return _differences(x, gain) if self.differences else x


def locator_input(frames: Tensor, precision: torch.dtype) -> Tensor:
    patches = _differences(_patches(frames, CELL).to(precision), gain=4)
    return patches.div_(255).flatten(3).movedim(-1, 1)


def _differences(x: Tensor, gain: int) -> Tensor:
    """In place, on [..., history, values]: all but the newest become the change that followed."""
    x[..., :-1, :] = (x[..., 1:, :] - x[..., :-1, :]).mul_(gain)
    return x


def _numbers_and_bits(ram: Tensor) -> Tensor:
    """[B, history, 128] -> [B, history, 9 * 128]: a byte may be a number, or eight flags."""
    numbers = ram.float()
    bits = [(numbers / 2**bit).floor() % 2 / 2 - 0.25 for bit in range(8)]
    return torch.cat([numbers / 128 - 1, *bits], dim=-1)


def _patches(frames: Tensor, patch: int) -> Tensor:
    """Grey or colour stacks -> [B, H, W, history, the pixels of a patch]."""
    patches = _space_to_depth(frames.flatten(1, -3), patch)
    return patches.flatten(3).unflatten(3, (frames.shape[1], -1))


def _space_to_depth(frames: Tensor, patch: int) -> Tensor:
    """Fold square patches into channels: a strided first convolution becomes a fast plain one."""
    history, side = frames.shape[1], frames.shape[-1] // patch
    # Moving four pixels as one integer is ten times faster, but ONNX cannot express it.
    if in_fours := patch % 4 == 0 and not torch.compiler.is_exporting():
        frames = frames.contiguous().view(torch.int32)
    # Two copies, each of long runs, are three times faster than one of short ones.
    bands = frames.unflatten(2, (side, patch)).transpose(1, 2).flatten(2, 3)
    patches = bands.unflatten(3, (side, -1)).transpose(2, 3).flatten(3).contiguous()
    return (patches.view(torch.uint8) if in_fours else patches).unflatten(3, (history, -1))
