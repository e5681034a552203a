"""Augmentation, on whichever device the batch is."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfd.batch import SOFT_LABELS, Batch
from lfd.sprites.model import MIRRORED, SpriteModel


class Mirror:
    """Mirrors half of the samples along the game's first axis, or with `flip` along each, and swaps
    their actions to match.

    A mirrored sample is flagged in its `MIRRORED` column, which the encoder reads, since few games
    are exactly symmetric. Next states are not mirrored.
    """

    def __init__(self, model: SpriteModel, actions: int, flip: bool, device: torch.device) -> None:
        axes = [(axis, swap) for axis, swap in enumerate(model.mirrors) if swap]
        bits, swaps = [0], [[*range(actions)]]
        for axis, swap in axes if flip else axes[:1]:
            bits += [each | 1 << axis for each in bits]
            swaps += [[swap[action] for action in each] for each in swaps]
        self.bits = torch.tensor(bits, dtype=torch.uint8, device=device)
        self.swaps = torch.tensor(swaps, device=device)

    def __call__(self, batch: Batch) -> Batch:
        if batch.windows:
            return batch
        count = len(batch.actions)
        chosen = torch.randint(len(self.bits), (count,), device=self.bits.device)
        observations, swaps = batch.observations.clone(), self.swaps[chosen]
        observations[:, :, 0, MIRRORED] = self.bits[chosen, None]
        names = "actions", "labels", "past_actions", "future_actions", "other_labels"
        given = {name: getattr(batch, name) for name in names if getattr(batch, name).numel()}
        swapped = {n: swaps.gather(1, x.view(count, -1)).view_as(x) for n, x in given.items()}
        extras = dict(batch.extras)
        if SOFT_LABELS in extras:  # a swap is its own inverse
            extras[SOFT_LABELS] = extras[SOFT_LABELS].gather(1, swaps)
        return replace(batch, observations=observations, extras=extras, **swapped)  # type: ignore[arg-type]


def shifted(batch: Batch, pixels: int) -> Batch:
    """Random shifts (Kostrikov et al. 2021), independent for a state and its next states."""
    if not pixels:
        return batch
    ahead = tuple(replace(a, observations=_shift(a.observations, pixels)) for a in batch.ahead)
    if batch.windows:  # all frames of a window get the same shift
        (window,), history = batch.windows, batch.observations.shape[1]
        window = replace(window, frames=_shift(window.frames, pixels))
        latest = window.frames[:, -history:]
        return replace(batch, observations=latest, ahead=ahead, windows=(window,))
    return replace(batch, observations=_shift(batch.observations, pixels), ahead=ahead)


def _shift(stacks: Tensor, pixels: int) -> Tensor:
    count, side, device = len(stacks), stacks.shape[-1], stacks.device
    padded = pad(stacks.flatten(1, -3), [pixels] * 4, mode="replicate")
    down, across = torch.randint(2 * pixels + 1, (2, count), device=device)
    crops = padded.unfold(2, side, 1).unfold(3, side, 1)
    return crops[torch.arange(count, device=device), :, down, across].reshape(stacks.shape)
