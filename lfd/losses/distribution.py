"""Losses of return distributions on evenly spaced, rising atoms [N]."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad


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
    """The mean over atoms of |predicted CDF - target CDF| (Vallender 1974).

    Shapes: logits [B, N], targets [B] int64 or probabilities [B, N] -> [B].
    """
    masses = targets if targets.ndim == 2 else one_hot(targets, logits.shape[-1])
    return (logits.softmax(-1) - masses).cumsum(-1).abs().mean(-1)


def quantile(probabilities: Tensor, atoms: Tensor, level: float) -> Tensor:
    """The first atom whose CDF exceeds `level`, or the last: [B, N] -> [B]."""
    return atoms[(probabilities.cumsum(-1) <= level).sum(-1).clamp(max=len(atoms) - 1)]


def project(points: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Share each point's mass between the two atoms nearest it (Bellemare et al. 2017, eq. 7).

    Shapes: points and probabilities [B, M] -> [B, N].
    """
    last = len(atoms) - 1
    places = ((points - atoms[0]) / (atoms[-1] - atoms[0]) * last).clamp(0, last)
    # Always two different atoms, or a point exactly on one would lose its mass.
    lower = places.long().clamp(0, last - 1)
    upper_mass = probabilities * (places - lower)
    masses = points.new_zeros(points.shape[0], len(atoms))
    masses.scatter_add_(1, lower, probabilities - upper_mass)
    return masses.scatter_add_(1, lower + 1, upper_mass)


def categorical(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """-Σ m ln p (Bellemare et al. 2017, algorithm 1): both [B, N] -> [B]."""
    return -(targets * log_probabilities).sum(-1)


def convolve(first: Tensor, second: Tensor) -> Tensor:
    """The distribution of a sum of independent terms: [B, N] and [B, M] -> [B, N + M - 1]."""
    count = first.shape[-1]
    windows = pad(second, (count - 1, count - 1)).unfold(-1, count, 1)
    return (windows * first.flip(-1)[:, None]).sum(-1)
