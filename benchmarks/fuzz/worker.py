"""Fuzz one target in this process: FOLDER SECONDS, or FOLDER SECONDS INPUT to try that alone."""

import json
import logging
import os
import shutil
import sys
import time
import warnings
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lfd", "tomllib"]):
    import lfd.atari.replay
    from benchmarks.fuzz.__main__ import tally
    from benchmarks.fuzz.targets import READERS, TARGETS, as_stored, import_dump, put
    from lfd.atari.emulator import Emulator
    from lfd.common.errors import LfdError
    from lfd.formats import checks, demos, play_replay


def spare_what_is_no_parsing() -> None:
    """Loading ROMs, trying many readings and waiting for the disk would take all the time."""
    loaded, near = cache(Emulator), checks.ReplayCheck._alternatives

    def quick_emulator(game: str, ram_write: object = None, **switches: int | None) -> Emulator:
        emulator = loaded(game, **switches)
        emulator.ale.reset_game()
        emulator.ram_write = ram_write
        return emulator

    lfd.atari.replay.Emulator = demos.Emulator = play_replay.Emulator = quick_emulator
    checks.ReplayCheck._alternatives = lambda self: islice(near(self), 1)
    os.fsync = lambda _: None


def main(folder: Path, seconds: float, inputs: list[str]) -> None:
    shutil.rmtree(scratch := folder / "scratch", ignore_errors=True)
    seeds = TARGETS[folder.name](dump := scratch / "dump")
    files, read = list(seeds), READERS.get(folder.name, import_dump)
    logging.disable()
    warnings.showwarning = lambda message, *_: sys.exit(message)  # a second line on stderr
    spare_what_is_no_parsing()
    for number, file in enumerate(files):
        put(folder / f"corpus/seed-{number}", bytes([number]) + seeds[file])
        put(file, as_stored(file, seeds[file]))
    if not all(read(dump, file) for file in files):
        sys.exit("the seeds are refused, so nothing past that refusal would be fuzzed")
    so_far, counted = tally(folder), time.process_time()

    def one(content: bytes) -> None:
        """The first byte chooses the file that the rest replaces."""
        nonlocal counted
        file = files[int.from_bytes(content[:1]) % len(files)]
        file.write_bytes(as_stored(file, content[1:]))
        with suppress(LfdError):
            read(dump, file)
        file.write_bytes(as_stored(file, seeds[file]))
        so_far["inputs"] += 1
        if (spent := time.process_time() - counted) > 1 and not inputs:
            so_far["seconds"], counted = so_far["seconds"] + spent, counted + spent
            put(folder / "tally.new", json.dumps(so_far).encode()).replace(folder / "tally.json")
            if so_far["seconds"] >= seconds:
                os._exit(0)  # libFuzzer's own limit is on the clock, which a busy machine cheats

    (folder / "findings").mkdir(exist_ok=True)
    limits = ["-timeout=60", "-report_slow_units=60", "-rss_limit_mb=2000"]
    places = [f"-artifact_prefix={folder}/findings/", *(inputs or [f"{folder}/corpus"])]
    atheris.Setup([folder.name, *limits, *places], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
