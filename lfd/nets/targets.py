"""Networks and tensors that no gradient trains."""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn


def constant(tensor: Tensor) -> Tensor:
    """As a module's attribute, it follows the module's device, but is not saved."""
    return nn.Buffer(tensor, persistent=False)


class Frozen(nn.Module):
    """Keeps a network free of gradients, dropout and batch statistics."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)


class Target(Frozen):
    """A copy of a network that only `update` changes. If it `plays`, its ensembles average."""

    def __init__(self, online: nn.Module, plays: bool = False) -> None:
        super().__init__(deepcopy(online))
        for module in self.modules():
            if hasattr(module, "always_apart"):  # an ensemble
                module.always_apart = not plays  # type: ignore[assignment]
        self._online = (online,)  # in a tuple, or it would be saved as a part of this module

    @torch.no_grad()
    def update(self, rate: float = 1.0) -> None:
        """Move this share of the way to the online network."""
        (online,) = self._online
        for own, new in zip(self.network.parameters(), online.parameters(), strict=True):
            own.lerp_(new, rate)
        for statistic, latest in zip(self.network.buffers(), online.buffers(), strict=True):
            statistic.copy_(latest)
