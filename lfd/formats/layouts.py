"""One interface to tables in text, npz, imitation's pickles, Parquet and Arrow."""

import math
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lfd.common.errors import LfdError
from lfd.formats.arrays import NpyStream, as_array, load_pickle
from lfd.formats.base import check_limit
from lfd.formats.frames import decode, is_frame
from lfd.formats.text import TextTable

RoleOf = Callable[[str], str | None]
PICKLES = (".pkl", ".pickle")


class Frames:
    """A table's frames. `groups` counts those of each folder or trajectory, or of the file."""

    def __init__(
        self,
        groups: Sequence[int],
        items: Callable[[], Iterable[Any]],
        load: Callable[[Any], np.ndarray] = np.asarray,
    ) -> None:
        self.groups, self.count, self._items, self._load = list(groups), sum(groups), items, load
        self._stream: Iterator[Any] = iter(())
        self._next = math.inf

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Goes on from the last read where it can, since compressed files cannot seek."""
        if start < self._next:
            self._stream, self._next = iter(self._items()), 0
        position, self._next = int(self._next), math.inf  # a read that fails starts over
        yield from map(self._load, islice(self._stream, start - position, stop - position))
        self._next = stop


class Layout:
    headings: list[str]
    lengths: np.ndarray | None = None
    """The steps of each episode, where the file holds whole trajectories."""
    point_may_group = False

    def values(self, heading: str) -> np.ndarray | None:
        """One for each step or for each trajectory; None where each is itself an array."""
        raise NotImplementedError

    def frames(self, heading: str) -> Frames | None:
        return None

    def locate(self, row: int) -> str:
        return f"row {row}"


def open_layout(files: Sequence[Path], name: str, required: str, role_of: RoleOf) -> Layout:
    """A Parquet or Arrow table may have several files."""
    file, suffix = files[0], files[0].suffix.lower()
    if suffix in (".parquet", ".arrow"):
        return Arrow(files, name, lambda heading: role_of(heading) == required)
    if suffix in (".npz", *PICKLES):  # some releases of imitation name their npz `.pkl`
        is_npz = suffix == ".npz" or zipfile.is_zipfile(file)
        return Npz(file, name) if is_npz else Trajectories(file, name)
    return Text(TextTable(file, name, required, role_of), role_of)


class Text(Layout):
    def __init__(self, table: TextTable, role_of: RoleOf) -> None:
        self.table, self.headings, self.role_of = table, table.headings, role_of
        self.point_may_group = table.delimiter == ";"
        self.lines: list[int] = []

    @cached_property
    def _columns(self) -> dict[int, list[str]]:
        columns = {i: list[str]() for i, name in enumerate(self.headings) if self.role_of(name)}
        for line, cells in self.table.rows():
            self.lines.append(line)
            check_limit(self.table.name, "rows", len(self.lines))
            for index, column in columns.items():
                column.append(sys.intern(cells[index]))
        return columns

    def values(self, heading: str) -> np.ndarray:
        return np.array(self._columns[self.headings.index(heading)], object)

    def locate(self, row: int) -> str:
        return f"line {self.lines[row]}"


class Npz(Layout):
    """An array for each column. imitation's also have `indices`, where later episodes start."""

    def __init__(self, file: Path, name: str) -> None:
        self.file, self.name = file, name
        with zipfile.ZipFile(file) as archive:
            self.headings = [member.removesuffix(".npy") for member in archive.namelist()]
        if {"acts", "indices"} <= set(self.headings):
            self.headings.remove("indices")
            with self._open("indices") as starts, self._open("acts") as actions:
                self.lengths = np.diff([0, *starts.whole().astype(int), actions.shape[0]])
            if self.lengths.min() < 1:
                raise LfdError(f"{name}: its indices do not rise within its acts; save it again")

    @contextmanager
    def _open(self, heading: str) -> Iterator[NpyStream]:
        with zipfile.ZipFile(self.file) as archive, archive.open(f"{heading}.npy") as content:
            yield NpyStream(content, f"{self.name} {heading}")

    def values(self, heading: str) -> np.ndarray | None:
        with self._open(heading) as stream:
            return stream.whole().ravel() if math.prod(stream.shape[1:]) == 1 else None

    def frames(self, heading: str) -> Frames | None:
        def rows() -> Iterator[np.ndarray]:
            with self._open(heading) as stream:
                yield from stream.frames(0, stream.shape[0])

        with self._open(heading) as stream:
            return Frames(stream.shape[:1], rows) if is_frame(stream.shape[1:]) else None


