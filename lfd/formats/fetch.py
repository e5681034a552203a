"""Download public dumps."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pooch

from lfd.atari.games import game_id
from lfd.common.errors import DISK_ERRORS, LfdError, import_extra, unknown
from lfd.common.files import PARTIAL, remove
from lfd.formats.public_dumps import DUMPS, Dump
from lfd.parallel import progress_bar

RETRIES = 2


def fetch(name: str, *, out: str | Path | None = None, mirror: str | None = None) -> dict[str, Any]:
    """Download a public dump. Files that are already there are kept.

    Args:
        name: human-demo, atari-demo[/GAME], atari-head/GAME, agc/GAME, minari/GAME,
            rlu-atari/GAME/RUN/SHARD or dqn-replay/GAME/RUN/CHECKPOINT.
        out: The folder for the files. By default it is datasets/<dump> if there is a datasets
            folder here, and else in the user's cache.
        mirror: Another address that serves the same files.
    """
    kind, _, choice = name.replace("rlu_atari", "rlu-atari").partition("/")
    if kind not in DUMPS:
        raise unknown("dump", kind, DUMPS)
    dump, choice = DUMPS[kind], choice.removeprefix("atari/" if kind == "minari" else "")
    try:
        files = dump.files(choice)
    except LfdError as error:
        raise LfdError(f"{name}: {error}; use {dump.usage}") from None
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise LfdError(f"--mirror is {mirror!r}; use an address that starts with http or https")
    home = Path("datasets") if Path("datasets").is_dir() else pooch.os_cache("lfd")
    folder = Path(out or home / kind)
    if address := mirror or dump.address:
        urls = {file: f"{address.rstrip('/')}/{quote(file)}" for file in files}
        store = pooch.Pooch(folder.absolute(), "", files, urls, retry_if_failed=RETRIES)
        pooch.get_logger().setLevel("WARNING")
        paths = [_download(store, file, dump, folder) for file in files]
    else:
        paths = _through_minari(min(files).partition("/data/")[0], folder)
    game = game_id(choice.partition("/")[0]) if choice else "all"
    return {
        "path": str(folder),
        "files": [str(path) for path in paths],
        "verified": all(files.values()),
        "credit": dump.credit,
        "next_command": shlex.join(
            ["lfd", "preprocess", str(folder), "--game", game, "--out", "DATASET"]
        ),
    }


def _download(store: pooch.Pooch, file: str, dump: Dump, folder: Path) -> Path:
    def download(url: str, target: str, _: object) -> None:
        with progress_bar(total=1, desc=Path(file).name, unit="B", unit_scale=True) as bar:
            pooch.HTTPDownloader(bar, chunk_size=2**16, timeout=60)(url, target, store)

    url = store.get_url(file)
    try:
        store.fetch(file, downloader=download)
    except OSError as error:  # which the errors of `requests` are too
        if error.filename or error.errno:
            raise
        raise LfdError(f"{url}: {_cause(error, dump)}") from None
    except ValueError:
        raise LfdError(
            f"{url}: its checksum is not the published file's; try again, or give a --mirror"
        ) from None
    return folder / file


def _cause(error: OSError, dump: Dump) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404, 410):
        return f"the host will not give it (HTTP {status}); {dump.closed or 'give a --mirror'}"
    tries = f"not downloaded in {RETRIES + 1} tries"
    if status:
        return f"{tries}, as the host failed (HTTP {status}); try later, or give a --mirror"
    advice = dump.closed or "check the connection and try again, or give a --mirror"
    return f"{tries} ({type(error).__name__}); {advice}"


def _through_minari(dataset: str, folder: Path) -> list[Path]:
    """Minari takes any folder that is there for a whole download, so it works in a hidden one."""
    if not (folder / dataset).is_dir():
        minari, work = import_extra("minari", "minari"), folder.absolute() / PARTIAL
        remove(work)
        work.mkdir(parents=True)
        try:
            with _minari_keeps_datasets_in(work), redirect_stdout(StringIO()):
                minari.download_dataset(dataset)
            (folder / dataset).parent.mkdir(parents=True, exist_ok=True)
            (work / dataset).replace(folder / dataset)
        except Exception as error:  # those of whichever client Minari's host needs
            if isinstance(error, ImportError):
                import_extra("huggingface_hub", "minari")
            if isinstance(error, MemoryError) or getattr(error, "errno", None) in DISK_ERRORS:
                raise
            raise LfdError(
                f"{dataset}: Minari did not download it ({type(error).__name__}: "
                f"{str(error)[:200]}); check it with `minari list remote`, or give a --mirror"
            ) from None
        finally:
            remove(work)
    return sorted(path for path in (folder / dataset).rglob("*") if path.is_file())


@contextmanager
def _minari_keeps_datasets_in(folder: Path) -> Iterator[None]:
    """It has no argument for that."""
    before = os.environ.get(variable := "MINARI_DATASETS_PATH")
    os.environ[variable] = str(folder)
    try:
        yield
    finally:
        del os.environ[variable]
        os.environ.update({} if before is None else {variable: before})
