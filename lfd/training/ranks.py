"""The processes of a `torchrun` launch. Without one, there is a single rank and nothing to do."""

import atexit
import gc
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lfd.common.errors import LfdError
from lfd.parallel import as_they_end, captured_warnings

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
        # An agent's phases leave some parameters unused. Torch prints a warning at a step that
        # uses them all, so this one never is.
        module.unused = nn.Parameter(next(module.parameters()).new_zeros(1))
        # Kernels of width 1 differ only in the stride of that axis, which means nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        return DistributedDataParallel(module, find_unused_parameters=True)

    def joined(self, values: Tensor) -> Tensor:
        """Every rank's values, side by side, on the CPU: [N] -> [ranks, N]."""
        rows = [torch.empty_like(values, device="cpu") for _ in range(self.size)]
        distributed.all_gather(rows, values.cpu())
        return torch.stack(rows)

    def sum(self, count: int) -> int:
        return count if self.size == 1 else int(self.joined(torch.tensor([count])).sum())

    def mean(self, figures: dict[str, float]) -> dict[str, float]:
        if self.size == 1:
            return figures
        means = self.joined(torch.tensor(list(figures.values()), dtype=torch.float64)).mean(0)
        return dict(zip(figures, means.tolist(), strict=True))

    def by_writer(self, work: Callable[[], Value]) -> Value:
        """Only the writer does `work`; every rank gets its result, or its error."""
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
            "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        )
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size()) if launched() else Ranks()
    finally:
        if join:
            distributed.destroy_process_group()


def on_local_ranks(work: Callable[[], Value], size: int) -> Value:
    """Do `work` as torchrun would on this machine, and give the first rank's result."""
    if size == 1:
        return work()
    with tempfile.TemporaryDirectory() as folder:
        as_rank = partial(_as_rank, work, size, Path(folder, "rendezvous"))
        with closing(as_they_end(as_rank, range(size), size)) as ended:
            results = {}
            for rank, result in ended:
                if isinstance(result, LfdError):
                    raise result
                results[rank] = result
    return results[0]


def _as_rank(work: Callable[[], Value], size: int, rendezvous: Path, rank: int) -> Value:
    os.environ |= {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1"}
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", rendezvous.as_uri(), rank=rank, world_size=size)
    try:
        with captured_warnings() if rank else nullcontext():
            return work()
    finally:
        distributed.destroy_process_group()
