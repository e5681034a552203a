"""Tables that are not text: what each kind of file offers, and npz files and pickles."""

import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lfd.common.errors import LfdError
from lfd.formats import limits
from lfd.formats.arrays import NpyStream
from lfd.formats.headings import Headings
from lfd.formats.pickles import as_array, load_pickle
from lfd.formats.pictures import check_shape, is_picture


@dataclass(frozen=True)
class Reel:
    """All of a table's pictures, in order."""

    count: int
    read: Callable[[int, int], Iterable[np.ndarray]]
    """From a start to a stop."""
    groups: tuple[int, ...] = ()
    """How many lie in each folder, or belong to each trajectory."""


class Layout(Protocol):
    @property
    def headings(self) -> list[str]: ...

    def lengths(self) -> np.ndarray | None:
        """The steps of each episode, where the file holds whole trajectories."""

    def values(self, heading: str) -> np.ndarray | None:
        """One for each step or for each trajectory; None where each is itself an array."""

    def pictures(self, heading: str, stack: ExitStack) -> Reel | None:
        """None if it holds none."""


def _flat(values: np.ndarray) -> np.ndarray | None:
    return values.ravel() if math.prod(values.shape[1:]) == 1 else None


class Npz:
    """An array for each column. imitation's also have `indices`, where later episodes start."""

    def __init__(self, file: Path, name: str, known: Headings) -> None:
        self.file, self.name = file, name
        with zipfile.ZipFile(file) as archive:
            self.members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        self.is_ragged = {"acts", "indices"} <= self.members.keys()
        self.headings = [h for h in self.members if not (self.is_ragged and h == "indices")]

    @staticmethod
    def is_imitations(file: Path) -> bool:
        """Some of its releases name their npz `.pkl`."""
        with file.open("rb") as content:
            start = content.read(100)
        return start.startswith(b"PK") and any(name in start for name in (b"obs.npy", b"acts.npy"))

    def _open(self, heading: str, stack: ExitStack) -> NpyStream:
        archive = stack.enter_context(zipfile.ZipFile(self.file))
        content = stack.enter_context(archive.open(self.members[heading]))
        return NpyStream(content, f"{self.name} {heading}")

    def lengths(self) -> np.ndarray | None:
        if not self.is_ragged:
            return None
        starts, actions = self.values("indices"), self.values("acts")
        if starts is None or actions is None:
            return None
        lengths = np.diff([0, *starts.astype(int), len(actions)])
        if lengths.min() < 1:
            raise LfdError(f"{self.name}: its indices do not rise within its acts; save it again")
        return lengths

    def values(self, heading: str) -> np.ndarray | None:
        with ExitStack() as stack:
            stream = self._open(heading, stack)
            if math.prod(stream.shape[1:]) != 1:
                return None
            limits.check_rows(self.name, math.prod(stream.shape))
            return stream.whole().ravel()

    def pictures(self, heading: str, stack: ExitStack) -> Reel | None:
        stream = self._open(heading, stack)
        return Reel(stream.shape[0], stream.pictures) if is_picture(stream.shape[1:]) else None


class Trajectories:
    """imitation's oldest layout: a pickled list of `Trajectory`."""

    CLASSES = ("imitation.data.types.Trajectory", "imitation.data.types.TrajectoryWithRew")

    def __init__(self, file: Path, name: str, known: Headings) -> None:
        self.file, self.name = file, name

    @staticmethod
    def is_one(file: Path) -> bool:
        with file.open("rb") as content:
            return b"imitation.data.types" in content.read(100)

    @cached_property
    def fields(self) -> list[Mapping[str, Any]]:
        content = load_pickle(self.file, self.name, self.CLASSES)
        return [vars(one) for one in (content if isinstance(content, list | tuple) else [content])]

    @property
    def headings(self) -> list[str]:
        return [str(field) for field, value in self.fields[0].items() if value is not None]

    def _arrays(self, heading: str) -> Iterator[np.ndarray]:
        size = 0
        for trajectory in self.fields:  # a pickle can repeat one at no cost
            array = np.atleast_1d(as_array(trajectory[heading], self.name))
            limits.check_bytes(self.name, size := size + array.nbytes)
            yield array

    def lengths(self) -> np.ndarray:
        return np.array([len(actions) for actions in self._arrays("acts")])

    def values(self, heading: str) -> np.ndarray | None:
        if _flat(next(self._arrays(heading))) is None:
            return None
        return _flat(np.concatenate([*self._arrays(heading)]))

    def pictures(self, heading: str, stack: ExitStack) -> Reel | None:
        arrays = [*self._arrays(heading)]
        if not is_picture(arrays[0].shape[1:]):
            return None
        for array in arrays:
            check_shape(self.name, array.shape[1:])
        groups = tuple(map(len, arrays))
        return Reel(sum(groups), lambda start, stop: islice(chain(*arrays), start, stop), groups)
