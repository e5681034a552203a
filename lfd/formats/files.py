"""Find a dump's files in folders and archives."""

import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from lfd.atari.games import find_game
from lfd.common.errors import LfdError, reading
from lfd.common.files import is_record
from lfd.formats.base import check_limit
from lfd.parallel import progress_bar

IMAGES = (".png", ".jpg", ".jpeg")
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
HIDDEN = (".", "__MACOSX", "~$")  # the last is Excel's lock file
ADVICE = "download or pack it again"


def natural(path: object) -> list[str | int]:
    """A sort key that puts 9 before 10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split("([0-9]+)", str(path)))]


@lru_cache(maxsize=1)  # every format asks, and a dump can hold millions of images
def listing(path: Path) -> list[Path]:
    """The files at or below `path`, except images, hidden files and lfd's own datasets."""
    files, seen = [path] if path.is_file() else [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or is_record(real / "manifest.json", "dataset"):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith(HIDDEN))
        kept = (n for n in names if not n.startswith(HIDDEN) and not n.lower().endswith(IMAGES))
        files += [file for name in kept if (file := Path(folder, name)).is_file()]
    return sorted(files, key=natural)


def below(path: Path, *patterns: str) -> list[Path]:
    """The files at or below `path` whose names, in lower case, match a pattern."""
    return [f for f in listing(path) if any(fnmatchcase(f.name.lower(), p) for p in patterns)]


def name_in(dump: Path, path: Path) -> str:
    """A name for `path` that stays the same wherever the dump is moved."""
    name = path.relative_to(dump).as_posix() if dump in path.parents else path.resolve().name
    return name.encode(errors="replace").decode()


def first_game(names: Iterable[str]) -> str | None:
    return next(filter(None, map(find_game, names)), None)


def game_by_name(dump: Path, file: Path, chosen: str | None) -> str | None:
    """The game that a path inside the dump names; else `--game`; else the dump's own name."""
    inside = Path(name_in(dump, file)).with_suffix("").parts if dump.is_dir() else ()
    return first_game(reversed(inside)) or chosen or first_game([file.stem, file.parent.name])


def archive_stem(archive: Path) -> str:
    return archive.name[: -len(next(s for s in ARCHIVES if archive.name.lower().endswith(s)))]


def members(archive: Path, name: object) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    """Each plain file's path and content, in the archive's order. Links are left out."""
    allowed, total = 10**9 + 300 * archive.stat().st_size, 0

    def count(size: int) -> None:
        nonlocal total
        total += max(size, 4096)  # the least that a file takes on disk
        check_limit(name, "unpacked bytes", total, allowed)

    with reading(name, ADVICE):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():
                    count(entry.file_size)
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
            while rest := tar.fileobj.read(2**20):  # gzip checks itself only at its end
                count(len(rest))


def _inside(member: str, name: object) -> PurePosixPath:
    path = PurePosixPath(member.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(member).drive or ".." in path.parts or not path.parts:
        raise LfdError(f"{name}: its member {member[:80]!r} points outside the archive; {ADVICE}")
    if "\0" in member or len(path.parts) > 64:
        raise LfdError(f"{name}: its member {member[:80]!r} has no usable name; {ADVICE}")
    return path


def unpack(archive: Path, folder: Path) -> None:
    for path, content in progress_bar(members(archive, archive), desc="unpack", unit=" files"):
        if not any(part.startswith(HIDDEN) for part in path.parts):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with reading(archive, ADVICE), (folder / path).open("wb") as file:
                shutil.copyfileobj(content, file)
    time = archive.stat().st_mtime_ns  # so that an interrupted import knows the files again
    for inner in folder.rglob("*"):
        os.utime(inner, ns=(time, time))
    # Atari-HEAD's index is published beside its archives.
    if (index := archive.with_name("meta_data.csv")).is_file() and folder.is_dir():
        shutil.copy2(index, folder / index.name)
