"""Read zip and tar archives as streams, within limits."""

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from lfd.common.errors import LfdError, reading
from lfd.formats import limits
from lfd.formats.paths import is_hidden
from lfd.parallel import progress_bar

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
BLOCK = 2**20
DEEPEST = 64
ADVICE = "download or pack it again"


def archive_stem(archive: Path) -> str:
    suffix = next(suffix for suffix in SUFFIXES if archive.name.lower().endswith(suffix))
    return archive.name[: -len(suffix)]


def members(archive: Path, name: object) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    """Each plain file's path and content, in the archive's order. Links are left out."""
    allowed = limits.ARCHIVE_GRACE_BYTES + limits.ARCHIVE_RATIO * archive.stat().st_size
    allowed, total = min(allowed, limits.ARCHIVE_BYTES), 0

    def count(size: int) -> None:
        nonlocal total
        total += max(size, 4096)  # the least that a file takes on disk
        limits.check_limit(name, "its unpacked size in bytes", total, allowed)

    with reading(name, ADVICE):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():
                    count(entry.file_size)
                for entry in zipped.infolist():
                    if not (entry.is_dir() or stat.S_ISLNK(entry.external_attr >> 16)):
                        with zipped.open(entry) as file:
                            yield _inside(entry.filename, name), file
            return
        with tarfile.open(archive) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
                count(member.size)
                if member.isfile() and (content := tar.extractfile(member)):
                    yield _inside(member.name, name), content
            while rest := tar.fileobj.read(BLOCK):  # gzip checks itself only at its end
                count(len(rest))


def _inside(member: str, name: object) -> PurePosixPath:
    path = PurePosixPath(member.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(member).drive or ".." in path.parts or not path.parts:
        raise LfdError(f"{name}: its member {member[:80]!r} points outside the archive; {ADVICE}")
    if "\0" in member or len(path.parts) > DEEPEST:
        raise LfdError(f"{name}: its member {member[:80]!r} has no usable name; {ADVICE}")
    return path


def unpack(archive: Path, folder: Path) -> None:
    """Files get the archive's time, so that an interrupted import knows them again."""
    time = archive.stat().st_mtime_ns
    for path, content in progress_bar(members(archive, archive), desc="unpack", unit=" files"):
        if any(map(is_hidden, path.parts)):
            continue
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while block := read_block(content, archive, BLOCK):
                file.write(block)
        os.utime(target, ns=(time, time))
    for inner in folder.glob("**/"):
        os.utime(inner, ns=(time, time))
    # Atari-HEAD's index is published beside its archives.
    if (index := archive.with_name("meta_data.csv")).is_file() and folder.is_dir():
        shutil.copyfile(index, folder / index.name)
        os.utime(folder / index.name, ns=(time, index.stat().st_mtime_ns))


def read_block(content: IO[bytes], name: object, size: int) -> bytes:
    with reading(name, ADVICE):
        return content.read(size)