class Trajectories(Layout):
    """imitation's oldest layout: a pickled list of `Trajectory`."""

    CLASSES = ("imitation.data.types.Trajectory", "imitation.data.types.TrajectoryWithRew")

    def __init__(self, file: Path, name: str) -> None:
        self.name, content = name, load_pickle(file, name, self.CLASSES)
        self.fields = [*map(vars, content if isinstance(content, list | tuple) else [content])]
        self.headings = [str(key) for key, value in self.fields[0].items() if value is not None]
        self.lengths = np.array([len(actions) for actions in self._arrays("acts")])

    def _arrays(self, heading: str) -> list[np.ndarray]:
        arrays, size = [], 0
        for trajectory in self.fields:
            arrays.append(np.atleast_1d(as_array(trajectory[heading], self.name)))
            check_limit(self.name, "bytes", size := size + arrays[-1].nbytes)  # pickles can repeat
        return arrays

    def values(self, heading: str) -> np.ndarray | None:
        arrays = self._arrays(heading)
        return np.concatenate(arrays).ravel() if math.prod(arrays[0].shape[1:]) == 1 else None

    def frames(self, heading: str) -> Frames | None:
        arrays = self._arrays(heading)
        found = Frames([*map(len, arrays)], lambda: chain(*arrays))
        return found if is_frame(arrays[0].shape[1:]) else None


