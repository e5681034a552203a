"""Refuse what a run cannot do, and name the settings that it has no use for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from lfd.agents import is_built_in
from lfd.agents.base import NO_REWARDS, Agent
from lfd.agents.players import PlaySettings
from lfd.common import own_code
from lfd.common.errors import LfdError, log
from lfd.common.settings import field_names, flag, warn_of_unmet
from lfd.data.config import DataConfig
from lfd.data.extras import gather_extras
from lfd.data.transitions import Transitions
from lfd.episode import UNKNOWN
from lfd.runs.run import Run
from lfd.store import splits
from lfd.store.dataset import Dataset, has_screens
from lfd.training.config import FREE_ON_RESUME, Settings, TrainConfig
from lfd.training.machine import can_replay, find_device
from lfd.training.presets import observation_for

CHECKED_SAMPLES = 4096


def check_resumable(run: Run, agent: str, dataset: Dataset) -> None:
    if run.config["agent"] != agent:
        raise LfdError(f"{run.path}: is a run of {run.config['agent']}; resume it with that agent")
    if run.config["dataset"]["fingerprint"] != dataset.fingerprint:
        raise LfdError(
            f"{run.path}: was trained on other data than {dataset.path} holds; "
            f"resume with {run.config['dataset']['path']} as it was, or use --overwrite"
        )
    if "snapshot" in run.config:
        raise LfdError(
            f"{run.path}: is a snapshot, which has weights alone; give it as --init to a new run"
        )


def check_code(
    run: Run, kind: type[Agent] | None, pin: str | None, asked: Mapping[str, Any]
) -> None:
    """Refuse to resume with edited code, and run what the command does not name again."""
    kept = run.config.get("agent_code")
    edited = pin != kept if kept else run.edits(kind)
    if edited:
        first = f"{run.path / run.code[kept]}:{run.config['agent']}" if kept else "that version"
        raise LfdError(
            f"{run.path}: was trained with another version of this class; resume it with {first}, "
            "or use --overwrite"
        )
    for setting in set(own_code.SETTINGS) - asked.keys():
        for other in own_code.pins_in({setting: run.settings[setting]}):
            run.run_code(other)


def resumed_settings(
    run: Run, kind: type[Agent], layers: Sequence[Mapping[str, Any]], dataset: Dataset
) -> Settings:
    """The run's own settings. Only those that leave the steps made so far valid may change."""
    stored = {name: x for name, x in run.settings.items() if name != "tensorboard"}
    was, now = Settings.gather(kind, stored), Settings.gather(kind, stored, *layers)
    before, played = was.flat(), f"learning:{run.config['id']}" in run.ledger
    # The offline budget cannot change once the online phase has begun.
    free = FREE_ON_RESUME - ({"steps", "minutes"} if played and was.learns_offline else set())
    for setting, value in now.flat().items():
        if value != before[setting] and setting not in free:
            raise LfdError(
                f"{run.path}: was trained with {flag(setting)} {before[setting]}, not {value}; "
                "leave the flag out, or use --overwrite"
            )
    frames, used = now.flat().get("frames"), run.config["online_frames"]
    if frames is not None and frames != before["frames"] and frames < used:
        raise LfdError(f"{run.path}: has used {used} frames already; raise --frames")
    held_out = tuple(run.config["dataset"]["validation_episodes"])
    if held_out == tuple(span.episode for span in now.data.split(dataset.episodes)[1]):
        return now
    return replace(now, data=replace(now.data, held_out=held_out))  # it keeps the split that it had


def check_rewards(agent: Agent, settings: Settings, dataset: Dataset) -> None:
    """Refuse to learn values from the zeros that stand in for unknown rewards."""
    lacking = int(dataset.episodes["unknown_rewards"].sum())
    learns_values = agent.needs(1).n_steps or (
        is_built_in(type(agent)) and NO_REWARDS not in agent._ignored()
    )
    if lacking and learns_values and not settings.plays:
        raise LfdError(
            f"{dataset.path}: {lacking} episode(s) have no rewards, which this agent learns from; "
            "train bc, or preprocess a dump that has them"
        )


