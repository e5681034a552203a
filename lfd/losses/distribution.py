"""Losses of return distributions on evenly spaced, rising atoms [N]."""

import torch
from torch import Tensor


def even_atoms(low: float, high: float, count: int) -> Tensor:
    """Atoms from `low` to `high`, or over a width of 1 where those are equal."""
    return torch.linspace(low, high if high > low else low + 1, count)


def mean(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Shapes: probabilities [..., N] -> [...]."""
    return (probabilities * atoms).sum(-1)


def bins(returns: Tensor, atoms: Tensor) -> Tensor:
    """The place of the first atom at or above each return, or of the last: [B] -> int64 [B]."""
    return torch.bucketize(returns, atoms).clamp(max=len(atoms) - 1)


def wasserstein(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over atoms of |predicted CDF - target CDF| (Vallender 1974), for a single atom.

    Shapes: logits [B, N], targets [B] int64 -> [B].
    """
    reached = torch.arange(logits.shape[-1], device=logits.device) >= targets[:, None]
    return (logits.softmax(-1).cumsum(-1) - reached.float()).abs().mean(-1)


def quantile(probabilities: Tensor, atoms: Tensor, level: float) -> Tensor:
    """The first atom whose CDF exceeds `level`, or the last: [B, N] -> [B]."""
    return atoms[(probabilities.cumsum(-1) <= level).sum(-1).clamp(max=len(atoms) - 1)]
