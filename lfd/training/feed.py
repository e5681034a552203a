"""Batches for the loop, drawn a fixed number of steps ahead so that workers change nothing."""

import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lfd.batch import Batch, Needs
from lfd.data.samplers import (
    BatchSampler,
    PrioritizedBatchSampler,
    UniformBatchSampler,
    WeightedBatchSampler,
)
from lfd.data.transitions import Transitions, collate
from lfd.data.weights import sample_weights
from lfd.errors import LfdError
from lfd.parallel import follow_parent
from lfd.training.config import LOOKAHEAD, TrainConfig

KILLED = (
    "a loader process was killed, perhaps for lack of memory; "
    "go on with --resume and fewer --workers"
)


def make_sampler(config: TrainConfig, data: Transitions) -> BatchSampler:
    if config.sampler == "weighted":
        weights = sample_weights(data, config.weigh_by)
        return WeightedBatchSampler(weights, config.batch_size, config.seed)
    if config.sampler == "prioritized":
        return PrioritizedBatchSampler(
            len(data), config.batch_size, config.priority_alpha, config.priority_beta, config.seed
        )
    return UniformBatchSampler(len(data), config.batch_size, config.seed)


@dataclass(frozen=True)
class Request:
    """One step's batch, before it is read."""

    indices: np.ndarray
    weights: Tensor
    progress: float
    needs: Needs


class Feed:
    """`plan(k)` gives the progress and the needs of the step that lies k steps ahead.

    `share` is the part of each batch that this process reads.
    """

    def __init__(
        self,
        data: Transitions,
        config: TrainConfig,
        plan: Callable[[int], tuple[float, Needs]],
        share: slice,
    ) -> None:
        self.data, self.config, self.plan, self.share = data, config, plan, share
        self.sampler = make_sampler(config, data)
        self.queue: deque[Request] = deque()
        self.taken = 0

    def batches(self, device: torch.device) -> Generator[tuple[Request, Batch], None, None]:
        """Endless. Call `done` after each."""
        self._fill()
        on_device = device.type == "cuda" and self.data._keep_on(device)
        workers = 0 if on_device else self.config.workers
        loader = DataLoader(
            _Gatherer(self.data),
            sampler=self._requests(),
            batch_size=None,
            collate_fn=collate,
            num_workers=workers,
            prefetch_factor=min(2, (LOOKAHEAD - 1) // workers) if workers else None,
            worker_init_fn=_start_worker,
            pin_memory=device.type == "cuda" and not on_device,
            generator=torch.Generator(),
        )
        batches = iter(loader)
        try:
            for batch in batches:
                yield self.queue[0], batch.to(device)
        except (ConnectionError, EOFError):  # a dying loader hangs up before torch notices
            raise LfdError(KILLED) from None
        finally:
            # Left to torch's `__del__`, a loader that dies at the very end prints a traceback.
            with suppress(RuntimeError):
                getattr(batches, "_shutdown_workers", bool)()

    def done(self, priorities: Tensor) -> None:
        """The step is made: feed its errors back, and draw another batch."""
        request = self.queue.popleft()
        self.taken += 1
        if isinstance(self.sampler, PrioritizedBatchSampler):
            errors = (
                priorities.detach().cpu().double().abs().nan_to_num(0, 0)
            )  # the loop reports those
            self.sampler.update(request.indices, errors + self.config.priority_epsilon)
        self._fill()

    def state_dict(self) -> dict[str, Any]:
        queue = [(torch.from_numpy(request.indices), request.weights) for request in self.queue]
        return {"sampler": self.sampler.state_dict(), "queue": queue}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.load_state_dict(state["sampler"])
        self.queue = deque(
            Request(indices.numpy(), weights, *self.plan(ahead))
            for ahead, (indices, weights) in enumerate(state["queue"])
        )

    def _fill(self) -> None:
        while len(self.queue) < LOOKAHEAD:
            progress, needs = self.plan(len(self.queue))
            self.sampler.anneal(progress)
            indices = self.sampler.draw()
            self.queue.append(Request(indices, self.sampler.weights(indices), progress, needs))

    def _requests(self) -> Iterator[tuple[np.ndarray, Needs]]:
        for number in count(self.taken):
            request = self.queue[number - self.taken]
            yield request.indices[self.share], request.needs


class _Gatherer(Dataset[Batch]):
    def __init__(self, data: Transitions) -> None:
        self.data = data

    def __getitem__(self, request: tuple[np.ndarray, Needs]) -> Batch:
        return self.data.gather(*request)


def _start_worker(_: int) -> None:
    follow_parent()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the loop saves first, and then ends us


@contextmanager
def loader_faults() -> Iterator[None]:
    """Torch reports a dead loader process from wherever the main thread happens to be."""
    try:
        yield
    except RuntimeError as error:
        if "DataLoader worker" not in str(error):
            raise
        raise LfdError(KILLED) from None
