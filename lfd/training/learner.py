"""One gradient step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput
from lfd.batch import Batch, moved
from lfd.nets.encoders import Encoder
from lfd.training.augment import mirrored, shifted
from lfd.training.auxiliary import whole_loss
from lfd.training.config import TrainConfig
from lfd.training.graphs import Replayer
from lfd.training.machine import can_replay, has_bfloat16, keep_freed_memory, seed_generators
from lfd.training.optimizers import AdamW, Muon, Optimizer
from lfd.training.ranks import Ranks

WARMUP = 0.05


class Learner:
    """An agent and its optimiser."""

    batch: Batch
    """The last step's, with the actions that it was learnt with."""

    def __init__(
        self, agent: Agent, config: TrainConfig, device: torch.device, ranks: Ranks
    ) -> None:
        keep_freed_memory()
        self.config, self.device, self.ranks = config, device, ranks
        self.agent = agent.to(device).train()
        self.in_bfloat16 = (
            has_bfloat16(device) if config.precision == "auto" else config.precision == "bfloat16"
        )
        self._set_precision(self.in_bfloat16)
        self.optimizers = _optimizers(agent, config, self.in_bfloat16)
        # A fovea would follow the shift, if it did not lose the avatar by it.
        still = agent.config.encoder == "fovea" or agent.stats.observation in ("sprites", "ram")
        self._shift = 0 if still else config.random_shift
        self._loss = _Loss(agent)
        self._synchronised_loss = ranks.synchronised(self._loss)
        self._replayer = Replayer(self._step) if config.cuda_graph and can_replay(device) else None
        # A graph would keep a number for ever, but reads a tensor anew.
        self._rate: float | Tensor = torch.zeros((), device=device) if self._replayer else 0.0

    def update(self, batch: Batch, weights: Tensor, progress: float, step: int) -> LossOutput:
        # Seeded by the step, so that dropout and augmentation have no state to save.
        seed_generators(self.device, self.config.seed, step, self.ranks.rank)
        weights, rate = moved(weights, self.device), self.learning_rate(progress)
        self._rate = self._rate.fill_(rate) if isinstance(self._rate, Tensor) else rate
        # Labels of other things, such as gaze, have no mirror image.
        if self.config.mirror and not self.agent.config.auxiliary:
            batch = mirrored(batch, self.agent.stats, self.config.flip)
        self.batch = batch
        if self._replayer:
            return self._replayer(self.agent.phase(progress), batch, weights, progress)
        return self._step(batch, weights, progress)

    def _step(self, batch: Batch, weights: Tensor, progress: float) -> LossOutput:
        for optimizer in self.optimizers:
            for parameter in optimizer.parameters:
                parameter.grad = None
        losses = self._synchronised_loss(shifted(batch, self._shift), progress)
        (losses * weights).mean().backward()
        for optimizer in self.optimizers:
            optimizer.step(self._rate)
        return self._loss.output

    @contextmanager
    def playing(self) -> Iterator[Agent]:
        """The agent as a saved run would play: in evaluation mode, and in float32."""
        self._set_precision(in_bfloat16=False)
        try:
            yield self.agent.eval()
        finally:
            self.agent.train()
            self._set_precision(self.in_bfloat16)

    def learning_rate(self, progress: float) -> float:
        if self.config.schedule == "constant":
            return float(self.config.learning_rate)
        rise = min(1.0, 0.05 + progress / WARMUP)
        return self.config.learning_rate * rise * (1 + math.cos(math.pi * progress)) / 2

    def gradient_norm(self) -> float:
        gradients = [p.grad for p in self.agent.parameters() if p.grad is not None]
        return float(nn.utils.get_total_norm(gradients))

    def state_dict(self) -> dict[str, Any]:
        moments = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"agent": self.agent.state_dict(), "optimizers": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agent.load_state_dict(state["agent"])
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(moments)

    def _set_precision(self, in_bfloat16: bool) -> None:
        for module in self.agent.modules():
            if isinstance(module, Encoder):
                module.in_bfloat16 = in_bfloat16


def _optimizers(agent: Agent, config: TrainConfig, in_bfloat16: bool) -> list[Optimizer]:
    """Muon, if chosen, takes the encoders' matrices. Adam takes all else."""
    encoders = [module for module in agent.modules() if isinstance(module, Encoder)]
    layers = [x for e in encoders for x in e.modules() if isinstance(x, nn.Conv2d | nn.Linear)]
    matrices = {layer.weight for layer in layers if config.optimizer == "muon"}
    trained = [
        ([p for p in ps if p.requires_grad], times) for ps, times in agent.parameter_groups()
    ]
    grouped = {p for parameters, _ in trained for p in parameters}
    heads = agent._auxiliary.parameters() if agent.config.auxiliary else ()
    if left_out := [p for p in heads if p not in grouped]:
        trained.append((left_out, 1.0))

    def groups(for_muon: bool) -> list[tuple[list[Tensor], float]]:
        return [([p for p in ps if (p in matrices) == for_muon], times) for ps, times in trained]

    adam = AdamW(groups(for_muon=False), config.weight_decay)
    muon = Muon(groups(for_muon=True), config.weight_decay)
    muon.in_bfloat16 = in_bfloat16
    return [adam, muon] if matrices else [adam]


class _Loss(nn.Module):
    """DDP synchronises what goes through `forward`, and expects a gradient for all it returns."""

    output: LossOutput

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, batch: Batch, progress: float) -> Tensor:
        self.output, total = whole_loss(self.agent, batch, progress)
        return total
