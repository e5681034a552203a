"""Adversarial imitation. A logit f(s, a) is high for a person's step, and low for the agent's."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

PENALTY_WEIGHT = 10
MOST_FAIRL_LOGIT = 5


def discriminator_loss(human: Tensor, agent: Tensor, form: str) -> Tensor:
    """Cross-entropy (Ho and Ermon 2016), or the critic's loss of Arjovsky et al. 2017.

    Shapes: logits [B] twice -> [B].
    """
    if form == "wasserstein":
        return agent - human
    return (softplus(-human) + softplus(agent)) / 2


def gradient_penalty(logits: Tensor, inputs: Tensor) -> Tensor:
    """10 (‖∇f‖ - 1)² (Gulrajani et al. 2017). Shapes: logits [B], inputs [B, D] -> [B]."""
    (gradients,) = torch.autograd.grad(logits.sum(), inputs, create_graph=True)
    return PENALTY_WEIGHT * (gradients.norm(dim=-1) - 1).square()


def imitation_reward(logits: Tensor, form: str) -> Tensor:
    """GAIL's -ln(1 - D), FAIRL's -f e^f, and otherwise f (Ghasemipour et al. 2019)."""
    if form == "gail":
        return softplus(logits)
    if form == "fairl":
        clipped = logits.clamp(-MOST_FAIRL_LOGIT, MOST_FAIRL_LOGIT)
        return -clipped * clipped.exp()
    return logits