class Arrow(Layout):
    """Parquet or Arrow, also as Hugging Face nests them: a row is a step or an episode."""

    def __init__(self, files: Sequence[Path], name: str, is_main: Callable[[str], bool]) -> None:
        self.files, self.name = files, name
        routes = [r for field in schema_of(files[0]) for r in _routes(field.type, (field.name,))]
        named = [r for r in routes if is_main(r[-1]) or is_main(".".join(r))]
        self.main = min(named, key=len, default=())
        # Beside `steps.action`, `steps.reward` is the reward.
        depth = len(self.main[:-1])
        self.routes = {".".join(r[depth * (r[:depth] == self.main[:-1]) :]): r for r in routes}
        self.headings = list(self.routes)

    def _cells(self, route: tuple[str, ...], nested: bool) -> Iterator[tuple[pa.Array, list[int]]]:
        """Some cells at a time and, where a row is a list of steps, how many each row has."""
        count = 0
        for batch in batches(self.files, route[:1], 1 if nested else 256, self.name):
            cells, lengths = batch[0], list[int]()
            for field in (*route[1:], None):
                # Once it is imported, Hugging Face lays its own type over nested lists.
                cells = cells.storage if isinstance(cells.type, pa.ExtensionType) else cells
                while _is_list(cells.type):
                    sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
                    if nested and not lengths:
                        lengths = sizes.tolist()
                    elif (sizes != 1).any():
                        break
                    cells = cells.flatten()
                cells = cells if field is None else pc.struct_field(cells, [field])
            check_limit(self.name, "rows", count := count + len(cells))
            if len(cells):
                yield cells, lengths

    @cached_property
    def lengths(self) -> np.ndarray | None:  # type: ignore[override]
        if not pa.types.is_nested(schema_of(self.files[0]).field(self.main[0]).type):
            return None
        found = [*self._cells(self.main, True)]
        sizes = np.array([size for _, lengths in found for size in lengths], int)
        if sizes.max(initial=0) <= 1:
            return None
        # Many short lists of one length are one-hot rows, or a vector environment's steps.
        is_binary = all(value in (0, 1) for cells, _ in found for value in cells.to_pylist())
        are_steps = len(sizes) > 2 * sizes[0] or (is_binary and 3 <= sizes[0] <= 18)
        return None if are_steps and len(sizes) > 1 and not np.ptp(sizes) else sizes

    def values(self, heading: str) -> np.ndarray | None:
        values, lengths = [np.array([], object)], list[int]()
        for cells, sizes in self._cells(self.routes[heading], self.lengths is not None):
            if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
                return None
            values.append(cells.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False))
            lengths += sizes
        if lengths and self.lengths is not None and lengths != self.lengths.tolist():
            raise LfdError(f"{self.name}: its {heading} and actions differ in length; mend them")
        return np.concatenate(values)

    def frames(self, heading: str) -> Frames | None:
        route, nested = self.routes[heading], self.lengths is not None

        def each() -> Iterator[pa.Array]:
            for cells, _ in self._cells(route, nested):
                yield from (cells[row : row + 1] for row in range(len(cells)))

        first = next(each(), pa.nulls(1))
        if not (_is_encoded(first.type) or is_frame(self._load(first).shape)):
            return None
        blocks = [(len(cells), sizes) for cells, sizes in self._cells(route, nested)]
        groups = [size for _, sizes in blocks for size in sizes] or [sum(n for n, _ in blocks)]
        return Frames(groups, each, self._load)

    def _load(self, cell: pa.Array) -> np.ndarray:
        if _is_encoded(cell.type):
            content = cell[0].as_py()
            if not (content := content["bytes"] if isinstance(content, dict) else content):
                raise LfdError(f"{self.name}: an image is not in the table; embed it")
            return decode(content, self.name)
        if isinstance(cell.type, pa.FixedShapeTensorType):
            return cell.to_numpy_ndarray()[0]
        shape = []
        while _is_list(cell.type):
            shape.append(len(inner := cell.flatten()) // max(len(cell), 1))
            cell = inner
        return cell.to_numpy(zero_copy_only=False).reshape(shape)


def schema_of(file: Path) -> pa.Schema:
    with pa.memory_map(str(file)) as content:
        return pq.read_schema(content) if file.suffix.lower() == ".parquet" else _ipc(content)[0]


def batches(
    files: Sequence[Path], columns: Sequence[str], rows: int, name: str
) -> Iterator[pa.RecordBatch]:
    """Some columns of Parquet files, `rows` at a time, or of Arrow files as they were written."""
    for file in files:
        with pa.memory_map(str(file)) as content:  # only the pages in use are in memory
            if file.suffix.lower() == ".parquet":
                table = pq.ParquetFile(content, pre_buffer=False)
                check_limit(name, "rows", table.metadata.num_rows)
                found = table.iter_batches(rows, columns=list(columns), use_threads=False)
            else:
                found = _ipc(content)[1]
            for batch in found:
                batch = batch.select(columns)
                batch.validate(full=True)  # Arrow trusts a file's offsets otherwise
                yield batch


def _ipc(content: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if content.read_at(6, 0) == b"ARROW1":
        file = pa.ipc.open_file(content)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(content)  # as `save_to_disk` writes
    return stream.schema, iter(stream)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_encoded(kind: pa.DataType) -> bool:
    """An image file's bytes, bare or as Hugging Face's `Image` holds them."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _routes(kind: pa.DataType, route: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """A column's name, then those of the struct fields that lead to its values."""
    inner = kind.value_type if _is_list(kind) else kind
    if pa.types.is_struct(inner) and not _is_encoded(inner):
        for field in inner:
            yield from _routes(field.type, (*route, field.name))
    else:
        yield route