def check_auxiliary(
    agent: Agent, settings: Settings, samples: Transitions, held_out: Transitions
) -> None:
    """Refuse auxiliary labels that the data lacks. This also caches them before loaders start."""
    if not (names := agent.config.auxiliary):
        return
    if settings.plays:
        raise LfdError("--auxiliary labels recordings, not an agent's own games; leave it out")
    if not hasattr(agent, "_auxiliary"):
        raise LfdError("--auxiliary needs an encoder from make_encoder, and this agent has none")
    if "ram" in names and settings.data.observation == "ram":
        raise LfdError("--auxiliary ram would predict what --observation ram shows; choose one")
    for name in names:
        if len(_some_labels(samples, name).unique()) < 2:
            log.warning("--auxiliary %s teaches nothing: its label never varies here", name)
        if len(held_out):
            _some_labels(held_out, name)


def _some_labels(samples: Transitions, name: str) -> Tensor:
    rows = samples._table.rows[:: len(samples) // CHECKED_SAMPLES + 1].astype(np.int64)
    (labels,) = gather_extras([f"{name}_labels"], samples._table, rows).values()
    return labels[labels != UNKNOWN]


def warn(asked: Mapping[str, Any], settings: Settings, agent: Agent, samples: Transitions) -> None:
    """Warn of the settings in `asked` that have no effect, and of data that limits the agent."""
    data, dataset = settings.data, samples._dataset
    wanted_sprites = observation_for([asked], None) == "sprites"
    if own_code.is_pinned(settings.agent.encoder):  # it takes any observation
        asked = {name: x for name, x in asked.items() if name != "encoder"}
    warn_of_unmet(asked, settings.flat(), type(settings.agent), DataConfig, TrainConfig)
    for names, reason in _without_effect(settings, agent, samples):
        for name in (name for name in names.split() if name in asked):
            log.warning("%s has no effect: %s", flag(name), reason)
    if (model := agent.stats.sprite_model) and not model.avatar:
        log.warning("no sprite follows the joystick, so all are measured from the screen's middle")
    lacking = int((~has_screens(dataset.episodes)).sum())
    if lacking and is_built_in(type(agent)) and wanted_sprites:
        log.warning(
            "%s: %d episode(s) have no full screens, so this run sees grey frames, which teach far "
            "less than sprites",
            *(dataset.path, lacking),
        )
    splits.warn_of_odd_split(dataset, data.fold, data.held_out)


def _without_effect(
    settings: Settings, agent: Agent, samples: Transitions
) -> Iterator[tuple[str, str]]:
    """Settings that this agent or data ignores, and why. `Requires` cannot declare these."""
    data, training, dataset = settings.data, settings.training, samples._dataset
    (train, held_out), episodes = data.split(dataset.episodes), dataset.episodes
    if training.sampler != "weighted":  # which may read labels and returns itself
        yield from agent._ignored()
    read = {name for player in agent.players() for name in agent._play_settings(player)}
    unread = [name for name in field_names(PlaySettings) if name not in read]
    yield " ".join(unread), "none of this agent's players can use it"
    if agent.needs(0).window:
        yield "mirror label_window success_weight", "an agent with a memory learns from plain steps"
    if own_code.is_pinned(settings.agent.encoder):
        yield "norm frame_differences dropout input_dropout", "the encoder is your own"
    if settings.agent.encoder == "fovea":
        yield "random_shift", "the fovea follows the avatar"
    if training.cuda_graph and not can_replay(find_device(training.device)):
        yield "cuda_graph", "this run is on no CUDA device"
    if training.keep == "best" and not held_out:
        yield "keep", "nothing is held out, so the last weights are kept"
    if data.top_percent < 100 and len(samples._table.spans) == len(train):
        yield "top_percent", f"it keeps all {len(train)} training episode(s)"
    if data.include_agent_steps and not episodes["agent_frames"].any():
        yield "include_agent_steps", "no agent played in these recordings"
    if data.action_delay and not round(data.action_delay / (skip := episodes["frame_skip"].min())):
        yield "action_delay", f"a stored step lasts {skip} frames"
    lost = (dataset.steps(span.episode)["lives"].diff().lt(0).any() for span in train)
    if not (settings.plays or any(lost)):
        yield "life_cost life_terminal", "these recordings show no lost life"
