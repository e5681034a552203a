"""Losses and bootstrap rules of scalar values. Unless stated, q is [B, A] and results are [B]."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Distance = Literal["l1", "l2", "huber"]
MARGIN = 0.8


def take(values: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its action: values [B, A, ...], actions [B] int64 -> [B, ...]."""
    return values[torch.arange(actions.shape[0], device=actions.device), actions]


def regression(errors: Tensor, distance: Distance) -> Tensor:
    """|e|, e², or Huber's (1964) loss: e²/2 up to |e| = 1, and |e| - 1/2 beyond."""
    if distance == "huber":
        return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return errors.abs() if distance == "l1" else errors.square()


def expected(logits: Tensor, q: Tensor) -> Tensor:
    """Σ π(b) Q(b), the bootstrap of Expected Sarsa (Sutton and Barto 2018, eq. 6.9)."""
    return (logits.softmax(-1) * q).sum(-1)


def double_q(target_q: Tensor, online_q: Tensor) -> Tensor:
    """The target's value of the online network's choice (van Hasselt et al. 2016, eq. 4)."""
    return take(target_q, online_q.argmax(-1))


def with_margin(q: Tensor, actions: Tensor, margin: float = MARGIN) -> Tensor:
    """Q(b) + margin · 1(b ≠ a) (Hester et al. 2018, inside their J_E) -> [B, A]."""
    return q + margin * (torch.arange(q.shape[-1], device=q.device) != actions[:, None])


def large_margin(q: Tensor, actions: Tensor, margin: float) -> Tensor:
    """J_E: by how much the demonstrator's action falls short of leading by the margin."""
    return with_margin(q, actions, margin).amax(-1) - take(q, actions)


def margin_target(
    target_q: Tensor, online_q: Tensor, actions: Tensor, expert_weights: Tensor
) -> Tensor:
    """The `margin` bootstrap: the better the player, the nearer it is to Sarsa's."""
    trust = (expert_weights / 2).clamp(max=1)
    rival = double_q(target_q, with_margin(online_q, actions))
    return trust * take(target_q, actions) + (1 - trust) * rival


def conservative(q: Tensor, actions: Tensor) -> Tensor:
    """ln Σ exp Q(b) - Q(a), the penalty of CQL(H) (Kumar et al. 2020, eq. 4).

    `actions` is int64 [B], or shares [B, A].
    """
    return functional.cross_entropy(q, actions, reduction="none")


def spread(q: Tensor) -> Tensor:
    """The variance of Q over the actions: a ridge penalty on the advantages. [B, A] -> [B]."""
    return q.var(-1, correction=0)


def bcq_masked(q: Tensor, logits: Tensor, threshold: float) -> Tensor:
    """Q, but -inf where β(b) / max β is under the threshold (Fujimoto et al. 2019) -> [B, A]."""
    relative = (logits - logits.amax(-1, keepdim=True)).exp()
    return q.masked_fill(relative < threshold, -torch.inf)


def expectile(errors: Tensor, level: float) -> Tensor:
    """|τ - 1(e < 0)| · e² (Kostrikov et al. 2022)."""
    return torch.where(errors < 0, 1 - level, level) * errors.square()


def soft_value(logits: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    """Σ π(b) [Q(b) - α ln π(b)] (Christodoulou 2019)."""
    return expected(logits, q - alpha * logits.log_softmax(-1))
