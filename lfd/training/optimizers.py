"""Muon, and which weights it and AdamW train. Torch's own Muon takes no convolution kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.nets.encoders import Encoder
from lfd.training.config import TrainConfig

MOMENTUM = 0.9


class Optimizers:
    """Muon, if chosen, takes the encoders' matrices. AdamW takes all else."""

    def __init__(self, agent: Agent, config: TrainConfig, in_bfloat16: bool) -> None:
        groups = [([p for p in ps if p.requires_grad], x) for ps, x in agent.parameter_groups()]
        grouped = {p for parameters, _ in groups for p in parameters}
        heads = agent._auxiliary.parameters() if agent.config.auxiliary else ()
        groups.append(([p for p in heads if p not in grouped], 1.0))
        encoders = [m for m in agent.modules() if isinstance(m, Encoder)]
        matrices = {p for e in encoders for p in e.matrices() if config.optimizer == "muon"}
        # The rates are tensors, since a CUDA graph would freeze a Python number.
        device = next(agent.parameters()).device
        self._multiples = torch.tensor([multiple for _, multiple in groups], device=device)
        self._rates = torch.zeros_like(self._multiples)

        def share(muon: bool) -> list[dict[str, Any]]:
            return [
                {"params": [p for p in parameters if (p in matrices) == muon], "lr": rate}
                for (parameters, _), rate in zip(groups, self._rates, strict=True)
            ]

        decay, on_gpu = config.weight_decay, device.type == "cuda"
        adam = torch.optim.AdamW(share(False), weight_decay=decay, fused=True, capturable=on_gpu)
        adam._warned_capturable_if_run_uncaptured = True
        self.each = [adam, Muon(share(True), decay, in_bfloat16)] if matrices else [adam]

    def set_rate(self, rate: float) -> None:
        torch.mul(self._multiples, rate, out=self._rates)

    def step(self, loss: Tensor) -> None:
        for optimizer in self.each:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in self.each:
            optimizer.step()

    def state_dict(self) -> list[dict[str, dict[str, Tensor]]]:
        """The moments, by each parameter's index."""
        return [{str(n): x for n, x in each.state_dict()["state"].items()} for each in self.each]

    def load_state_dict(self, states: list[dict[str, dict[str, Tensor]]]) -> None:
        for optimizer, state in zip(self.each, states, strict=True):
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            for index, moments in state.items():
                p = parameters[int(index)]
                # The fused kernel needs each moment laid out in memory as its parameter is.
                optimizer.state[p] = {
                    name: x.to(p.device) if name == "step" else torch.empty_like(p).copy_(x)
                    for name, x in moments.items()
                }


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update made nearly orthogonal (Jordan et al. 2024).

    A weight with three axes is a stack of matrices, one for each member of an ensemble.
    """

    def __init__(self, groups: Sequence[Any], weight_decay: float, in_bfloat16: bool) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})
        self.precision = torch.bfloat16 if in_bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            moving = [p for p in group["params"] if p.grad is not None]
            for shape in {p.shape for p in moving}:
                self._move(
                    [p for p in moving if p.shape == shape], group["lr"], group["weight_decay"]
                )

    def _move(self, alike: list[Any], rate: Tensor, weight_decay: float) -> None:
        steps = []
        for p in alike:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
            step = p.grad.lerp(self.state[p]["momentum"].lerp_(p.grad, 1 - MOMENTUM), MOMENTUM)
            steps.append(step if p.ndim == 3 else step.flatten(1)[None])
        updates = orthogonal(torch.cat(steps).to(self.precision)).float()
        # Scale to the size of Adam's updates, so that one rate serves both (Liu et al. 2025).
        updates, kept = (
            updates * (rate * (0.2 * max(updates.shape[1:]) ** 0.5)),
            1 - rate * weight_decay,
        )
        for p, update in zip(alike, updates.chunk(len(alike)), strict=True):
            p.mul_(kept).sub_(update.reshape(p.shape))


def orthogonal(matrices: Tensor) -> Tensor:
    """[B, M, N]: the same singular vectors, with singular values near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
