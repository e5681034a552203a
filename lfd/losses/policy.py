"""Losses of policies."""

from torch import Tensor
from torch.nn import functional


def cross_entropy(logits: Tensor, actions: Tensor) -> Tensor:
    """-ln p(a), the cloning loss (Pomerleau 1991).

    Shapes: logits [B, A], actions [B] int64 or probabilities [B, A] -> [B].
    """
    return functional.cross_entropy(logits, actions, reduction="none")


def class_weights(frequencies: Tensor, actions: Tensor) -> Tensor:
    """min(10, max h / h(a)) for frequencies h, scaled to a mean of 1 over the batch.

    Shapes: frequencies [A], actions [B] int64 -> [B].
    """
    weights = (frequencies.max() / frequencies[actions]).clamp(max=10)
    return weights / weights.mean()
