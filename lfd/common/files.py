"""Atomic writes, self-checking JSON records, and the right to write into a folder."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lfd.common.errors import LfdError, reading

PARTIAL = ".partial"
LOCK = ".lfd.lock"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_version(place: object, found: int, newest: int) -> None:
    """Refuse a stored format that a later lfd wrote."""
    if found > newest:
        raise LfdError(
            f"{place}: format version {found} is newer than this lfd reads ({newest}); upgrade lfd"
        )


def write_record(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write JSON that says what it is, in which format, and what it should add up to."""
    record = {"format": f"lfd-{kind}", "format_version": version, **content}
    with atomic(path) as temporary:
        temporary.write_text(json.dumps({**record, "checksum": json_checksum(record)}, indent=1))


def read_record(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_record` wrote, refusing damage and formats newer than `version`."""
    with reading(path, f"restore it, or make the {kind} again"):
        record = json.loads(path.read_bytes())
        if record.get("format") != f"lfd-{kind}":
            raise LfdError(f"{path}: not from an lfd {kind}; check the path")
        check_version(path, record["format_version"], version)
        if record.pop("checksum") != json_checksum(record):
            raise LfdError(f"{path}: damaged or edited; restore it, or make the {kind} again")
    return record


def is_record(path: Path, kind: str) -> bool:
    """Whether lfd wrote this file as `kind`, whatever state it is in now."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"lfd-{kind}"'.encode() in file.read(100)


def _holds_files(folder: Path) -> bool:
    return any(path.name not in (LOCK, PARTIAL) for path in folder.iterdir())


@contextmanager
def claim(folder: Path, record: str, kind: str) -> Iterator[None]:
    """Be the only writer of `folder`, which must be new, empty, or a `kind` of ours.

    `record` names the file that marks a finished one. A new folder that stays empty is removed.
    """
    if folder.exists() and not folder.is_dir():
        raise LfdError(f"{folder}: is a file; choose another --out")
    is_new = not folder.exists()
    mark = folder / PARTIAL / f"lfd-{kind}"
    ours = mark.exists() or is_record(folder / record, kind)
    if not (is_new or ours) and _holds_files(folder):
        raise LfdError(f"{folder}: holds files that are not an lfd {kind}; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=2)  # a writer may be just ending
    try:
        lock.acquire()
    except Timeout:
        raise LfdError(
            f"{folder}: another lfd is writing here; wait for it, or choose another --out"
        ) from None
    try:
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        yield
    finally:
        with suppress(OSError):
            # Until the record is there, only the mark shows that what was written is ours.
            needed = _holds_files(folder) and not is_record(folder / record, kind)
            if not needed and [*mark.parent.iterdir()] == [mark]:
                remove(mark.parent)
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
