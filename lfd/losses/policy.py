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


def masked_mean(losses: Tensor, known: Tensor) -> Tensor:
    """Shares whose mean over the batch is Σ known · loss / max(1, Σ known).

    Dividing by the batch's size instead would let the weight drift with the share that is missing.

    Shapes: losses [B, N], known [B, N] bool -> [B].
    """
    return (losses * known).sum(1) * len(losses) / known.sum().clamp(min=1)
