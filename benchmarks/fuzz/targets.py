"""A small input for each parser."""

import gzip
import io
import os
import pickle
import shutil
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lfd
from lfd.common.settings import read_toml
from lfd.formats import opened
from lfd.formats.arrays import load_pickle
from lfd.formats.base import SourceOptions
from lfd.formats.columns import WeightTable
from lfd.formats.rlds import checksum
from lfd.store.writer import Job
from tests.formats import made_up
from tests.helpers import dataset, episode

Seeds = dict[Path, bytes]
"""The files to mutate, and what each holds at first."""

GAME = "breakout"
PICTURE = made_up.shade(7)[:16, :16]
TABLE = b"title\nepisode;step;action;reward;done;actor\n1;0;FIRE;0,0;no;human\n2;0;3;0;1;agent\n"
RECORDING = b'{"format_version": 1, "game": "breakout"}\n0,1,human,0\n1,3,agent,0\n1,4,human,0\n'
WEIGHTS = b"Episode;step;Weight\n0;0;0,5\n0;1;1e3\n1;0;2\n"
SETTINGS = b'# mine\nbatch-size = 8\nweigh_by = ["score"]\n[agents.bc]\nfocus = 1.5e0\n'


def put(file: Path, content: bytes) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def as_they_are(*files: Path) -> Seeds:
    return {file: file.read_bytes() for file in files}


