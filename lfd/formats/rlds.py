"""RLDS episodes in TFRecords: as TFDS stores them, and as RL Unplugged's own bucket does."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError, log, reading
from lfd.episode import Episode
from lfd.formats.base import Part, Pending, SourceOptions, attempt, damaged, full_actions
from lfd.formats.facts import completed, name_unused, with_switches
from lfd.formats.limits import check_steps
from lfd.formats.paths import below, first_game, game_by_name, name_in
from lfd.formats.pictures import decode, pack
from lfd.formats.tfrecords import Example, checksum, records
from lfd.formats.witness import Reading

CREDIT = None
UNPLUGGED = (
    "RL Unplugged, Gulcehre et al. (arXiv:2006.13888), from the DQN Replay of Agarwal, Schuurmans "
    "and Norouzi (arXiv:1907.04543); a DQN agent's play"
)
KEYS = {
    "pictures": ("steps/observation", "steps/observation/image", "observations"),
    "actions": ("steps/action", "actions"),
    "rewards": ("steps/reward", "unclipped_rewards", "clipped_rewards", "steps/clipped_reward"),
    "terminal": ("steps/is_terminal",),
    "discounts": ("steps/discount", "discounts"),
    "return": ("episode_return", "clipped_episode_return"),
    "checkpoint": ("checkpoint_id", "checkpoint_idx"),
}
"""Where each thing may lie, best first."""
KNOWN = {"steps/is_first", "steps/is_last", "episode_id", "episode_idx"}.union(*KEYS.values())


def find(path: Path, options: SourceOptions) -> Iterator[Part]:
    for file in below(path, "*.tfrecord*", "run_[0-9]*-[0-9]*-of-*[0-9]"):
        name = name_in(path, file)
        try:
            with reading(name):
                first = next(records(file, name), None)
                if first is None:
                    continue  # TFDS leaves a shard empty if it has too few episodes
                keys = _keys(Example(first[0]), name)
        except LfdError as error:
            yield damaged(name, error)
            continue
        folders = [re.sub(r"_run_\d+$", "", folder.name) for folder in file.parents[:2]]
        game = first_game(folders) if "checkpoint" in keys else None
        yield Part(
            name,
            game or game_by_name(path, file, options.game),
            (file,),
            partial(read, file, name, options),
            UNPLUGGED if "checkpoint" in keys else None,
            tuple(options.given()),
        )


def _keys(example: Example, name: str) -> dict[str, str]:
    there = example.features
    keys = {thing: key for thing, keys in KEYS.items() for key in keys[::-1] if key in there}
    if missing := [thing for thing in ("pictures", "actions", "rewards") if thing not in keys]:
        raise LfdError(
            f"{name}: has no {KEYS[missing[0]][0]}, only {sorted(there)[:9]}; "
            "give whole RLDS episodes, such as rlu_atari's"
        )
    return keys


def read(file: Path, name: str, given: SourceOptions, game: str) -> Iterator[Pending]:
    given = with_switches(name, game, given)

    def episode(place: str, content: bytes, expected: int) -> Episode:
        if checksum(content) != expected:
            raise LfdError(f"{place}: damaged (its checksum differs); download it again")
        example = Example(content)
        name_unused(name, sorted(example.features.keys() - KNOWN))
        found = {thing: example[key] for thing, key in _keys(example, place).items()}
        pictures = found.pop("pictures")
        if not isinstance(pictures, list):
            raise LfdError(f"{place}: its observations are not PNG or JPEG; save them as images")
        values = {thing: np.asarray(numbers, float) for thing, numbers in found.items()}
        return _episode(place, game, pictures, values, _options(name, given, values))

    for number, record in enumerate(records(file, name)):
        yield attempt(place := f"{name}#{number}", episode, place, *record)


def _options(name: str, given: SourceOptions, values: dict[str, np.ndarray]) -> SourceOptions:
    """RL Unplugged's episodes are Dopamine's, with clipped rewards whatever they are called."""
    is_unplugged = "checkpoint" in values
    is_clipped = is_unplugged and bool((np.abs(values["rewards"]) <= 1).all())
    options = replace(
        given.or_else("minimal", 4, "max-raw" if is_unplugged else "none"),
        clipped_rewards=given.clipped_rewards or is_clipped,
    )
    if not (is_unplugged or (given.action_set and given.frame_skip)):
        log.warning(
            "%s: does not say how it was played; read as --action-set %s --frame-skip %d "
            "--pooling %s",
            *(name, options.action_set, options.frame_skip, options.pooling),
        )
    return options


def _episode(
    name: str,
    game: str,
    pictures: list[bytes],
    values: dict[str, np.ndarray],
    options: SourceOptions,
) -> Episode:
    actions, rewards, stated = values["actions"], values["rewards"], Reading.of(options)
    check_steps(name, len(actions))
    if not len(pictures) == len(actions) == len(rewards) > 0:
        raise LfdError(
            f"{name}: has {len(pictures)} observations, {len(actions)} actions and "
            f"{len(rewards)} rewards; remove it"
        )
    # RLDS's last step is only a picture. It is a true step if the return counts its reward.
    counted = np.isclose(values.get("return", np.nan), rewards.sum()).any()
    final = not (rewards[-1] and counted)
    if final and rewards[-1]:
        log.warning("%s: the reward of its last step is not used, as RLDS says", name)
    steps = slice(len(actions) - final)
    ends = values["terminal"] if "terminal" in values else values.get("discounts", np.ones(1)) == 0
    plain = Episode(
        name,
        game,
        pack((decode(picture, name, alpha=True) for picture in pictures), name, final=final),
        full_actions(name, game, actions[steps], stated.action_set),
        rewards[steps],
        terminated=bool(ends[-1]),
        actors="agent" if "checkpoint" in values else None,
        frame_skip=stated.frame_skip,
        pooling=stated.pooling,
        final_screen=final,
    )
    return completed(plain, options)
