"""Fuzz each parser with atheris. Bad input may give an LfdError, and nothing else.

    pip install --target benchmarks/work/atheris atheris
    PYTHONPATH=benchmarks/work/atheris python -m benchmarks.fuzz [SECONDS [TARGET...]]

The pickles' seeds come from the recordings in LFD_TEST_DATA. An input that crashes, hangs or
takes too much memory is kept in benchmarks/work/fuzz/.
"""

import gzip
import io
import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import atheris
import cv2
import numpy as np
import pandas as pd

with atheris.instrument_imports(include=["lfd"]):
    import lfd.atari.replay
    from lfd.atari.emulator import Emulator
    from lfd.errors import LfdError
    from lfd.sources import FORMATS, human_demo, opened, source
    from lfd.sources.base import SourceOptions
    from lfd.sources.pickles import load_pickle
    from lfd.store.staging import Job

    for format in FORMATS:
        source(format)

from tests.helpers import dataset, episode
from tests.sources.made_up import STEM, png, shade, write_checkpoints, write_tar, write_trial

WORK = Path("benchmarks/work/fuzz")
TABLE = b"title\nepisode;step;action;reward;done;actor\n1;0;FIRE;0,0;no;human\n2;0;3;0;1;agent\n"
GAME = "breakout"


def put(file: Path, content: bytes) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def zipped(name: str, content: bytes) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def real_pickle(pattern: str, file: Path, **lengths: int) -> Path:
    content = load_pickle(next(Path(os.environ["LFD_TEST_DATA"]).glob(pattern)), "")
    short = {key: np.array(content[key])[:length] for key, length in lengths.items()}
    return put(file, pickle.dumps(short, 3))


def atari_demo(dump: Path) -> Path:
    lengths = {"actions": 8, "rewards": 8, "checkpoints": 1}
    return real_pickle("atari-demo/Pong.demo", dump / "Breakout.demo", **lengths)


def human(dump: Path) -> Path:
    lengths = dict.fromkeys(["actions", "rewards", "terminal", "lives", "full_state"], 6)
    return real_pickle("human-demo/Breakout*/*/*/*/*.pkl", dump / "Breakout-v4.pkl", **lengths)


def agc(dump: Path) -> Path:
    for frame in range(2):
        put(dump / f"screens/{GAME}/1/{frame}.png", png(np.zeros((210, 160), np.uint8)))
    rows = b"db traj id : 1\nframe,reward,score,terminal, action\n0,0, 0, False, 3\n1,5, 5, True, 0"
    return put(dump / f"trajectories/{GAME}/1.txt", rows)


def atari_head(dump: Path) -> Path:
    rows = ["0,5,50,5,1,1.5,2.5", "null,null,null,null,null,null", "1,0,9,0,3,null"]
    write_trial(dump, rows, [shade(1)] * 3)
    put(dump / "meta_data.csv", b"GameName,trial_id,load_trial\nbreakout,7,6\nbreakout,6,0")
    return dump / f"{STEM}.txt"


def dqn_replay(dump: Path, kind: str) -> Path:
    write_checkpoints(dump, [[(1, 1)] * 3, [(2, 2)] * 2], 8)
    put(file := dump / f"{kind}_ckpt.0.gz", gzip.decompress(file.read_bytes()))
    return file


def exported(dump: Path, to: str) -> Path:
    data = dataset(dump.with_name("data"), episode([1, 2], game=GAME, actors="human"))
    lfd.export(data, to=to, out=dump / "play.h5")
    return dump / "play.h5"


def array(dump: Path) -> Path:
    np.save(buffer := io.BytesIO(), [1, 3, 4])
    return put(dump / "play.npz", buffer.getvalue())


def picture(dump: Path, suffix: str) -> Path:
    put(dump / "play.csv", b"action,reward\n1,0")
    return put(dump / f"play/0{suffix}", cv2.imencode(suffix, shade(7)[:16, :16])[1].tobytes())


def parquet(dump: Path) -> Path:
    return put(dump / "play.parquet", pd.DataFrame({"action": [1, 3], "done": False}).to_parquet())


RECORDING = b'{"format_version": 1, "game": "breakout"}\n0,1,human,0\n1,3,agent,0\n1,4,human,0\n'
TARGETS: dict[str, Callable[[Path], Path]] = {
    "table": lambda dump: put(dump / "play.csv", TABLE),
    "npz": array,
    "parquet": parquet,
    "png": lambda dump: picture(dump, ".png"),
    "jpeg": lambda dump: picture(dump, ".jpg"),
    "zip": lambda dump: put(dump / "play.zip", zipped("a/1.csv", b"action\n1")),
    "tar": lambda dump: write_tar(put(dump / "play.tar", b""), {"a/1.csv": b"action\n1"}, "w"),
    "agc": agc,
    "atari-head": atari_head,
    "atari-head-index": lambda dump: atari_head(dump).with_name("meta_data.csv"),
    "dqn-count": lambda dump: dqn_replay(dump, "add_count"),
    "dqn-terminal": lambda dump: dqn_replay(dump, "$store$_terminal"),
    "minari": lambda dump: exported(dump, "minari") / "data/metadata.json",
    "d3rlpy": lambda dump: exported(dump, "d3rlpy"),
    "recording": lambda dump: put(dump / "play.lfd", RECORDING),
    "atari-demo": atari_demo,
    "human-demo": human,
}
"""Each writes a small dump, and gives the file to mutate."""
WRAPPERS = {".gz": gzip.compress, ".npz": lambda content: zipped("action.npy", content)}
"""Mutations go inside, where no checksum stops them."""


def fuzz(target: str, seconds: str) -> None:
    folder = WORK / target
    shutil.rmtree(folder, ignore_errors=True)
    file = TARGETS[target](dump := (folder / "dump").absolute())
    put(folder / "corpus/seed", file.read_bytes())
    logging.disable()
    warnings.showwarning = lambda message, *_: sys.exit(message)  # a second line on stderr
    loaded = cache(Emulator)

    def quick_emulator(game: str, ram_write: object = None) -> Emulator:
        emulator = loaded(game)
        emulator.ale.reset_game()
        emulator.ram_write = ram_write
        return emulator

    lfd.atari.replay.Emulator = human_demo.Emulator = quick_emulator

    def one(content: bytes) -> None:
        file.write_bytes(WRAPPERS.get(file.suffix, bytes)(content))
        try:
            with opened(dump, None, SourceOptions(GAME), folder / "unpacked") as (format, parts):
                for part in parts:
                    Job(part, GAME, format, folder / "job").run()
                    shutil.rmtree(folder / "job")
        except LfdError:
            pass

    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=2000"]
    atheris.Setup([target, f"{folder}/corpus", f"-artifact_prefix={folder}-", *limits], one)
    atheris.Fuzz()


def main(seconds: str = "15", *targets: str) -> int:
    if len(targets) == 1:
        fuzz(targets[0], seconds)
    failures = 0
    for target in targets or TARGETS:
        words = [sys.executable, "-m", "benchmarks.fuzz", seconds, target]
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
        runs = re.search(r"Done (\d+) runs", done.stderr)
        failures += not runs
        print(
            target, f"{runs[1]} inputs" if runs else (done.stdout + done.stderr)[-2500:], flush=True
        )
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
