"""Generated play and small dumps, written without lfd's readers."""

import gzip
import io
import json
import tarfile
from functools import cache

import cv2
import h5py
import numpy as np

import lfd
from lfd.atari.emulator import Emulator
from lfd.store.dataset import Dataset

STEM = "7_AB_12_Jan-01-10-00-00"


@cache
def play(steps=120):
    """Actions, rewards and RGB screens (one more) of random Breakout."""
    actions = np.repeat(np.random.default_rng(1).choice([0, 1, 3, 4], steps // 4), 4)
    emulator = Emulator("breakout")
    screens, rewards = [emulator.rgb()], []
    for action in actions.tolist():
        rewards.append(emulator.act(action))
        screens.append(emulator.rgb())
    return actions, np.array(rewards), np.array(screens)


def png(picture):
    return cv2.imencode(".png", picture[..., ::-1] if picture.ndim == 3 else picture)[1].tobytes()


def shade(value):
    return np.full((84, 84), value, np.uint8)


def shades(*values):
    return np.array([shade(value) for value in values])


def imported(dump, game="breakout", **options):
    out = dump.parent / ".data"
    lfd.preprocess(dump, out=out, game=game, workers=1, overwrite=True, **options)
    return Dataset(out)


def stored(data):
    """Each episode's shades, rewards, and whether it ended."""
    return [
        (data.screens(n)[:, 0, 0].tolist(), data.steps(n)["reward"].tolist(), ended)
        for n, ended in enumerate(data.episodes["terminated"])
    ]


def write_minari_hdf5(folder, wrappers=(), pictures=None, **kwargs):
    """One episode of Breakout, of three steps. A wrapper is a name and its arguments."""
    (folder / "data").mkdir(parents=True)
    parts = {
        "env_spec": {
            "kwargs": {"game": "breakout", "frameskip": 1} | kwargs,
            "additional_wrappers": [{"name": name, "kwargs": given} for name, given in wrappers],
        },
        "observation_space": {"type": "Box", "shape": [84, 84]},
        "action_space": {"type": "Discrete", "n": 4},
    }
    (folder / "data/metadata.json").write_text(
        json.dumps({k: json.dumps(v) for k, v in parts.items()})
    )
    with h5py.File(folder / "data/main_data.hdf5", "w") as file:
        file["episode_0/observations"] = shades(0, 9, 255, 1) if pictures is None else pictures
        file["episode_0/actions"], file["episode_0/rewards"] = [3, 2, 1], [0, 4.0, 1]
        file["episode_0/terminations"] = [False, False, True]
    return folder


def write_d3rlpy(path, rewards, **more):
    with h5py.File(path, "w") as file:
        arrays = {"observations": shades(1, 2, 3, 4, 5)[:, None], "actions": [1] * 5}
        file.update(arrays | {"rewards": rewards, "terminals": [0, 0, 1, 0, 1]} | more)
    return path


def tf_example(features):
    """A feature is a list of bytes, of floats, or of integers under 2**14."""

    def varint(number):
        return bytes([number % 128 + 128, number // 128])

    def field(number, content):
        return bytes([number * 8 + 2]) + varint(len(content)) + content

    def feature(values):
        if isinstance(values[0], bytes):
            return field(1, b"".join(field(1, value) for value in values))
        if isinstance(values[0], float):
            return field(2, field(1, np.float32(values).tobytes()))
        return field(3, field(1, b"".join(map(varint, values))))

    entries = [field(1, key.encode()) + field(2, feature(v)) for key, v in features.items()]
    return field(1, b"".join(field(1, entry) for entry in entries))


def write_tar(path, files, mode="w:gz"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_trial(folder, rows, pictures, stem=STEM):
    """An Atari-HEAD trial. A row is all that follows its frame id."""
    folder.mkdir(parents=True, exist_ok=True)
    header = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions"
    lines = [f"AB_12_{k},{row}" for k, row in enumerate(rows, 1)]
    (folder / f"{stem}.txt").write_text("\n".join([header, *lines]))
    files = {f"{stem}/AB_12_{k}.png": png(p) for k, p in enumerate(pictures, 1) if p is not None}
    write_tar(folder / f"{stem}.tar.bz2", dict(reversed(files.items())), "w:bz2")


def write_checkpoints(folder, episodes, capacity):
    """Dopamine's ring, saved before each lap ends and at the end. A step is (shade, action)."""
    folder.mkdir(parents=True)
    slots = []
    for steps in episodes:
        slots += [(0, 0, 0)] * 3 + [(*step, t == len(steps) - 1) for t, step in enumerate(steps)]
    ring, saved = np.zeros((capacity, 3), np.uint8), 0
    for count, slot in enumerate(slots, 1):
        ring[(count - 1) % capacity] = slot
        if count % capacity == capacity - 1 or count == len(slots):
            arrays = {
                "$store$_observation": np.array([shade(value) for value in ring[:, 0]]),
                "$store$_action": ring[:, 1].astype(np.int32),
                "$store$_reward": (ring[:, 0] % 2).astype(np.float32),
                "$store$_terminal": ring[:, 2],
                "add_count": np.array(count),
            }
            for kind, array in arrays.items():
                with gzip.open(folder / f"{kind}_ckpt.{saved}.gz", "wb", 1) as file:
                    np.save(file, array)
            saved += 1
