"""Generated play and small dumps, written without lfd's readers."""

import gzip
import io
import tarfile
from functools import cache

import cv2
import numpy as np

from lfd.atari.emulator import Emulator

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
