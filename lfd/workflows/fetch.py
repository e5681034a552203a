"""Download public dumps."""

import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pooch

from lfd.atari.games import game_id
from lfd.errors import LfdError, unknown
from lfd.parallel import progress_bar
from lfd.sources import source
from lfd.workflows.public_dumps import DUMPS

RETRIES = 2


def fetch(name: str, *, out: str | Path | None = None, mirror: str | None = None) -> dict[str, Any]:
    """Download a public dump. Files that are already there are kept.

    Args:
        name: human-demo, atari-demo[/GAME], atari-head/GAME, agc/GAME or
            dqn-replay/GAME/RUN/CHECKPOINT.
        out: The folder for the files. By default it is datasets/<dump> if there is a datasets
            folder here, and else in the user's cache.
        mirror: Another address that serves the same files.
    """
    kind, _, choice = name.partition("/")
    if kind not in DUMPS:
        raise unknown("dump", kind, DUMPS)
    try:
        files = DUMPS[kind].files(choice)
    except LfdError as error:
        raise LfdError(f"{name}: {error}; use {DUMPS[kind].usage}") from None
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise LfdError(f"--mirror is {mirror!r}; use an address that starts with http or https")
    home = Path("datasets") if Path("datasets").is_dir() else pooch.os_cache("lfd")
    folder, address = Path(out or home / kind), (mirror or DUMPS[kind].address).rstrip("/")
    urls = {file: f"{address}/{quote(file)}" for file in files}
    store = pooch.Pooch(folder.absolute(), "", files, urls, retry_if_failed=RETRIES)
    pooch.get_logger().setLevel("WARNING")
    for file in files:
        _download(store, file)
    game = game_id(choice.partition("/")[0]) if choice else "all"
    return {
        "path": str(folder),
        "files": [str(folder / file) for file in files],
        "verified": all(files.values()),
        "credit": source(kind).CREDIT,
        "next_command": shlex.join(
            ["lfd", "preprocess", str(folder), "--game", game, "--out", "DATASET"]
        ),
    }


def _download(store: pooch.Pooch, file: str) -> None:
    def download(url: str, target: str, _: object) -> None:
        with progress_bar(total=1, desc=Path(file).name, unit="B", unit_scale=True) as bar:
            pooch.HTTPDownloader(bar, chunk_size=2**16, timeout=60)(url, target, store)

    try:
        store.fetch(file, downloader=download)
    except OSError as error:  # which the errors of `requests` are too
        if error.filename or error.errno:
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise LfdError(
            f"{store.get_url(file)}: not downloaded in {RETRIES + 1} tries ({cause}); "
            "check the connection and try again, or give a --mirror"
        ) from None
    except ValueError:
        raise LfdError(
            f"{store.get_url(file)}: its checksum is not the published file's; "
            "try again, or give a --mirror"
        ) from None
