"""Record, train and score in about two minutes, with no download."""

import shlex
import sys
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import lfd
from lfd.atari.actions import ACTION_NAMES, FIRE
from lfd.atari.emulator import minimal_actions
from lfd.atari.emulator_pool import borrowed
from lfd.commands.flags import parse
from lfd.commands.scores import show_evaluate
from lfd.common.errors import LfdError
from lfd.common.files import claim, remove, write_record
from lfd.common.settings import as_flags
from lfd.formats.recording import RecordingWriter
from lfd.training.train import train

GAME = "breakout"
RECORDED_FRAMES = 60_000
RULES: dict[str, Any] = {"episodes": 30, "max_frames": 4000}
RIGHT, LEFT = ACTION_NAMES.index("RIGHT"), ACTION_NAMES.index("LEFT")
PADDLE_X, BALL_X, BALL_Y = 72, 99, 101  # Breakout's RAM addresses
MIDDLE_X, NOISE = 125, 0.1
DECISION_FRAMES, SPELL_DECISIONS = 4, 8


def demo(*, out: str | Path = "lfd-demo", overwrite: bool = False) -> dict[str, Any]:
    """Record a bad scripted Breakout player, and show values beating its clone. No download.

    Args:
        out: The folder for the recordings, the dataset and the run.
        overwrite: Replace an earlier demo in OUT.
    """
    out = Path(out)
    dump, dataset, run = out / "scripted", out / "dataset", out / "run"
    commands: list[str] = []

    def announce(*words: object, **options: object) -> None:
        commands.append(shlex.join(["lfd", *map(str, words), *as_flags(options)]))
        if sys.stderr.isatty():
            print(commands[-1], file=sys.stderr)

    with claim(out, "demo.json", "demo"):
        if (out / "demo.json").exists() and not overwrite:
            raise LfdError(f"{out}: holds a demo; add --overwrite to replace it")
        for folder in (out / "demo.json", dump, dataset, run):
            remove(folder)
        record_mixed_play(dump, RECORDED_FRAMES)
        announce("preprocess", dump, out=dataset)
        scripted = fmean(lfd.preprocess(dump, out=dataset)["scores"])
        announce("train", "auto", dataset, out=run)
        try:
            train("auto", dataset, out=run)
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # drop the advice to --resume, which demo lacks
        announce("evaluate", run, **RULES)
        evaluation = lfd.evaluate(run, **RULES)
        announce("evaluate", run, **RULES, player="beta")
        players = {"steered": evaluation, "beta": lfd.evaluate(run, **RULES, player="beta")}
        write_record(out / "demo.json", "demo", 1, {"commands": commands})
    scores = {"evaluation": evaluation | {"players": players}, "scripted_score": scripted}
    return {"path": str(out), "commands": commands, **scores}


def record_mixed_play(folder: Path, frames: int, seed: int = 0) -> None:
    """Record whole games that alternate at random between chasing the ball and fleeing it.

    Every game mixes both, so filtering games cannot help: an agent must rate single actions.
    """
    random, games = np.random.default_rng(seed), count()
    with borrowed(GAME) as emulator:
        while frames > 0:
            emulator.restart()
            writer, chasing = RecordingWriter(folder / f"{next(games):03d}.lfd", GAME), True
            while not emulator.game_over:
                if emulator.frame % DECISION_FRAMES == 0:
                    chasing ^= random.random() < 1 / SPELL_DECISIONS
                    action = _scripted_action(emulator.ram(), chasing)
                    if random.random() < NOISE:
                        action = int(random.choice(minimal_actions(GAME)))
                writer.write(emulator.frame, action, "scripted", emulator.act(action))
            writer.close()
            frames -= emulator.frame


def _scripted_action(ram: bytes, chasing: bool) -> int:
    if not ram[BALL_Y]:
        return FIRE  # serves
    if not chasing:
        return RIGHT if ram[BALL_X] < MIDDLE_X else LEFT
    gap = ram[BALL_X] - ram[PADDLE_X] - 2
    return RIGHT if gap > 7 else LEFT if gap < -7 else FIRE


def run_demo(argv: list[str]) -> dict[str, Any]:
    return lfd.demo(**parse("demo", lfd.demo, argv))


def show_demo(result: dict[str, Any]) -> str:
    commands = "\n".join(f"    {command}" for command in result["commands"])
    scores = show_evaluate(result["evaluation"])
    return (
        "Recorded a scripted player that chases the ball half of the time, and else flees it.\n"
        f"It scores {result['scripted_score']:.1f}. Then ran:\n\n{commands}\n\n{scores}\n\n"
        "`beta` is its clone. `steered` is that clone, moved towards the actions of higher value."
    )