def npy(values: object) -> bytes:
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def zipped(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def framed(record: bytes) -> bytes:
    pieces = [struct.pack("<Q", len(record)), record]
    return b"".join(piece + checksum(piece) for piece in pieces)


ARRAYS = {"acts": [1, 3], "indices": [1], "terminal": [True, False], "obs": [PICTURE] * 4}


def as_stored(file: Path, content: bytes) -> bytes:
    """Mutations go inside, where no checksum stops them."""
    if file.suffix == ".npz":  # named after the array to mutate
        members = {f"{key}.npy": npy(values) for key, values in ARRAYS.items()}
        return zipped(members | {f"{file.stem}.npy": content})
    wrappers = {".gz": gzip.compress, ".tfrecord": framed}
    return wrappers.get(file.suffix, bytes)(content)


def real_pickle(pattern: str, **lengths: int) -> bytes:
    content = load_pickle(min(Path(os.environ["LFD_TEST_DATA"]).glob(pattern)), "")
    return pickle.dumps({key: np.array(content[key])[:size] for key, size in lengths.items()}, 3)


def atari_demo(dump: Path) -> Seeds:
    lengths = {"actions": 8, "rewards": 8, "checkpoints": 1}
    return {dump / "Breakout.demo": real_pickle("atari-demo/Pong.demo", **lengths)}


def human_demo(dump: Path) -> Seeds:
    lengths = dict.fromkeys(["actions", "rewards", "terminal", "lives", "full_state"], 6)
    return {dump / "Breakout-v4.pkl": real_pickle("human-demo/Breakout*/*/*/*/*.pkl", **lengths)}


def imitation(dump: Path) -> Seeds:
    fields = {"obs": np.array([PICTURE] * 3), "acts": np.array([1, 3]), "infos": np.array([{}] * 2)}
    content = pickle.dumps([SimpleNamespace(**fields, terminal=True)], 3)
    theirs = b"imitation.data.types\nTrajectory\n"
    return {dump / "play.pkl": content.replace(b"types\nSimpleNamespace\n", theirs)}


def agc(dump: Path) -> Seeds:
    for frame in range(2):
        put(dump / f"screens/{GAME}/1/{frame}.png", made_up.png(np.zeros((210, 160), np.uint8)))
    rows = b"db traj id : 1\nframe,reward,score,terminal, action\n0,0, 0, False, 3\n1,5, 5, True, 0"
    return {dump / f"trajectories/{GAME}/1.txt": rows}


def atari_head(dump: Path) -> Seeds:
    rows = ["0,9995,50,5,1,1.5,2.5", "null,null,null,null,null,null", "0,5,9,10,3,null"]
    made_up.write_trial(dump, rows, [PICTURE] * 3)
    index = b"GameName,trial_id,load_trial,frame_averaging\nbreakout,7,6,TRUE\nbreakout,6,0,FALSE"
    return as_they_are(dump / f"{made_up.STEM}.txt") | {dump / "meta_data.csv": index}


def dqn_replay(dump: Path) -> Seeds:
    made_up.write_checkpoints(dump, [[(1, 1)] * 3, [(2, 2)] * 2], 8)
    files = [dump / f"{kind}_ckpt.0.gz" for kind in ("add_count", "$store$_terminal")]
    return {file: gzip.decompress(file.read_bytes()) for file in files}


def arrow_file(table: pa.Table, writer: Callable[..., pa.RecordBatchStreamWriter]) -> bytes:
    with writer(buffer := io.BytesIO(), table.schema) as file:
        file.write_table(table)
    return buffer.getvalue()


def hugging_face(dump: Path, suffix: str, writer: Callable[..., object]) -> Seeds:
    image = {"bytes": made_up.png(PICTURE), "path": None}
    tables = {
        "flat": pa.table({"action": [1, 3], "done": [False, True], "image": [image] * 2}),
        "nested": pa.table({"acts": [[1, 3]], "terminal": [True], "obs": [[PICTURE.tolist()] * 3]}),
    }
    return {dump / f"{name}{suffix}": arrow_file(table, writer) for name, table in tables.items()}


def minari(dump: Path) -> Seeds:
    wrappers = [("AtariPreprocessing", {"frame_skip": 2, "terminal_on_life_loss": True})]
    hdf5 = made_up.write_minari_hdf5(dump / "a", wrappers, [PICTURE] * 4, mode=4) / "data"
    steps = {"observations": [made_up.png(PICTURE)] * 2, "actions": [1, 0], "rewards": [1, 0]}
    table = pa.table(steps | {"terminations": [True, False]})
    put(dump / "b/data/metadata.json", (hdf5 / "metadata.json").read_bytes())
    arrow = {dump / "b/data/0/part-0.arrow": arrow_file(table, pa.ipc.new_file)}
    return as_they_are(hdf5 / "metadata.json", hdf5 / "main_data.hdf5") | arrow


def d3rlpy(dump: Path) -> Seeds:
    data = dataset(dump.with_name("data"), episode([1, 2], game=GAME, actors="human", mode=4))
    lfd.export(data, to="d3rlpy", out=dump / "ours.h5", lossless=True)
    early = made_up.write_d3rlpy(dump / "early.h5", [0, 4, 0, 0, 7], discrete_action=True)
    return as_they_are(dump / "ours.h5", early)


def rlds(dump: Path) -> Seeds:
    steps = {"observations": [made_up.png(PICTURE)] * 2, "actions": [1, 0], "discounts": [1.0, 0.0]}
    record = made_up.tf_example(steps | {"clipped_rewards": [1.0, 0.0], "checkpoint_idx": [300]})
    return {dump / "inside.tfrecord": record, dump / "whole.tfrecords": framed(record)}


def pictures(dump: Path) -> Seeds:
    put(dump / "play.csv", b"action,reward\n1,0\n1,0")
    suffixes = enumerate([".png", ".jpg"])
    return {dump / f"play/{n}{s}": cv2.imencode(s, PICTURE)[1].tobytes() for n, s in suffixes}


def archives(dump: Path) -> Seeds:
    members = {"a/1.csv": b"action\n1"}
    tar = made_up.write_tar(put(dump / "one.tar", b""), members, "w")
    return {tar: tar.read_bytes()[:2048], dump / "two.zip": zipped(members)}


TARGETS: dict[str, Callable[[Path], Seeds]] = {
    "text": lambda dump: {dump / "play.csv": TABLE},
    "npz": lambda dump: {dump / f"{key}.npz": npy(ARRAYS[key]) for key in ARRAYS},
    "parquet": lambda dump: hugging_face(dump, ".parquet", pq.ParquetWriter),
    "arrow": lambda dump: hugging_face(dump, ".arrow", pa.ipc.new_stream),
    "imitation": imitation,
    "pictures": pictures,
    "archives": archives,
    "agc": agc,
    "atari-head": atari_head,
    "dqn-replay": dqn_replay,
    "rlds": rlds,
    "minari": minari,
    "d3rlpy": d3rlpy,
    "recording": lambda dump: {dump / "play.lfd": RECORDING},
    "atari-demo": atari_demo,
    "human-demo": human_demo,
    "weights": lambda dump: {dump / "weights.csv": WEIGHTS},
    "settings": lambda dump: {dump / "settings.toml": SETTINGS},
}
"""Each writes what else its dump needs."""


def import_dump(dump: Path, file: Path) -> bool:
    """Read the parts that use `file`, and say whether that gave episodes and no fault."""
    episodes, skipped, folder = [], [], dump.with_name("job")
    options = SourceOptions(GAME, frame_skip=1)  # whole trajectories do not say
    with opened(dump, None, options, dump.with_name("unpacked")) as (format, parts):
        for part in [part for part in parts if file in part.files] or parts:
            shutil.rmtree(folder, ignore_errors=True)
            good, bad, _ = Job(part, GAME, format, folder).run()
            episodes, skipped = episodes + good, skipped + bad
    return bool(episodes) and not skipped


def weights(dump: Path, file: Path) -> bool:
    table = WeightTable(file, "weight", np.array([2, 1]))
    return table.weights(np.array([0, 0, 1]), np.array([0, 1, 0])).any()


READERS = {"weights": weights, "settings": lambda dump, file: read_toml(file)}
"""For the targets that are no dumps."""
