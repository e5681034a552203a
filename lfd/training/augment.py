"""Augmentation, on whichever device the batch is."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfd.batch import SOFT_LABELS, Batch, DataStats
from lfd.sprites.model import MIRRORED


def mirrored(batch: Batch, stats: DataStats, flip: bool = False) -> Batch:
    """Mirror half of the samples along the game's first axis, or with `flip` along each, and swap
    their keys to match.

    The sprites say so, since few games are quite symmetric. The states ahead stay as they are.
    """
    if stats.sprite_model is None or batch.windows:
        return batch
    count, device = len(batch.actions), batch.actions.device
    swaps = torch.arange(stats.num_actions, device=device).expand(count, -1)
    bits = torch.zeros(count, dtype=torch.uint8, device=device)
    axes = [(axis, swap) for axis, swap in enumerate(stats.sprite_model.mirrors) if swap]
    for axis, swap in axes if flip else axes[:1]:
        chosen = torch.rand(count, device=device) < 0.5
        swaps = torch.where(chosen[:, None], torch.tensor(swap, device=device)[swaps], swaps)
        bits += chosen.byte() << axis
    observations = batch.observations.clone()
    observations[:, :, 0, MIRRORED] = bits[:, None]
    names = "actions", "labels", "past_actions", "future_actions", "other_labels"
    keys = {name: getattr(batch, name) for name in names if getattr(batch, name).numel()}
    swapped = {name: swaps.gather(1, x.view(count, -1)).view_as(x) for name, x in keys.items()}
    extras = dict(batch.extras)
    if SOFT_LABELS in extras:  # a swap is its own inverse
        extras[SOFT_LABELS] = extras[SOFT_LABELS].gather(1, swaps)
    return replace(batch, observations=observations, extras=extras, **swapped)  # type: ignore[arg-type]


def shifted(batch: Batch, pixels: int) -> Batch:
    """Random shifts (Kostrikov et al. 2021), drawn apart for a state and those ahead of it."""
    if not pixels:
        return batch
    ahead = tuple(replace(a, observations=_shift(a.observations, pixels)) for a in batch.ahead)
    if batch.windows:  # all of a window moves as one
        (window,), history = batch.windows, batch.observations.shape[1]
        window = replace(window, pictures=_shift(window.pictures, pixels))
        latest = window.pictures[:, -history:]
        return replace(batch, observations=latest, ahead=ahead, windows=(window,))
    return replace(batch, observations=_shift(batch.observations, pixels), ahead=ahead)


def _shift(stacks: Tensor, pixels: int) -> Tensor:
    side, device = stacks.shape[-1], stacks.device
    padded = pad(stacks.flatten(1, -3), [pixels] * 4, mode="replicate").contiguous()
    count, planes, wide, _ = padded.shape
    down, across = torch.randint(2 * pixels + 1, (2, count), device=device)
    corners = torch.arange(count, device=device) * padded.stride(0) + down * wide + across
    # With a window from every byte on, one index picks each, and whole rows are copied at once.
    last = (count - 1) * padded.stride(0) + 2 * pixels * (wide + 1)
    windows = padded.as_strided((last + 1, planes, side, side), (1, wide * wide, wide, 1))
    return windows.index_select(0, corners).view(stacks.shape)
