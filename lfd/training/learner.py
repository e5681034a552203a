"""One gradient step. On a GPU the whole of it, gathering included, is replayed as a CUDA graph."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput
from lfd.batch import Batch, Needs, mapped
from lfd.nets.encoders import set_precision
from lfd.training.augment import Mirror, shifted
from lfd.training.config import TrainConfig
from lfd.training.machine import can_replay, has_bfloat16, keep_freed_memory, seed_generators
from lfd.training.optimizers import Optimizers
from lfd.training.ranks import Ranks

WARMUP = 0.05
"""The share of the budget over which the cosine schedule's learning rate rises."""
EAGER_STEPS = 3
"""Ordinary steps before a graph's capture, to create optimiser state and choose cuDNN kernels."""


@dataclass(frozen=True)
class Update:
    """What one step learns from."""

    inputs: Any
    """Tensors on the device: a batch, or the indices that `gather` makes one from."""
    weights: Tensor
    """[B]: what each sample's loss is multiplied by."""
    progress: float
    gather: Callable[[Any], Any] = lambda batch: batch
    loss: Callable[[Any, float], LossOutput] | None = None
    """A loss function to use instead of the agent's `loss`."""
    kind: Hashable = None
    """Updates of one kind, phase and shape have the same operations."""
    rate: float = 1.0
    """A multiple of the learning rate."""


class Learner:
    """An agent and its optimisers."""

    def __init__(
        self, agent: Agent, config: TrainConfig, device: torch.device, ranks: Ranks
    ) -> None:
        keep_freed_memory()
        self.config, self.device, self.ranks = config, device, ranks
        self.agent, stats, auxiliary = agent.to(device).train(), agent.stats, agent.config.auxiliary
        self.in_bfloat16 = config.precision == "bfloat16"
        if config.precision == "auto":
            self.in_bfloat16 = has_bfloat16(device)
        set_precision(agent, self.in_bfloat16)
        self.optimizers = Optimizers(agent, config, self.in_bfloat16)
        self.learning_rate = 0.0
        self._augment: Callable[[Batch], Batch] = lambda batch: batch
        # Auxiliary labels have no mirror image, and a fovea would follow a shift.
        if stats.sprite_model and config.mirror and not auxiliary:
            self._augment = Mirror(stats.sprite_model, stats.num_actions, config.flip, device)
        elif stats.observation in ("grey", "color") and agent.config.encoder != "fovea":
            self._augment = partial(shifted, pixels=config.random_shift)
        self._loss = _Loss(agent)
        self._synchronised_loss = ranks.synchronised(self._loss)
        replays = config.cuda_graph and can_replay(device) and ranks.size == 1 and not auxiliary
        self.graph = Graph(self._step, device) if replays else None

    def update(self, update: Update, step: int) -> tuple[Any, LossOutput]:
        """Returns the augmented batch and its loss. The next call may overwrite them."""
        # Seeded by the step, so that dropout and augmentation have no state to save.
        seed_generators(self.device, self.config.seed, step, self.ranks.rank)
        self.learning_rate = self.config.learning_rate * update.rate
        if self.config.schedule == "cosine":
            rise = min(1.0, 0.05 + update.progress / WARMUP)
            self.learning_rate *= rise * (1 + math.cos(math.pi * update.progress)) / 2
        self.optimizers.set_rate(self.learning_rate)
        if self.graph:
            return self.graph(update, self.agent.phase(update.progress))
        return self._step(update)

    def _step(self, update: Update) -> tuple[Any, LossOutput]:
        batch = update.gather(update.inputs)
        batch = self._augment(batch) if isinstance(batch, Batch) else batch
        losses = self._synchronised_loss(batch, update)
        self.optimizers.step((losses * update.weights).mean())
        return batch, self._loss.output

    @contextmanager
    def playing(self) -> Iterator[Agent]:
        """The agent as a saved run would play: in evaluation mode, and in float32."""
        set_precision(self.agent, in_bfloat16=False)
        try:
            yield self.agent.eval()
        finally:
            self.agent.train()
            set_precision(self.agent, self.in_bfloat16)

    def gradient_norm(self) -> float:
        gradients = [p.grad for p in self.agent.parameters() if p.grad is not None]
        return float(nn.utils.get_total_norm(gradients))


def all_needs(agent: Agent, progress: float) -> Needs:
    """What a batch must hold: the agent's needs, and the labels of its auxiliary heads."""
    needs, labels = agent.needs(progress), [f"{name}_labels" for name in agent.config.auxiliary]
    return replace(needs, extras=(*needs.extras, *labels)) if labels else needs


def total_loss(agent: Agent, batch: Batch, progress: float) -> tuple[LossOutput, Tensor]:
    """The agent's own loss, which sets the priorities, and that plus the auxiliary losses [B]."""
    if not agent.config.auxiliary:
        return (output := agent.loss(batch, progress)), output.per_sample
    heads: Any = agent._auxiliary
    with heads.listening(batch.observations) as heard:
        output = agent.loss(batch, progress)
    # In a phase in which the agent freezes the encoder, the heads do not train it either.
    features = max(heard, key=lambda x: x.requires_grad, default=None)
    features = heads.features(batch.observations) if features is None else features
    total, metrics = output.per_sample, dict(output.metrics)
    for name, head in heads.items():
        loss, own = head.loss(features, batch.extras[f"{name}_labels"])
        total = total + agent.config.auxiliary_weight * loss
        metrics |= {f"{name}_{metric}": values for metric, values in own.items()}
    return replace(output, metrics=metrics), total


class _Loss(nn.Module):
    """DDP synchronises what goes through `forward`, and expects a gradient for all it returns."""

    output: LossOutput

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, batch: Any, update: Update) -> Tensor:
        if update.loss:
            self.output = update.loss(batch, update.progress)
            return self.output.per_sample
        self.output, total = total_loss(self.agent, batch, update.progress)
        return total


class Graph:
    """Captures `step` as a CUDA graph for each kind of update, and replays it in one launch."""

    def __init__(self, step: Callable[[Update], Any], device: torch.device) -> None:
        self.step, self.stream = step, _side_stream(device)
        self.key: Hashable = None

    def __call__(self, update: Update, phase: int) -> Any:
        given, shapes = (update.inputs, update.weights), list[Any]()
        mapped(lambda tensor: shapes.append(tensor.shape), given)
        if (key := (update.kind, phase, *shapes)) != self.key:
            self.key, self.eager_steps = key, 0
            self.recorded: torch.cuda.CUDAGraph | None = None
        if self.eager_steps < EAGER_STEPS:
            self.eager_steps += 1
            # Use the capturing stream, since autograd ties a parameter to its first stream.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.result = self.step(update)
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.result
        if self.recorded is None:
            self.recorded, self.given = torch.cuda.CUDAGraph(), mapped(Tensor.clone, given)
            with torch.cuda.graph(self.recorded, stream=self.stream):
                self.result = self.step(
                    replace(update, inputs=self.given[0], weights=self.given[1])
                )
        else:
            mapped(Tensor.copy_, self.given, given)
        self.recorded.replay()
        return self.result


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for all runs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)
