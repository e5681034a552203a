"""`lfd train auto`: the agent that suits the data best, as an ordinary run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import tomli_w

from lfd.agents import AUTO, agent_class
from lfd.agents.base import Agent, AgentConfig, RecipeConfig
from lfd.common.errors import LfdError, log
from lfd.common.files import PARTIAL, atomic, claim, remove
from lfd.common.settings import (
    Range,
    build,
    check_names,
    field_names,
    flag,
)
from lfd.data.config import DataConfig
from lfd.parallel import cores
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_all
from lfd.play.settings import with_play_settings
from lfd.play.starts import Starts
from lfd.runs.run import CONFIG, RECIPE, SNAPSHOTS, Run, own_player, write_config
from lfd.store.dataset import Dataset
from lfd.training.callbacks.base import Callback
from lfd.training.config import FREE_ON_RESUME, TrainConfig, training_spans
from lfd.training.folder import open_folder
from lfd.training.machine import find_device
from lfd.training.presets import observation_for, steering_strength
from lfd.training.ranks import launched, on_local_ranks
from lfd.training.resume import check_resumable
from lfd.training.seeds import first_seed
from lfd.training.train import train_agent

STEERED, CLONE, ONLINE = "detached", "bc", "ppo"
CANDIDATES = {
    "temperature": (0.25, 0.5),
    "steering_strength": (0.0, 0.5, 1.0),
    "prior_correction": (0.2, 0.4, 0.6),
}
SELECTION_ROUNDS = ((8, 2), (16, 1))
"""For `--rollouts`: the games that each candidate plays in a round, and how many then stay."""
CLONING_SHARE = 0.25
"""Under --frames, the share of --minutes that is spent on cloning."""
ONLINE_SETTINGS = {
    *("evaluations", "evaluation_episodes", "evaluation_frames", "keep", "snapshots"),
    *("seed", "device", "precision", "tensorboard"),
}
"""Under --frames, those that PPO takes. The others shape the clone."""
FRAMES_PER_CHECK, MAX_CHECKS, MAX_RANKS = 500_000, 10, 8


@dataclass(frozen=True)
class AutoConfig:
    """What `auto` may play. By default, nothing."""

    rollouts: bool = False
    """Choose a few play settings by whole games. Those are online experience, and are counted."""
    frames: Annotated[int | None, Range(1)] = None
    """Then improve a clone by PPO in the emulator, until this many frames are used in all."""


def shared_config(config: AgentConfig) -> AgentConfig:
    """The part of an agent's settings that every agent has, and so `auto` too."""
    return build(RecipeConfig, asdict(config))


def plan(
    dataset: Dataset, asked: Mapping[str, Any]
) -> tuple[AutoConfig, type[Agent], dict[str, Any]]:
    """`auto`'s own settings, the agent that learns offline, and that agent's settings."""
    check_names(asked, AutoConfig, AgentConfig, DataConfig, TrainConfig)
    config = build(AutoConfig, asked)
    settings = {name: x for name, x in asked.items() if name not in field_names(config)}
    seen = [{"observation": Run(init).stats.observation}] if (init := asked.get("init")) else []
    sees_sprites = observation_for([*seen, settings], dataset) == "sprites"
    # PPO takes only the clone, and detours only teach one.
    if not sees_sprites or config.frames or asked.get("detours"):
        return config, agent_class(CLONE), settings
    if not settings.get(
        "steering_strength", steering_strength(dataset, training_spans(dataset, settings))
    ):
        return config, agent_class(CLONE), settings
    return config, agent_class(STEERED), settings | ({"frozen_clone": False} if init else {})


