"""Learning from the demonstrations: draw a batch, update, and set its priorities."""

import hashlib
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.batch import Batch, Needs
from lfd.common.errors import log
from lfd.data.samplers import (
    BatchSampler,
    PrioritizedBatchSampler,
    UniformBatchSampler,
    WeightedBatchSampler,
    sample_weights,
)
from lfd.data.transitions import Transitions
from lfd.training.config import LOG_STEPS, PREFETCH, TrainConfig
from lfd.training.learner import Update, all_needs
from lfd.training.machine import can_replay, find_device, uploaded
from lfd.training.ranks import Ranks
from lfd.training.trainer import Trainer

Plan = Callable[[int], tuple[float, Needs]]
"""Maps a number of steps from now to that step's progress and needs."""


class OfflineLoop:
    frames = 0

    def __init__(self, demonstrations: "Demonstrations") -> None:
        self.demonstrations = demonstrations

    def steps(self, trainer: Trainer) -> Generator[None, None, None]:
        def plan(ahead: int) -> tuple[float, Needs]:
            return trainer.spent(ahead), all_needs(trainer.agent, trainer.spent(ahead))

        while trainer.spent() < 1:
            errors = trainer.update(self.adjusted(self.demonstrations.draw(plan), trainer))
            trainer.agent.after_update(trainer.step, trainer.spent())
            self.demonstrations.advance(errors, plan)
            yield

    def adjusted(self, update: Update, trainer: Trainer) -> Update:
        return update

    def progress(self, trainer: Trainer) -> float:
        return trainer.spent()

    def take_metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return self.demonstrations.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.demonstrations.load_state_dict(state)


@dataclass
class _Request:
    """One step's batch, before it is read."""

    indices: np.ndarray
    weights: Tensor
    progress: float
    needs: Needs
    batch: "Future[Batch] | None" = None


class Demonstrations:
    """A dataset's batches, drawn a fixed number of steps ahead, so --workers changes no result.

    Every rank draws the same batch, and reads its own slice of it. Where the data fits on a GPU, it
    is gathered there.
    """

    def __init__(self, data: Transitions, config: TrainConfig, ranks: Ranks, size: int) -> None:
        self.data, self.config, self.ranks = data, config, ranks
        self.device = find_device(config.device)
        self._frames = data._frames.on(self.device) if can_replay(self.device) else None
        self._table: dict[Needs, Batch] = {}
        self._threads = ThreadPoolExecutor(config.workers) if config.workers else None
        self._unread: list[tuple[np.ndarray, Tensor]] = []
        self._weights_checksum: str | None = None
        self._begin(size)

    def draw(self, plan: Plan) -> Update:
        self._fill(plan)
        request = self._queue[0]
        indices, needs = request.indices[self._share], request.needs
        weights = uploaded(request.weights[self._share], self.device)
        if self._gathers_on_device(needs):
            if needs not in self._table:
                self._table = {needs: self.data._table_on(self.device, needs)}
            inputs = uploaded(torch.from_numpy(indices), self.device)
            gather = partial(self._gather, self._table[needs])
            return Update(inputs, weights, request.progress, gather, kind=needs)
        batch = request.batch.result() if request.batch else self.data.gather(indices, needs)
        return Update(batch.to(self.device), weights, request.progress, kind=needs)

    def advance(self, errors: Tensor, plan: Plan) -> None:
        """Finish the last draw, and set its priorities from `errors` [ranks, B]. Columns beyond
        the draw belong to detours or the replay buffer, and are ignored."""
        indices = self._queue.popleft().indices
        if isinstance(self.sampler, PrioritizedBatchSampler):
            self._unread.append((indices, errors[:, : len(indices) // len(errors)].clone()))
            if errors.is_cpu or len(self._unread) == LOG_STEPS:  # reading waits for a GPU
                self._set_priorities()
        self._fill(plan)

    def resize(self, size: int) -> None:
        """Change the batch size, and keep the sampler's state."""
        state = self.state_dict()["sampler"]
        self._begin(size)
        self.sampler.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        self._set_priorities()
        queue = [(torch.from_numpy(request.indices), request.weights) for request in self._queue]
        return {
            "sampler": self.sampler.state_dict(),
            "queue": queue or [*self._saved_queue],
            "weights_checksum": self._weights_checksum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.load_state_dict(state["sampler"])
        self._saved_queue = deque(state["queue"])
        if state["weights_checksum"] not in (None, self._weights_checksum):
            self._weights_checksum = state["weights_checksum"]
            log.warning(
                "the weights of --weigh-by %s have changed since this run began, so it mixes old "
                "and new ones; to train on the new ones alone, use --overwrite",
                " ".join(self.config.weigh_by),
            )

    def _begin(self, size: int) -> None:
        config, count = self.config, len(self.data)
        self._share, self._queue = self.ranks.slice(size), deque[_Request]()
        self._saved_queue = deque[tuple[Tensor, Tensor]]()
        self.sampler: BatchSampler = UniformBatchSampler(count, size, config.seed)
        if config.sampler == "weighted":
            weights = sample_weights(self.data, config.weigh_by)
            self._weights_checksum = hashlib.sha256(weights.astype("<f4").data).hexdigest()
            self.sampler = WeightedBatchSampler(weights, size, config.seed)
        elif config.sampler == "prioritized":
            exponents = config.priority_alpha, config.priority_beta
            self.sampler = PrioritizedBatchSampler(count, size, *exponents, config.seed)

    def _fill(self, plan: Plan) -> None:
        while len(self._queue) < PREFETCH:
            progress, needs = plan(len(self._queue))
            if self._saved_queue:
                saved, weights = self._saved_queue.popleft()
                indices = saved.numpy()
            else:
                self.sampler.anneal(progress)
                weights = self.sampler.weights(indices := self.sampler.draw())
            self._queue.append(request := _Request(indices, weights, progress, needs))
            if self._threads and not self._gathers_on_device(needs):
                request.batch = self._threads.submit(self.data.gather, indices[self._share], needs)

    def _gathers_on_device(self, needs: Needs) -> bool:
        return self._frames is not None and not needs.window

    def _gather(self, table: Batch, indices: Tensor) -> Batch:
        def with_frames(part: Any) -> Any:
            assert self._frames is not None
            return replace(part, observations=self._frames[part.observations].amax(dim=2))

        batch = with_frames(table.take(indices))
        return replace(batch, ahead=tuple(map(with_frames, batch.ahead)))

    def _set_priorities(self) -> None:
        for indices, errors in self._unread:
            # The loop reports errors that are not finite.
            priorities = errors.flatten().cpu().double().abs().nan_to_num(0, 0)
            self.sampler.update(indices, priorities + self.config.priority_epsilon)  # type: ignore[attr-defined]
        self._unread.clear()
