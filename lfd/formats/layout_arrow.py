"""Parquet and Arrow tables, also as Hugging Face nests them: a row is a step or an episode."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lfd.common.errors import LfdError, reading
from lfd.formats import limits
from lfd.formats.headings import FLAGS, PLAY, Headings
from lfd.formats.layouts import Reel
from lfd.formats.pictures import check_shape, decode, is_picture

Route = tuple[str, ...]
"""A column's name, then those of the fields that lead to its values."""


class Arrow:
    def __init__(self, file: Path, name: str, known: Headings) -> None:
        self.files, self.name = [file], name
        with pa.memory_map(str(file)) as content:
            is_parquet = file.suffix.lower() == ".parquet"
            schema = pq.read_schema(content) if is_parquet else _ipc(content)[0]
        routes = [route for field in schema for route in _routes(field.type, (field.name,))]
        required = [r for r in routes if known.column_of(r[-1]) == known.required]
        self.main = min(required, key=len, default=())
        # Beside `steps.action`, `steps.reward` is the reward.
        above = len(self.main[:-1])
        self.routes = {".".join(r[above * (r[:above] == self.main[:-1]) :]): r for r in routes}
        self.headings = list(self.routes)

    def _columns(self, column: str, rows: int) -> Iterator[pa.Array]:
        for file in self.files:
            yield from (batch[column] for batch in batches(file, [column], rows, self.name))

    def _cells(
        self, route: Route, nested: bool, rows: int
    ) -> Iterator[tuple[pa.Array, np.ndarray | None]]:
        """Some cells at a time and, where a row is a list of steps, how many each row has."""
        count = 0
        for cells in self._columns(route[0], 1 if nested else rows):
            lengths = None
            for field in (*route[1:], None):
                while _is_list((cells := _plain(cells)).type):
                    sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
                    if nested and lengths is None:
                        lengths = sizes
                    elif (sizes != 1).any():
                        break
                    cells = cells.flatten()
                if field is not None:
                    cells = pc.struct_field(cells, [field])
            limits.check_rows(self.name, count := count + len(cells))
            if len(cells):
                yield cells, lengths

    @cached_property
    def _lengths(self) -> np.ndarray | None:
        if not pa.types.is_nested(next(self._columns(self.main[0], 1), pa.nulls(0)).type):
            return None
        found = [sizes for _, sizes in self._cells(self.main, True, 1) if sizes is not None]
        # A list of one action in every row is a step's action all the same.
        return np.concatenate(found) if any(sizes.max() > 1 for sizes in found) else None

    def lengths(self) -> np.ndarray | None:
        return self._lengths

    def values(self, heading: str) -> np.ndarray | None:
        values, lengths = [np.array([], object)], list[int]()
        for cells, sizes in self._cells(self.routes[heading], self._lengths is not None, 1024):
            if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
                return None
            values.append(cells.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False))
            lengths += [] if sizes is None else sizes.tolist()
        if lengths and self._lengths is not None and lengths != self._lengths.tolist():
            raise LfdError(f"{self.name}: its {heading} and actions differ in length; mend them")
        return np.concatenate(values)

    def pictures(self, heading: str, stack: ExitStack) -> Reel | None:
        def some() -> Iterator[tuple[pa.Array, np.ndarray | None]]:
            return self._cells(self.routes[heading], self._lengths is not None, 64)

        first, _ = next(some(), (pa.nulls(1), None))
        if not (_is_encoded(first.type) or is_picture(_unnested(first[:1]).shape)):
            return None
        counts = [(len(cells), [] if sizes is None else sizes.tolist()) for cells, sizes in some()]
        stream: Iterator[pa.Array] = iter(())
        at = -1

        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            """Goes on from the last read where it can, since nothing here can seek."""
            nonlocal stream, at
            if not 0 <= at <= start:
                each = (cells[n : n + 1] for cells, _ in some() for n in range(len(cells)))
                stream, at = stack.enter_context(closing(each)), 0
            for row, cell in enumerate(islice(stream, start - at, stop - at), start):
                at = row + 1
                yield _picture(cell, f"{self.name} picture {row}")

        groups = tuple(size for _, sizes in counts for size in sizes)
        return Reel(sum(count for count, _ in counts), read, groups)


def later_shards(file: Path, name: str) -> list[Path]:
    """The rest of `train-00000-of-00003.parquet`, where the cuts may fall inside episodes."""
    match = re.fullmatch(r"(.*)-00000(-of-(\d{5})\.(?:parquet|arrow))", file.name)
    if not match:
        return []
    numbers = range(1, int(match[3]))
    later = [file.with_name(f"{match[1]}-{number:05d}{match[2]}") for number in numbers]
    with suppress(LfdError), reading(name):  # a damaged shard is named when it is read alone
        first, *others = (Arrow(shard, name, PLAY) for shard in (file, *later))
        has_edges = {"episode", *FLAGS} & set(map(PLAY.column_of, first.headings))
        are_alike = all(other.routes == first.routes for other in others)
        if others and has_edges and are_alike and first.lengths() is None:
            return later
    return []


def batches(file: Path, columns: list[str], rows: int, name: str) -> Iterator[pa.RecordBatch]:
    """Some columns of a Parquet file, `rows` at a time, or of an Arrow file as it was written."""
    # Mapped, so that only the pages in use are in memory.
    with pa.memory_map(str(file)) as content:
        if file.suffix.lower() == ".parquet":
            table = pq.ParquetFile(content, pre_buffer=False)
            limits.check_rows(name, table.metadata.num_rows)
            found = table.iter_batches(rows, columns=columns, use_threads=False)
        else:
            found = _ipc(content)[1]
        for batch in found:
            batch = batch.select(columns)
            batch.validate(full=True)  # Arrow trusts a file's offsets otherwise
            yield batch


def _ipc(content: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if content.read_at(6, 0) == b"ARROW1":
        file = pa.ipc.open_file(content, options=options)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(content, options=options)  # as `save_to_disk` writes
    return stream.schema, iter(stream)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_encoded(kind: pa.DataType) -> bool:
    """A file's bytes, bare or as Hugging Face's `Image` holds them."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _routes(kind: pa.DataType, route: Route) -> Iterator[Route]:
    inner = kind.value_type if _is_list(kind) else kind
    if pa.types.is_struct(inner) and not _is_encoded(inner):
        for field in inner:
            yield from _routes(field.type, (*route, field.name))
    else:
        yield route


def _plain(cells: pa.Array) -> pa.Array:
    """Without the type that Hugging Face lays over nested lists, once it has been imported."""
    is_over_lists = isinstance(cells.type, pa.ExtensionType)
    return cells.storage if is_over_lists else cells


def _unnested(cell: pa.Array) -> np.ndarray:
    """One cell of nested lists, or one tensor, as an array."""
    if isinstance(cell.type, pa.FixedShapeTensorType):
        return cell.to_numpy_ndarray()[0]
    shape = []
    while _is_list(cell.type):
        shape.append(len(inner := cell.flatten()) // max(len(cell), 1))
        cell = inner
    return cell.to_numpy(zero_copy_only=False).reshape(shape)


def _picture(cell: pa.Array, place: str) -> np.ndarray:
    if not _is_encoded(cell.type):
        check_shape(place, (picture := _unnested(cell)).shape)
        return picture
    content = cell[0].as_py()
    if not (content := content["bytes"] if isinstance(content, dict) else content):
        raise LfdError(f"{place}: is not in the table; embed it, or give a column of paths")
    return decode(content, place, alpha=True)
