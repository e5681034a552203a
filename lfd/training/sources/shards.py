"""A dataset's batches, drawn a fixed number of steps ahead so that workers change nothing."""

import hashlib
import signal
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lfd.batch import Batch, Needs
from lfd.common.errors import LfdError, log
from lfd.data.samplers import (
    BatchSampler,
    PrioritizedBatchSampler,
    UniformBatchSampler,
    WeightedBatchSampler,
)
from lfd.data.transitions import Transitions, collate
from lfd.data.weights import sample_weights
from lfd.parallel import follow_parent
from lfd.training.config import LOG_STEPS, LOOKAHEAD, TrainConfig
from lfd.training.ranks import Ranks
from lfd.training.sources.base import Draw, Plan, Source

KILLED = (
    "a loader process was killed, perhaps for lack of memory; "
    "go on with --resume and fewer --workers"
)


@dataclass(frozen=True)
class Request:
    """One step's batch, before it is read."""

    indices: np.ndarray
    weights: Tensor
    progress: float
    needs: Needs


class ShardSource(Source):
    """Every rank draws the same batch, and reads its own slice of it."""

    plan: Plan

    def __init__(self, data: Transitions, config: TrainConfig, ranks: Ranks) -> None:
        self.data, self.config, self.ranks = data, config, ranks
        self.share = ranks.slice(config.batch_size)
        self.queue: deque[Request] = deque()
        self.taken = 0
        self._saved_queue: list[tuple[Tensor, Tensor]] = []
        self._unread: list[tuple[np.ndarray, Tensor]] = []
        self._weights_checksum: str | None = None
        self.sampler = self._sampler()

    def draws(self, plan: Plan, device: torch.device) -> Generator[Draw, None, None]:
        self.plan = plan
        for ahead, (indices, weights) in enumerate(self._saved_queue):
            self.queue.append(Request(indices.numpy(), weights, *plan(ahead)))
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
                request = self.queue[0]
                yield Draw(batch.to(device), request.weights[self.share], request.progress)
        except (ConnectionError, EOFError):  # a dying loader hangs up before torch notices
            raise LfdError(KILLED) from None
        finally:
            # Left to torch's `__del__`, a loader that dies at the very end prints a traceback.
            with suppress(RuntimeError):
                getattr(batches, "_shutdown_workers", bool)()

    def update(self, priorities: Tensor) -> None:
        request = self.queue.popleft()
        self.taken += 1
        if isinstance(self.sampler, PrioritizedBatchSampler):
            self._unread.append((request.indices, priorities.flatten().clone()))
            if priorities.is_cpu or self.taken % LOG_STEPS == 0:
                self._read_priorities()
        self._fill()

    def _read_priorities(self) -> None:
        """It waits for the device, so a GPU's stay there until the loop waits too."""
        for indices, priorities in self._unread:
            # The loop reports errors that are not finite.
            errors = priorities.cpu().double().abs().nan_to_num(0, 0)
            sampler = cast(PrioritizedBatchSampler, self.sampler)
            sampler.update(indices, errors + self.config.priority_epsilon)
        self._unread.clear()

    def resize(self, batch_size: int) -> None:
        """Between two calls of `draws`. The priorities stay."""
        self.config = replace(self.config, batch_size=batch_size)
        self.share, state = self.ranks.slice(batch_size), self.state_dict()
        self.sampler, self._weights_checksum = self._sampler(), state["weights_checksum"]
        self.sampler.load_state_dict(state["sampler"])
        self.queue, self._saved_queue = deque(), []

    def state_dict(self) -> dict[str, Any]:
        self._read_priorities()
        queue = [(torch.from_numpy(request.indices), request.weights) for request in self.queue]
        return {
            "sampler": self.sampler.state_dict(),
            "queue": queue or self._saved_queue,
            "weights_checksum": self._weights_checksum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.load_state_dict(state["sampler"])
        self._saved_queue = state["queue"]
        if (before := state.get("weights_checksum")) not in (None, self._weights_checksum):
            self._weights_checksum = before
            log.warning(
                "the weights of --weigh-by %s have changed since this run began, so it mixes old "
                "and new ones; to train on the new ones alone, use --overwrite",
                " ".join(self.config.weigh_by),
            )

    def _sampler(self) -> BatchSampler:
        config, size = self.config, len(self.data)
        if config.sampler == "weighted":
            weights = sample_weights(self.data, config.weigh_by)
            self._weights_checksum = hashlib.sha256(weights.astype("<f4").data).hexdigest()
            return WeightedBatchSampler(weights, config.batch_size, config.seed)
        if config.sampler == "prioritized":
            return PrioritizedBatchSampler(
                size, config.batch_size, config.priority_alpha, config.priority_beta, config.seed
            )
        return UniformBatchSampler(size, config.batch_size, config.seed)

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
