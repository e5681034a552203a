"""Losses that improve on the demonstrators' policy β. Logits are [B, A] and results are [B]."""

from torch import Tensor

from lfd.losses.policy import cross_entropy


def truncated_ratio(logits: Tensor, beta_logits: Tensor, actions: Tensor) -> Tensor:
    """min(1, π(a) / β(a)), without gradient (Munos et al. 2016, Retrace's coefficient)."""
    log_ratio = cross_entropy(beta_logits, actions) - cross_entropy(logits, actions)
    return log_ratio.detach().clamp(max=0).exp()


def policy_gradient(logits: Tensor, beta_logits: Tensor, actions: Tensor, gains: Tensor) -> Tensor:
    """sg[min(1, π/β) · gain] · CE(π, a): the gradient of Degris et al. 2012, truncated."""
    weights = truncated_ratio(logits, beta_logits, actions) * gains.detach()
    return weights * cross_entropy(logits, actions)


def advantage_weighted(logits: Tensor, actions: Tensor, advantages: Tensor, scale: float) -> Tensor:
    """sg[min(exp(scale · advantage), 100)] · CE(π, a) (Kostrikov et al. 2022, eq. 7)."""
    return (scale * advantages.detach()).exp().clamp(max=100) * cross_entropy(logits, actions)


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)
