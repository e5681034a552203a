"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import gzip
import math
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError
from lfd.formats import limits

Feature = list[bytes] | np.ndarray
BYTES, FLOATS = 1, 2
"""Fields of a `tf.train.Feature`. The third holds integers."""


def records(file: Path, name: str) -> Iterator[tuple[bytes, int]]:
    """Each record, with its checksum. The file may be gzipped."""
    with file.open("rb") as plain:
        start = plain.read(12)
    is_gzipped = start.startswith(b"\x1f\x8b") and not _announces_record(start)
    with gzip.open(file) if is_gzipped else file.open("rb") as stream:
        while header := stream.read(12):
            if not _announces_record(header):
                raise LfdError(f"{name}: is no TFRecord file, or is damaged; download it again")
            limits.check_bytes(name, length := int.from_bytes(header[:8], "little"))
            content, end = stream.read(length), stream.read(4)
            if len(end) < 4:
                raise LfdError(f"{name}: ends early; download or save it again")
            yield content, int.from_bytes(end, "little")


def _announces_record(header: bytes) -> bool:
    return len(header) == 12 and struct.pack("<I", checksum(header[:8])) == header[8:]


def checksum(content: bytes) -> int:
    """TFRecord's masked CRC-32C, which neither Python nor lfd's libraries offer.

    A CRC is linear, so NumPy works on many stretches side by side, and they are joined after.
    """
    # Starting from all ones is inverting the first four bytes; zeros in front then change nothing.
    width, table = math.isqrt(len(content)) + 1, _crc_table()
    data = np.frombuffer(bytearray(-len(content) % width) + content, np.uint8)
    data[len(data) - len(content) :][:4] ^= 0xFF
    stretches = np.vstack([np.zeros((32, width), np.uint8), data.reshape(-1, width)])
    states = np.zeros(len(stretches), np.uint32)
    states[:32] = 1 << np.arange(32, dtype=np.uint32)  # shows where a stretch carries each bit
    for column in stretches.T:
        states = table[(states ^ column) & 0xFF] ^ (states >> 8)
    carried, crc = states[:32].tolist(), 0
    for state in states[32:].tolist():
        for bit in range(32):
            state ^= carried[bit] * (crc >> bit & 1)
        crc = state
    crc ^= 0xFFFFFFFF ^ (0xFFFFFFFF >> 8 * min(len(content), 4))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> np.ndarray:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(0x82F63B78)
    return table


class Example:
    """A protocol buffer of named lists. Only those that are asked for are decoded."""

    def __init__(self, content: bytes) -> None:
        self.features: dict[str, memoryview] = {}
        for _, features in _fields(memoryview(content)):
            for _, entry in _fields(features):
                pair = dict(_fields(entry))
                self.features[str(pair[1], "utf-8")] = pair.get(2, memoryview(b""))

    def __getitem__(self, key: str) -> Feature:
        kind, values = next(_fields(self.features[key]), (BYTES, memoryview(b"")))
        pieces = [bytes(piece) for _, piece in _fields(values)]
        if kind == BYTES:
            return pieces
        packed = memoryview(b"".join(pieces))
        if kind == FLOATS:
            return np.frombuffer(packed, "<f4")
        limits.check_rows(key, len(packed))
        numbers, at = [], 0
        while at < len(packed):
            number, at = _varint(packed, at)
            numbers.append(number)
        return np.array(numbers, np.uint64).view(np.int64)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 2:
            size, at = _varint(message, at)
        else:
            size = _varint(message, at)[1] - at if tag & 7 == 0 else {1: 8, 5: 4}[tag & 7]
        if at + size > len(message):
            raise ValueError("a field runs past its message")
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for place in range(10):
        number |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            return number, at + place + 1
    raise ValueError("a number is too long")
