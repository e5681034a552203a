"""RLDS episodes in TFRecords: as TFDS stores them, and as RL Unplugged's own bucket does."""

import gzip
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format

from lfd.common.errors import LfdError, log
from lfd.episode import Episode
from lfd.formats.base import (
    Part,
    Pending,
    SourceOptions,
    check_limit,
    full_actions,
    probed,
    warn_unused,
)
from lfd.formats.checks import ReplayCheck, completed, stated_or_usual
from lfd.formats.files import below, first_game, game_by_name, name_in
from lfd.formats.frames import decode, pack

CREDIT = (
    "RL Unplugged, Gulcehre et al. (arXiv:2006.13888), from the DQN Replay of Agarwal, Schuurmans "
    "and Norouzi (arXiv:1907.04543); a DQN agent's play"
)
KEYS = {
    "frames": ("steps/observation", "steps/observation/image", "observations"),
    "actions": ("steps/action", "actions"),
    "rewards": ("steps/reward", "unclipped_rewards", "clipped_rewards", "steps/clipped_reward"),
    "terminal": ("steps/is_terminal",),
    "discounts": ("steps/discount", "discounts"),
    "return": ("episode_return", "clipped_episode_return"),
    "checkpoint": ("checkpoint_id", "checkpoint_idx"),  # only in RL Unplugged
}
KNOWN = {"steps/is_first", "steps/is_last", "episode_id", "episode_idx"}.union(*KEYS.values())
EXAMPLE = {
    "Example": ["features Features"],
    "Features": ["feature Entry"],
    "Entry": ["key TYPE_BYTES", "value Feature"],
    "Feature": ["bytes Bytes", "floats Floats", "integers Integers"],
    "Bytes": ["value TYPE_BYTES"],
    "Floats": ["value TYPE_FLOAT"],
    "Integers": ["value TYPE_INT64"],
}
"""`tf.train.Example` on the wire: each message's fields from number 1, all read as repeated."""


@cache
def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="lfd")
    for name, fields in EXAMPLE.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(map(str.split, fields), 1):
            typed = f"type: {kind}" if kind.isupper() else f"type_name: '.lfd.{kind}'"
            text_format.Parse(typed, message.field.add(name=field, number=number, label=3))
    return message_factory.GetMessages([file])["lfd.Example"]


def _features(content: bytes, name: str) -> tuple[dict[str, Any], list[str]]:
    """An example's lists by their meaning, and the keys that have none."""
    found = {}
    for entry in _example_class().FromString(content).features[0].feature:
        kinds = [some for feature in entry.value for _, some in feature.ListFields()]
        found[entry.key[0].decode()] = list(kinds[0][0].value) if kinds else []
    lists = {role: found[key] for role, keys in KEYS.items() for key in keys[::-1] if key in found}
    for role in ("frames", "actions", "rewards"):
        if role not in lists:
            raise LfdError(f"{name}: has no {KEYS[role][0]}, only {sorted(found)[:9]}; give RLDS")
    return lists, sorted(found.keys() - KNOWN)


def checksum(content: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def records(file: Path, name: str) -> Iterator[tuple[bytes, bytes]]:
    """Each record, with its checksum. The file may be gzipped."""
    with file.open("rb") as plain:
        start = plain.read(12)
    is_gzipped = start.startswith(b"\x1f\x8b") and checksum(start[:8]) != start[8:]
    with gzip.open(file) if is_gzipped else file.open("rb") as stream:
        while header := stream.read(12):
            if checksum(header[:8]) != header[8:]:
                raise LfdError(f"{name}: is no TFRecord file, or is damaged; download it again")
            check_limit(name, "bytes", length := int.from_bytes(header[:8], "little"))
            content, end = stream.read(length), stream.read(4)
            if len(end) < 4:
                raise LfdError(f"{name}: ends early; download or save it again")
            yield content, end


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    def parts(file: Path, name: str) -> Iterator[Part]:
        if first := next(records(file, name), None):  # TFDS leaves some shards empty
            credit = CREDIT if "checkpoint" in _features(first[0], name)[0] else None
            folders = [re.sub(r"_run_\d+$", "", folder.name) for folder in file.parents[:2]]
            game = (credit and first_game(folders)) or game_by_name(path, file, options.game)
            used = tuple({*options.given()} - {"column"})
            yield Part(name, game, (file,), partial(read, file, name, options), credit, used)

    for file in below(path, "*.tfrecord*", "run_[0-9]*-[0-9]*-of-*[0-9]"):
        yield from probed(name := name_in(path, file), parts(file, name))


def read(file: Path, source: str, given: SourceOptions, game: str) -> Iterator[Pending]:
    def episode(name: str, content: bytes, expected: bytes) -> Episode:
        if checksum(content) != expected:
            raise LfdError(f"{name}: damaged (its checksum differs); download it again")
        lists, unused = _features(content, name)
        warn_unused(source, unused)
        images = lists["frames"]
        actions, rewards = (np.array(lists[key], float) for key in ("actions", "rewards"))
        check_limit(name, "steps", len(actions))
        if not len(images) == len(actions) == len(rewards) > 0 or not isinstance(images[0], bytes):
            raise LfdError(f"{name}: lacks a PNG or JPEG, an action and a reward a step; remove it")
        options = given
        if is_unplugged := "checkpoint" in lists:  # Dopamine's play, clipped whatever its keys say
            usual = {"action_set": "minimal", "frame_skip": 4, "pooling": "max-raw"}
            options = given.or_else(**usual, clipped_rewards=bool((np.abs(rewards) <= 1).all()))
        options = stated_or_usual(source, game, options)
        # RLDS's last step is only a frame. It is a true step if the return counts its reward.
        final = not (rewards[-1] and np.isclose(lists.get("return", np.nan), rewards.sum()).any())
        if final and rewards[-1]:
            log.warning("%s: the reward of its last step is not used, as RLDS says", name)
        steps = slice(len(actions) - final)
        ended = (
            lists["terminal"][-1] if "terminal" in lists else lists.get("discounts", [1])[-1] == 0
        )
        plain = Episode(
            name,
            game,
            pack((decode(image, name) for image in images), name, final=final),
            full_actions(name, game, actions[steps], options.action_set),
            rewards[steps],
            bool(ended),
            actors="agent" if is_unplugged else None,
            final_screen=final,
        )
        if not is_unplugged:
            check = ReplayCheck(
                game, options, actions[steps].astype(int), plain.rewards, plain.screens
            )
            check.refuse_misreading(name, given)
        return completed(plain, options)

    return ((f"{source}#{n}", episode, *record) for n, record in enumerate(records(file, source)))
