"""`lfd train auto`: choose the agent that suits the data. The result is an ordinary run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import tomli_w

from lfd.agents import agent_class, agent_name
from lfd.agents.base import Agent, RecipeConfig
from lfd.common import ledger
from lfd.common.errors import LfdError, log
from lfd.common.files import atomic
from lfd.common.settings import Range, build, check_names, check_types, flag
from lfd.data.config import DataConfig
from lfd.play.policies import AgentPolicy, with_play_settings
from lfd.play.protocol import Protocol
from lfd.play.rollouts import merit, play_all
from lfd.play.starts import Starts
from lfd.runs.config import RECIPE, write_config
from lfd.runs.run import Run, own_player
from lfd.store.dataset import Dataset
from lfd.training.config import TrainConfig, first_seed, training_spans
from lfd.training.presets import observation_for, steering_strength

CANDIDATES = {
    "temperature": (0.25, 0.5),
    "steering_strength": (0.0, 0.5, 1.0),
    "prior_correction": (0.2, 0.4, 0.6),
}
SELECTION_ROUNDS = ((8, 2), (16, 1))
"""For `--rollouts`: the games that each candidate plays in a round, and how many of them stay."""
OFFLINE_SHARE = 0.25
"""Under --frames, the share of --minutes that is spent offline."""
PRETRAINED_PLAY = {"temperature": 0.5, "prior_correction": 0.4, "stall_steps": 64}
"""The play settings of `ppo --pretrain`. The temperature is above a clone's, for exploration."""
LONG_ROUTES = {"cloning": 0.1, "discount": 0.995}
"""For `ppo` on sprites. Where rewards are rare and there is no cloning loss, it leaves the
people's route for the nearest reward, and finds none after it."""

Layer = Mapping[str, Any]


@dataclass(frozen=True)
class AutoConfig:
    """Whether `auto` may use the emulator. By default it plays no frame."""

    frames: Annotated[int | None, Range(1)] = None
    """Fine-tune in the emulator, until the run has used this many online frames in all."""
    rollouts: bool = False
    """Choose a few play settings by whole games. Those are online frames, and are counted."""


def choose(
    dataset: Dataset, layers: Sequence[Layer], earlier: Run | None = None
) -> tuple[type[Agent], list[Any], dict[str, Any]]:
    """The agent, its layers of settings, and what the run records of `auto`."""
    layers = [{name: x for name, x in layer.items() if x is not None} for layer in layers]
    asked = {name: value for layer in layers for name, value in layer.items()}
    check_names(asked, AutoConfig, RecipeConfig, DataConfig, TrainConfig)
    if "init" in asked:
        asked["init"] = str(Path(asked["init"]).resolve())
    before = earlier.config["auto"]["asked"] if earlier else {}
    config, own = build(AutoConfig, before | asked), dict[str, Any]()
    if config.frames and config.rollouts:
        raise LfdError("--frames trains the player that --rollouts would tune; choose one")
    if config.frames and "minutes" in asked:
        offline = OFFLINE_SHARE * (minutes := check_types(TrainConfig, asked)["minutes"])
        own = {"minutes": offline, "online_minutes": minutes - offline}
    if earlier:
        kind = earlier.agent_class()
        if config.rollouts != before.get("rollouts", False):
            raise LfdError(
                f"{earlier.path}: was begun with --rollouts {not config.rollouts}; "
                "leave the flag out, or use --overwrite"
            )
        if config.frames and not hasattr(kind.Config, "frames"):
            raise LfdError(f"{earlier.path}: is a clone; give it as --init to a run with --frames")
    elif (sprites := _sees_sprites(dataset, layers, asked)) and _can_steer(dataset, asked):
        kind = agent_class("detached")
        own |= {"frozen_clone": False} if "init" in asked else {}
    else:
        kind = agent_class("ppo" if config.frames else "bc")
        if config.frames:
            own["pretrain"] = True
            layers = layers if "init" in asked else [PRETRAINED_PLAY, *layers]
            layers = [LONG_ROUTES, *layers] if sprites else layers
    layers = [{name: x for name, x in layer.items() if name != "rollouts"} for layer in layers]
    return kind, [*layers, own], {"auto": {"asked": before | asked}, "played_by": agent_name(kind)}


def _sees_sprites(dataset: Dataset, layers: Sequence[Layer], asked: Layer) -> bool:
    seen = [{"observation": Run(asked["init"]).stats.observation}] if "init" in asked else []
    return observation_for([*seen, *layers], dataset) == "sprites"


def _can_steer(dataset: Dataset, asked: Layer) -> bool:
    """Steering helps only with frequent rewards. --detours can train only `bc`."""
    usual = steering_strength(dataset, training_spans(dataset, asked))
    return bool(asked.get("steering_strength", usual)) and not asked.get("detours")


def finish(folder: Path, step: int) -> dict[str, Any]:
    """Choose the play settings if asked to, and write the recipe."""
    run = Run(folder, trust_code=True)  # training has run it
    rollouts = run.config["auto"]["asked"].get("rollouts")
    if rollouts and run.config.get("selected_at_step") != step:
        _select(run, step)
        run = Run(folder)
    names = ["observation", "temperature", "prior_correction", "stall_steps", "hold_fire"]
    names += ["steering_strength"] if rollouts and run.settings.get("steering") else []
    recipe = {name: run.settings[name] for name in names}
    with atomic(folder / RECIPE) as temporary:
        temporary.write_text(tomli_w.dumps(recipe | {"online_frames": run.config["online_frames"]}))
    return {"recipe": recipe, "played_by": run.config["played_by"]}


def _select(run: Run, step: int) -> None:
    """Successive halving (Jamieson and Talwalkar 2016), on seeds that no evaluation can use."""
    agent, asked = run.agent(), run.config["auto"]["asked"]
    names = (
        "temperature",
        "steering_strength" if run.settings.get("steering") else "prior_correction",
    )
    if not (choices := {name: CANDIDATES[name] for name in names if name not in asked}):
        log.warning("--rollouts has no effect: %s are given", " and ".join(map(flag, names)))
    candidates = [dict(zip(choices, x, strict=True)) for x in product(*choices.values())]
    results: dict[int, list[dict[str, Any]]] = {index: [] for index in range(len(candidates))}
    protocol, player, frames = Protocol(), own_player(agent), 0
    seed = first_seed("selection", run.settings["seed"])
    for games, staying in SELECTION_ROUNDS if choices else ():
        starts = [Starts(protocol).make(seed + game) for game in range(games)]
        for index, own in results.items():
            policy = AgentPolicy(with_play_settings(agent, [player], candidates[index])[0], player)
            played = play_all(policy, protocol, starts, run.settings["threads"], "choose")
            own += played
            frames += sum(game["frames"] for game in played) + sum(len(s.keys) for s in starts)
        ranked = sorted(results, key=lambda n: merit(results[n], protocol, run.stats), reverse=True)
        results = {index: results[index] for index in ranked[:staying]}
        seed += games
    total = run.config["online_frames"] + frames
    chosen = {
        "settings": run.settings | candidates[next(iter(results))],
        # The key holds the total, so that `ledger.with_settings` recognises this run's recipe.
        "ledger": ledger.merged(run.ledger, {f"selection:{total}": frames}),
    }
    write_config(run.path, run.config | chosen | {"online_frames": total, "selected_at_step": step})
