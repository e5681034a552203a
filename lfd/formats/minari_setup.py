"""What a Minari dataset's metadata says of its environment. It is read as data, and never run."""

import json
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError, reading
from lfd.formats.base import SourceOptions
from lfd.formats.extras import read_stamp
from lfd.formats.limits import check_bytes
from lfd.formats.paths import first_game
from lfd.formats.pictures import check_shape

SKIPPERS = {"AtariPreprocessing": "frame_skip", "MaxAndSkipObservation": "skip"}
"""Gymnasium's wrappers that skip and pool frames, and the argument that says how many."""
UNDERSTOOD = re.compile(
    "^(?!.*(Skip|Repeat|Max|Pool)).*("
    "ClipReward|EpisodicLife|Gr[ae]y[sS]cale|Resize|WarpFrame|FrameStack|Record|Monitor|TimeLimit|"
    "OrderEnforcing|PassiveEnvChecker|DataCollector|NoopReset|FireReset|StickyAction|Render)"
)


@dataclass(frozen=True)
class Setup:
    name: str
    game: str | None
    credit: str | None
    shape: tuple[int, ...]
    choices: int
    options: SourceOptions
    """The dataset's own facts, and the user's where it has none."""
    doubts: tuple[str, ...]
    is_ours: bool


def read_setup(file: Path, name: str, given: SourceOptions) -> Setup:
    with reading(f"{name}/data/{file.name}"):
        check_bytes(name, file.stat().st_size)
        metadata = json.loads(file.read_bytes())
        spec = json.loads(metadata.get("env_spec") or "{}")
        observations, actions = (
            json.loads(metadata[f"{k}_space"]) for k in ("observation", "action")
        )
    if (observations["type"], actions["type"]) != ("Box", "Discrete"):
        raise LfdError(f"{name}: is not screens and joystick actions; give an Atari dataset")
    check_shape(name, shape := tuple(map(int, observations["shape"])))
    settings, authors = spec.get("kwargs") or {}, metadata.get("author") or []
    names = [settings.get("game"), spec.get("id"), *re.split("/", metadata.get("dataset_id", ""))]
    credit = (authors if isinstance(authors, str) else ", ".join(sorted(authors))) or None
    if "lfd" in metadata:
        names[0], credit = read_stamp(metadata["lfd"], name)
    choices = int(actions["n"])
    options, doubts = _options(settings, spec.get("additional_wrappers") or [], given)
    options = replace(options, action_set="full" if choices == 18 else "minimal")
    game = first_game(map(str, filter(None, names)))
    return Setup(name, game, credit, shape, choices, options, doubts, "lfd" in metadata)


def _options(
    settings: dict[str, Any], wrappers: list[dict[str, Any]], given: SourceOptions
) -> tuple[SourceOptions, tuple[str, ...]]:
    named = [(str(wrapper["name"]), wrapper.get("kwargs") or {}) for wrapper in wrappers]
    skips = [kwargs.get(SKIPPERS[name], 4) for name, kwargs in named if name in SKIPPERS]
    unknown = [name for name, _ in named if name not in SKIPPERS and not UNDERSTOOD.search(name)]
    own_skip = settings.get("frameskip")  # a range where it was random
    skip = own_skip * math.prod(skips) if isinstance(own_skip, int) else None
    options = replace(
        given,
        frame_skip=skip or given.frame_skip,
        pooling="max-raw" if max(skips, default=1) > 1 else "none",
        mode=given.mode if settings.get("mode") is None else int(settings["mode"]),
        difficulty=(
            given.difficulty if settings.get("difficulty") is None else int(settings["difficulty"])
        ),
        clipped_rewards=given.clipped_rewards or any("ClipReward" in name for name, _ in named),
        episodic_life=given.episodic_life
        or any("EpisodicLife" in n or kwargs.get("terminal_on_life_loss") for n, kwargs in named),
    )
    if unknown or skip is None:  # then the user may know better
        options = replace(
            options, frame_skip=given.frame_skip or skip, pooling=given.pooling or options.pooling
        )
    if unknown and not (given.frame_skip and given.pooling):
        return options, (
            f"lfd does not know the wrapper {', '.join(unknown)[:200]}; read as --frame-skip "
            f"{options.frame_skip} --pooling {options.pooling}. Give those, --clipped-rewards or "
            "--episodic-life if it changed them",
        )
    return options, ()
