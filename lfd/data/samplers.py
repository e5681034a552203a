"""Endless streams of index batches, for `DataLoader(batch_sampler=...)`, and their weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from lfd.common import own_code
from lfd.common.errors import LfdError
from lfd.common.settings import check_value, checked
from lfd.data.transitions import Transitions
from lfd.formats.columns import WeightTable

WIDTH = 16
TOP = 4096
"""The most nodes on the top level, which is searched directly."""
JUST_UNDER = 1 - 2**-50
BALANCE = 0.03
"""Added to an action's frequency, so that the rarest do not swamp the rest."""
FAILURE = 0.2
"""The weight of a step after which a life or points are lost before any are won."""
CORRECTION = (2, 10)
"""The least and most that a correction weighs. Between them, corrections fill half of a batch."""


class SumTree:
    """Parents are summed afresh from their children, so rounding errors never build up."""

    def __init__(self, values: np.ndarray) -> None:
        self.levels = [np.array(values, np.float64)]
        while len(level := self.levels[-1]) > TOP:
            self.levels[-1] = np.pad(level, (0, -len(level) % WIDTH))
            self.levels.append(self.levels[-1].reshape(-1, WIDTH).sum(axis=1))
        self.leaves = self.levels[0][: len(values)]

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.leaves[indices] = values
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            indices = indices // WIDTH
            parents[indices] = children.reshape(-1, WIDTH).take(indices, axis=0).sum(axis=1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaves at these shares, in [0, 1), of the total. A leaf of 0 is never found."""
        top = self.levels[-1]
        ends = top.cumsum()
        mass = shares * (ends[-1] * JUST_UNDER)
        nodes = ends.searchsorted(mass, side="right")
        mass = np.maximum(mass - (ends[nodes] - top[nodes]), 0)
        rows = np.arange(len(nodes))
        for level in self.levels[-2::-1]:
            children = level.reshape(-1, WIDTH).take(nodes, axis=0)
            ends = children.cumsum(axis=1)
            mass = np.minimum(mass, ends[:, -1] * JUST_UNDER)
            child = (ends > mass[:, None]).argmax(axis=1)
            mass = np.maximum(mass - (ends - children)[rows, child], 0)
            nodes = nodes * WIDTH + child
        return nodes


class BatchSampler:
    """What the training loop asks of every sampler."""

    @checked
    def __init__(self, size: int, batch_size: int, seed: int = 0) -> None:
        if size < 1:
            raise LfdError("a sampler needs at least one item; check that the data is not empty")
        check_value("batch_size", batch_size, 1)
        self._size, self._batch_size, self._seed = size, batch_size, seed
        self._random = np.random.default_rng(seed)

    def __iter__(self) -> Iterator[list[int]]:
        while True:
            yield self.draw().tolist()

    def draw(self) -> np.ndarray:
        """The next batch of indices."""
        raise NotImplementedError

    def weights(self, indices: ArrayLike) -> torch.Tensor:
        """What to multiply each sample's loss by."""
        return torch.ones(len(_array(indices)))

    def anneal(self, progress: float) -> None:
        """Follow the share of the training budget that is spent, from 0 to 1."""

    def state_dict(self) -> dict[str, Any]:
        """All that `load_state_dict` needs to go on with the same draws."""
        return {"random": self._random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]


class UniformBatchSampler(BatchSampler):
    """Reshuffled passes without replacement."""

    def __init__(self, size: int, batch_size: int, seed: int = 0) -> None:
        super().__init__(size, batch_size, seed)
        self.load_state_dict({"drawn": 0})

    def draw(self) -> np.ndarray:
        batch = np.empty(0, np.int64)
        while missing := self._batch_size - len(batch):
            number, start = divmod(self._drawn, self._size)
            if number != self._pass:
                self._order = np.random.default_rng([self._seed, number]).permutation(self._size)
                self._pass: int = number
            batch = np.append(batch, self._order[start : start + missing])
            self._drawn += min(missing, self._size - start)
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn: int = state["drawn"]
        self._pass = -1


class WeightedBatchSampler(BatchSampler):
    """Draws with replacement, each index in proportion to its weight."""

    def __init__(self, weights: ArrayLike, batch_size: int, seed: int = 0) -> None:
        values = _checked("weight", weights)
        super().__init__(len(values), batch_size, seed)
        if not values.any():
            raise LfdError("every sampler weight is 0; give some sample a positive weight")
        self._tree = SumTree(values / values.max())

    def draw(self) -> np.ndarray:
        return self._tree.find(self._random.random(self._batch_size))


class PrioritizedBatchSampler(BatchSampler):
    """Draws i in proportion to priority_i ** alpha (Schaul et al. 2016, sec. 3.4).

    A batch takes one index from each equal slice of the total. Items without a priority yet have
    1, which rises to twice any priority that passes it, so that large errors crowd out no item.
    """

    def __init__(
        self, size: int, batch_size: int, alpha: float = 0.6, beta: float = 0.4, seed: int = 0
    ) -> None:
        super().__init__(size, batch_size, seed)
        check_value("alpha", alpha, 0)
        check_value("beta", beta, 0, 1)
        self._alpha, self._first_beta, self._beta = alpha, beta, beta
        self._tree = SumTree(np.ones(size))
        self._unset, self._starting_priority = np.ones(size, bool), 1.0

    def draw(self) -> np.ndarray:
        slices = np.arange(self._batch_size) + self._random.random(self._batch_size)
        try:
            return self._tree.find(slices / self._batch_size)
        except IndexError:
            raise LfdError("every priority is 0; add a small constant to each") from None

    def update(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Set priorities, such as |TD error| + 1e-6. One of 0 is never drawn again."""
        items, values = _array(indices), _checked("priority", priorities)
        if items.shape != values.shape:
            raise LfdError(f"got {items.size} indices but {values.size} priorities; match them")
        if not len(items):
            return
        self._tree.set(items % self._size if items.min() < 0 else items, self._mass(values))
        self._unset[items] = False
        if values.max() > self._starting_priority:  # by doubling, the tree is seldom built again
            self._starting_priority = 2 * float(values.max())
            mass = self._mass(np.array(self._starting_priority))
            self._tree = SumTree(np.where(self._unset, mass, self._tree.leaves))

    def weights(self, indices: ArrayLike) -> torch.Tensor:
        """Importance weights (N P(i)) ** -beta, over the largest among `indices`."""
        # An index drawn ahead of an update may have lost its priority since.
        mass = self._tree.leaves[_array(indices)]
        if not (least := mass.min()):
            least = mass.min(where=mass > 0, initial=1e300)
        weights = (least / np.maximum(mass, least)) ** self._beta
        return torch.from_numpy(weights.astype(np.float32))

    def anneal(self, progress: float) -> None:
        """Raise beta linearly from its initial value, at 0, to 1, at 1."""
        self._beta = self._first_beta + (1 - self._first_beta) * min(progress, 1.0)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "beta": self._beta,
            "mass": torch.tensor(self._tree.leaves),
            "unset": torch.tensor(self._unset),
            "starting_priority": self._starting_priority,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._beta, self._tree = state["beta"], SumTree(_array(state["mass"]))
        self._unset = _array(state["unset"]).copy()
        self._starting_priority = state["starting_priority"]

    def _mass(self, priorities: np.ndarray) -> np.ndarray:
        return priorities**self._alpha if self._alpha else np.sign(priorities)


def _array(values: ArrayLike) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _checked(kind: str, values: ArrayLike) -> np.ndarray:
    array = _array(values).astype(np.float64, copy=False)
    if array.ndim != 1:
        raise LfdError(f"got {kind} values of shape {array.shape}; give one number for each item")
    if not (good := (array >= 0) & (array < np.inf)).all():
        index = good.argmin()
        raise LfdError(f"{kind} {index} is {array[index]}; use finite numbers, 0 or more")
    return array


def sample_weights(transitions: Transitions, by: Sequence[str]) -> np.ndarray:
    """For `--weigh-by`: the product of the named weights, for each sample."""
    weights = np.ones(len(transitions))
    for name in by:
        if name == "actions":
            labels = transitions.column("label")
            weights /= (np.bincount(labels) / len(labels) + BALANCE)[labels]
        elif name == "score":
            weights *= _positive(transitions.column("score"))
        elif name == "return":
            weights *= _positive(transitions.column("return"))
        elif name == "success":
            weights *= np.where(transitions.column("success"), 1, FAILURE)
        elif name == "early":
            steps = transitions.column("step")
            weights /= steps + steps.mean() / 4 + 1
        elif name == "recency":
            weights *= transitions.column("episode") + 1
        elif name == "corrections":
            weights *= _favouring(transitions.column("correction"), transitions._dataset.path)
        elif own_code.is_pinned(name):
            weights *= _users_function(transitions, name)
        else:
            weights *= _users_column(transitions, name)
    return weights


def _positive(values: np.ndarray) -> np.ndarray:
    """Positive values as they are; others shifted until the lowest is 1% of their range."""
    if values.min() > 0:
        return values
    return values - values.min() + (np.ptp(values) / 100 or 1)


def _favouring(corrections: np.ndarray, path: Path) -> np.ndarray:
    if not corrections.any():
        raise LfdError(
            f"{path}: --weigh-by corrections finds none to train on; append some, from "
            "lfd record --with or lfd collect --teacher"
        )
    return np.where(corrections, np.clip(1 / corrections.mean() - 1, *CORRECTION), 1)


def _users_function(transitions: Transitions, pinned: str) -> np.ndarray:
    name = pinned.partition("@")[0]
    weights = _checked(f"{name}'s weight", own_code.resolve(pinned)(transitions))
    if len(weights) != len(transitions):
        raise LfdError(
            f"--weigh-by {name} gave {len(weights):,} weights; give one for each of the "
            f"{len(transitions):,} samples"
        )
    return weights


def _users_column(transitions: Transitions, name: str) -> np.ndarray:
    """`FILE:COLUMN` of a table keyed by `episode`, or by `episode` and `step`."""
    file, _, column = (name, "", "weight") if Path(name).is_file() else name.rpartition(":")
    if not Path(file).is_file():
        raise LfdError(
            f"--weigh-by is {name!r}; use actions, score, return, success, early, recency, "
            "corrections, FILE.py:FUNCTION, or FILE:COLUMN of a CSV or Parquet table that exists"
        )
    table = WeightTable(Path(file), column, transitions._table.dataset.episodes["steps"].to_numpy())
    return table.weights(transitions.column("episode"), transitions.column("step"))
