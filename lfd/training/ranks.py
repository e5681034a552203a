"""The processes of a `torchrun` launch. Without one, there is a single rank and nothing to do."""

import atexit
import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lfd.common.errors import LfdError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """Every rank draws the same global batch, and works on its own slice of it."""

    rank: int = 0
    size: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def slice(self, batch_size: int) -> slice:
        if batch_size % self.size:
            raise LfdError(f"--batch-size is {batch_size}; use a multiple of the {self.size} ranks")
        share = batch_size // self.size
        return slice(self.rank * share, (self.rank + 1) * share)

    def synchronised(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        # An agent's phases leave some parameters unused. DDP then warns at any step that uses
        # them all, so add one that is never used.
        module.unused = nn.Parameter(next(module.parameters()).new_zeros(1))
        # For kernels of width 1, only the stride of that axis differs, which is harmless.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        return DistributedDataParallel(module, find_unused_parameters=True)

    def joined(self, values: Tensor) -> Tensor:
        """Every rank's values, side by side, on the CPU: [N] -> [ranks, N]."""
        rows = [torch.empty_like(values, device="cpu") for _ in range(self.size)]
        distributed.all_gather(rows, values.cpu())
        return torch.stack(rows)

    def mean(self, metrics: dict[str, float]) -> dict[str, float]:
        if self.size == 1:
            return metrics
        means = self.joined(torch.tensor(list(metrics.values()), dtype=torch.float64)).mean(0)
        return dict(zip(metrics, means.tolist(), strict=True))

    def by_writer(self, work: Callable[[], Value]) -> Value:
        """Only rank 0 does `work`; every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.writes:
            try:
                outcome[0] = work()
            except (LfdError, OSError) as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if isinstance(outcome[0], Exception):
            outcome[0].relayed = not self.writes  # type: ignore[attr-defined]
            raise outcome[0]
        return outcome[0]


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    if join := launched() and not distributed.is_initialized():
        # Gloo's threads abort a process that they outlive, so nothing may hold on to the group:
        # neither this module's default arguments, nor a cycle through DDP.
        import_module("torch.distributed.nn")
        atexit.register(gc.collect)
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl"
            if torch.cuda.is_available() and distributed.is_nccl_available()
            else "gloo"
        )
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size()) if launched() else Ranks()
    finally:
        if join:
            distributed.destroy_process_group()
