"""AdamW and Muon, on torch's kernels.

Torch's own classes import its compiler, which is a quarter of a run's start-up, and its Muon takes
no convolution kernels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
Moments = dict[str, dict[str, Tensor]]
"""By each parameter's place among an optimiser's."""


class Optimizer:
    """Each group is some parameters, and their multiple of the learning rate."""

    def __init__(self, groups: Sequence[tuple[list[Tensor], float]], weight_decay: float) -> None:
        self.groups, self.weight_decay = groups, weight_decay
        self.parameters = [weights for group, _ in groups for weights in group]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        for group, multiple in self.groups:
            if moving := [weights for weights in group if weights.grad is not None]:
                self.state |= {p: self.first_state(p) for p in moving if p not in self.state}
                self.move(moving, [p.grad for p in moving if p.grad is not None], rate * multiple)

    def first_state(self, weights: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def move(self, moving: list[Tensor], gradients: list[Tensor], rate: float | Tensor) -> None:
        raise NotImplementedError

    def state_dict(self) -> Moments:
        return {str(n): self.state[p] for n, p in enumerate(self.parameters) if p in self.state}

    def load_state_dict(self, moments: Moments) -> None:
        for place, saved in moments.items():
            weights = self.parameters[int(place)]
            # The fused kernel needs each moment laid out in memory as its parameter is.
            fresh = self.first_state(weights)
            self.state[weights] = {name: x.copy_(saved[name]) for name, x in fresh.items()}


class AdamW(Optimizer):
    """Loshchilov and Hutter 2019."""

    def first_state(self, weights: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
        return moments | {"step": weights.new_zeros((), dtype=torch.float32)}

    def move(self, moving: list[Tensor], gradients: list[Tensor], rate: float | Tensor) -> None:
        means, squares, steps = (
            [self.state[weights][name] for weights in moving]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
            *(moving, gradients, means, squares, [], steps),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class Muon(Optimizer):
    """Nesterov momentum, with each matrix's update made nearly orthogonal (Jordan et al. 2024)."""

    in_bfloat16 = False

    def first_state(self, weights: Tensor) -> dict[str, Tensor]:
        return {"momentum": torch.zeros_like(weights)}

    def move(self, moving: list[Tensor], gradients: list[Tensor], rate: float | Tensor) -> None:
        momenta = [self.state[weights]["momentum"] for weights in moving]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        steps = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        precision = torch.bfloat16 if self.in_bfloat16 else torch.float32
        for shape in {weights.shape for weights in moving}:  # an ensemble's go in one batch
            alike = [index for index, weights in enumerate(moving) if weights.shape == shape]
            updates = orthogonal(torch.stack([steps[i].flatten(1) for i in alike]).to(precision))
            # This size matches Adam's, so that one rate serves both (Liu et al. 2025).
            updates = updates.float() * (rate * 0.2 * max(updates.shape[1:]) ** 0.5)
            for index, update in zip(alike, updates, strict=True):
                moving[index].mul_(1 - rate * self.weight_decay).sub_(update.reshape(shape))


def orthogonal(matrices: Tensor) -> Tensor:
    """[B, M, N]: the same singular vectors, with singular values near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