def train_auto(
    dataset: str | Path,
    out: Path,
    resume: bool,
    overwrite: bool,
    asked: dict[str, Any],
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    source, asked = Dataset(dataset), {name: x for name, x in asked.items() if x is not None}
    if "init" in asked:
        asked["init"] = str(Path(asked["init"]).resolve())
    if launched():
        raise LfdError("auto runs on one machine; run it without torchrun, or name another agent")
    with claim(out, CONFIG, "run"):
        _, earlier = open_folder(out, resume, overwrite)
    if earlier:
        check_resumable(earlier, AUTO, source)
        if result := _stored_result(earlier, asked):
            return result | {"path": str(out)}
        asked = _resumed(earlier, asked)
    # A resumed run does not need the one that it began as.
    begun = earlier and earlier.config["auto"]["asked"].get("init") == asked.get("init")
    config, kind, settings = plan(
        source, {k: x for k, x in asked.items() if not begun or k != "init"}
    )
    if earlier:  # --rollouts may since have changed these
        changed = {"online_frames", *(CANDIDATES if config.rollouts else ())}
        settings = {name: x for name, x in settings.items() if name not in changed}
    train = partial(train_agent, dataset=source.path, auto={"asked": asked})
    if config.frames is None:
        kind = earlier.agent_class() if earlier else kind
        result = train(
            kind,
            out=out,
            resume=resume,
            overwrite=overwrite,
            layers=[settings],
            callbacks=callbacks,
        )
        return _finish(out, result, config)

    clone = out / SNAPSHOTS / "clone"
    if not (earlier and earlier.path == out and clone.exists()):  # it moves there at the end
        clone = out / PARTIAL / "clone"
    cloned = _clone(train, kind, clone, resume, config, settings)
    online, ranks = _online_settings(config, settings, cloned["seconds"], bool(callbacks))
    if not earlier:
        # Checks take a small part of the time, whatever the budget.
        check_frames = min(18_000, max(100, config.frames // 100))
        first = {"init": clone, "games": min(16, 32 // ranks), "evaluation_frames": check_frames}
        online = first | online
    tune = partial(train, agent_class(ONLINE), out=out, resume=resume, overwrite=overwrite)
    result = on_local_ranks(partial(tune, layers=[online], callbacks=callbacks, quiet=True), ranks)
    (out / SNAPSHOTS).mkdir(exist_ok=True)
    clone.rename(out / SNAPSHOTS / "clone")
    result |= {name: cloned[name] for name in ("init", "fresh")}
    result["seconds"] += cloned["seconds"]
    return _finish(out, result, replace(config, rollouts=False))


def _stored_result(run: Run, asked: Mapping[str, Any]) -> dict[str, Any] | None:
    """Format 1 kept what a finished `auto` gave, since it could not be extended."""
    if "result" not in (record := run.config["auto"]):
        return None
    for name in asked.keys() - {"device", "threads"}:
        _check_same(run, name, record["asked"].get(name), asked[name])
    return record["result"]


def _resumed(run: Run, asked: Mapping[str, Any]) -> dict[str, Any]:
    """What was asked before, with the new budget."""
    before = dict(run.config["auto"]["asked"])
    if "rollouts" in asked:
        _check_same(run, "rollouts", before.get("rollouts", False), asked["rollouts"])
    if "online_frames" in asked:
        _check_same(run, "online_frames", before.get("online_frames", 0), asked["online_frames"])
    if "steps" in asked and "frames" in before:  # those of the clone, which is finished
        _check_same(run, "steps", before.get("steps"), asked["steps"])
    if "frames" in asked and "frames" not in before:
        raise LfdError(f"{run.path}: was trained without --frames; give it as --init to a new run")
    if asked.keys() & {"steps", "minutes"}:
        before = {name: x for name, x in before.items() if name not in ("steps", "minutes")}
    return before | dict(asked)


def _check_same(run: Run, name: str, before: object, now: object) -> None:
    if before != (list(now) if isinstance(now, tuple) else now):
        raise LfdError(
            f"{run.path}: was begun with {flag(name)} {before}, not {now}; "
            "leave the flag out, or use --overwrite"
        )


def _finish(folder: Path, result: dict[str, Any], config: AutoConfig) -> dict[str, Any]:
    """Choose the play settings if asked to, and write the recipe."""
    with claim(folder, CONFIG, "run"):
        if config.rollouts and Run(folder).config.get("selected_at_step") != result["steps"]:
            _select(Run(folder), result["steps"])
        run = Run(folder)
        names = ["observation", "temperature", "prior_correction", "stall_steps", "hold_fire"]
        names += ["steering_strength"] if config.rollouts and run.settings.get("steering") else []
        recipe = {name: run.settings[name] for name in names}
        frames = {"online_frames": run.config["online_frames"]}
        with atomic(folder / RECIPE) as temporary:
            temporary.write_text(tomli_w.dumps(recipe | frames))
    return result | frames | {"recipe": recipe, "played_by": run.config["played_by"]}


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
    scores: dict[int, list[float]] = {index: [] for index in range(len(candidates))}
    protocol, player, frames = Protocol(), own_player(agent), 0
    seed = first_seed("selection", run.settings["seed"])
    for games, staying in SELECTION_ROUNDS if choices else ():
        starts = [Starts(protocol).make(seed + game) for game in range(games)]
        for index, own in scores.items():
            policy = AgentPolicy(with_play_settings(agent, [player], candidates[index])[0], player)
            played = play_all(policy, protocol, starts, run.settings["threads"], "choose")
            own += [game["score"] for game in played]
            frames += sum(game["frames"] for game in played) + sum(len(s.keys) for s in starts)
        scores = dict(sorted(scores.items(), key=lambda item: -fmean(item[1]))[:staying])
        seed += games
    settings = run.settings | candidates[next(iter(scores))]
    settings["online_frames"] += frames
    facts = {"online_frames": run.config["online_frames"] + frames, "selected_at_step": step}
    write_config(run.path, run.config | facts | {"settings": settings})


def _clone(
    train: partial[dict[str, Any]],
    kind: type[Agent],
    folder: Path,
    resume: bool,
    config: AutoConfig,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """The offline start of `--frames`."""
    if not resume:
        remove(folder)
    offline = {name: x for name, x in settings.items() if name not in ("evaluations", "keep")}
    if (folder / CONFIG).exists():  # a new budget is the online part's
        offline = {name: x for name, x in offline.items() if name not in FREE_ON_RESUME}
    elif "minutes" in offline:
        offline["minutes"] *= CLONING_SHARE
    try:
        result = train(kind, out=folder, resume=True, overwrite=False, layers=[offline])
    except KeyboardInterrupt:
        advice = "give the same flags again, with --resume unless you gave --overwrite"
        raise KeyboardInterrupt(f"interrupted while cloning; {advice}") from None
    return _finish(folder, result, config)


def _online_settings(
    config: AutoConfig, settings: Mapping[str, Any], seconds_spent: float, has_callbacks: bool
) -> tuple[dict[str, Any], int]:
    """PPO's settings, and its ranks: a small network uses a core better than it shares several."""
    frames, threads = config.frames or 0, settings.get("threads") or cores()
    apart = find_device(settings.get("device", "auto")).type == "cpu" and not has_callbacks
    ranks = min(MAX_RANKS, 2 ** (threads.bit_length() - 1)) if apart else 1
    minutes = settings.get("minutes")
    online = {
        "frames": frames,
        "minutes": minutes and max(minutes - seconds_spent / 60, 1e-4),
        "evaluations": min(MAX_CHECKS, max(2, frames // FRAMES_PER_CHECK)),
        "threads": threads if ranks == 1 else 1,
    }
    return online | {name: x for name, x in settings.items() if name in ONLINE_SETTINGS}, ranks
