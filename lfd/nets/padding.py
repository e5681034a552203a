"""Spare an encoder's lower layers the blank observations that pad a batch of games."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeGuard

import torch
from torch import Tensor, nn

from lfd.nets.encoders import PixelEncoder
from lfd.nets.sprites import SpriteEncoder


@contextmanager
def sparing_blanks(networks: Iterable[nn.Module]) -> Iterator[None]:
    """For play on a CPU. The weights must stand still meanwhile."""
    encoders = {module for network in networks for module in network.modules() if _suits(module)}
    try:
        for encoder in encoders:
            encoder.maps = _Sparing(encoder)  # type: ignore[method-assign]
        yield
    finally:
        for encoder in encoders:
            vars(encoder).pop("maps", None)


def _suits(module: nn.Module) -> TypeGuard[PixelEncoder | SpriteEncoder]:
    return (
        isinstance(module, PixelEncoder | SpriteEncoder)
        and not (module.training or getattr(module, "observation", "") == "ram")
        and next(module.parameters()).is_cpu
    )


class _Sparing:
    def __init__(self, encoder: PixelEncoder | SpriteEncoder) -> None:
        self.maps = encoder.maps
        self._blank: Tensor | None = None
        self._verdicts: dict[tuple[int, int], bool] = {}

    def __call__(self, observations: Tensor) -> Tensor:
        (rows,) = observations.flatten(1).amax(1).nonzero(as_tuple=True)
        if len(rows) == len(observations):
            return self.maps(observations)
        if self._blank is None:
            self._blank = self.maps(torch.zeros_like(observations[:1]))
        maps = self._blank.repeat_interleave(len(observations), 0)
        if not len(rows):
            return maps
        # A lone row takes another kernel, so it gets company.
        some = rows.repeat(2) if len(rows) == 1 else rows
        if self._rounds_alike(len(some), observations):
            return maps.index_copy_(0, rows, self.maps(observations[some])[: len(rows)])
        return maps.index_copy_(0, rows, self.maps(observations)[rows])

    def _rounds_alike(self, count: int, batch: Tensor) -> bool:
        """Whether so many rows come out to the bit as in the whole batch, since no score may depend
        on which others are blank. Kernels are chosen by shape, so one trial tells."""
        if (key := (count, len(batch))) not in self._verdicts:
            noise = torch.empty_like(batch).random_(generator=torch.Generator())
            self._verdicts[key] = self.maps(noise[-count:]).equal(self.maps(noise)[-count:])
        return self._verdicts[key]
