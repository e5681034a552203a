"""Name the settings that the user gave, and that change nothing."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import torch

from lfd.agents.base import Agent, AgentConfig
from lfd.agents.bc import CloningConfig
from lfd.agents.online import OnPolicy, ReplayConfig
from lfd.agents.parts.steering import SteeringConfig
from lfd.agents.parts.windows import WindowConfig
from lfd.agents.players import PlaySettings
from lfd.batch import SOFT_LABELS, Batch
from lfd.common.errors import LfdError, log
from lfd.common.settings import field_names, flag
from lfd.data.transitions import Transitions
from lfd.data.weights import sample_weights
from lfd.play.settings import _settings_read
from lfd.store.dataset import Dataset
from lfd.training.config import Settings
from lfd.training.machine import can_replay, find_device

REWARD_SETTINGS = "discount reward life_terminal life_cost terminal_bonus"


def warn_of_unused(
    asked: Collection[str], settings: Settings, agent: Agent, dataset: Dataset, samples: Transitions
) -> None:
    """Those that other settings, or the data, leave without effect."""
    if "weigh_by" in asked and settings.training.sampler != "weighted":
        try:
            sample_weights(samples, settings.training.weigh_by)
        except LfdError as error:  # no refusal, as this run does not need them
            log.warning("%s", error)
    reasons = [
        *_without_effect(settings, dataset),
        *agent._without_effect(bool(settings.training.init)),
    ]
    if isinstance(agent, OnPolicy):
        reasons += _without_effect_on_policy(agent)
    for names, reason in reasons:
        _warn(asked, names, reason)


@torch.no_grad()
def warn_of_unread(
    asked: Collection[str], settings: Settings, agent: Agent, samples: Transitions
) -> None:
    """Those that the agent never reads, found by changing its inputs. It must be trained: a head
    that starts at zero answers to nothing."""
    config, training = agent.config, settings.training
    weighed = training.weigh_by if training.sampler == "weighted" else ()
    if "label" in asked and "actions" not in weighed:
        corrects = config.prior_correction and "prior_correction" in _read_in_play(agent)
        if not (corrects or _reads(agent, samples, _other_labels)):
            _warn(asked, "label", "this agent clones no labels")
    rewards_asked = set(asked) & set(REWARD_SETTINGS.split())
    rewards_count = "return" in weighed or isinstance(agent, OnPolicy)
    if rewards_asked and not (rewards_count or _reads(agent, samples, _other_rewards)):
        _warn(asked, REWARD_SETTINGS, "this agent learns from no rewards")
    if unread := set(field_names(PlaySettings)) & set(asked):
        unread -= _read_in_play(agent)
        _warn(asked, " ".join(sorted(unread)), "none of this agent's players can use it here")


def _warn(asked: Collection[str], names: str, reason: str) -> None:
    if given := [flag(name) for name in names.split() if name in asked]:
        verb = "has" if len(given) == 1 else "have"
        log.warning("%s %s no effect: %s", ", ".join(given), verb, reason)


def _without_effect(settings: Settings, dataset: Dataset) -> Iterator[tuple[str, str]]:
    data, training, episodes = settings.data, settings.training, dataset.episodes
    train, held_out = data.split(episodes)
    if isinstance(settings.agent, ReplayConfig) and not settings.plays:
        names = set(field_names(ReplayConfig)) - {"frames", *field_names(AgentConfig)}
        yield " ".join(sorted(names)), "add --frames N"
    if isinstance(config := settings.agent, SteeringConfig):
        if not config.steering:
            yield "frozen_clone", "add --steering"
        elif not training.init:
            yield "frozen_clone", "add --init RUN"
    if not settings.agent.auxiliary:
        yield "auxiliary_weight", "add --auxiliary"
    if isinstance(settings.agent, CloningConfig) and settings.agent.memory == "none":
        yield "context burn_in last_action", "add --memory gru"
    if data.observation == "ram":
        yield "encoder random_shift", "RAM is no picture"
    elif data.observation == "sprites":
        yield "encoder norm frame_differences random_shift input_dropout", "sprites are no picture"
    elif settings.agent.encoder == "fovea" and training.random_shift:
        yield "random_shift", "the fovea follows the avatar"
    if training.mirror and (data.observation != "sprites" or settings.agent.auxiliary):
        yield "mirror", "only sprites without --auxiliary labels are mirrored"
    if not (training.mirror and data.observation == "sprites"):
        yield "flip", "it needs sprites and --mirror"
    if isinstance(settings.agent, WindowConfig) and settings.agent.remembers:
        yield "mirror label_window success_weight", "an agent with a memory learns from plain steps"
    if training.cuda_graph and not can_replay(find_device(training.device)):
        yield "cuda_graph", "this run is on no CUDA device"
    if training.sampler != "weighted":
        yield "weigh_by", "add --sampler weighted"
    if training.sampler != "prioritized":
        yield "priority_alpha priority_beta priority_epsilon", "add --sampler prioritized"
    if not training.checks:
        yield "evaluation_episodes evaluation_frames", "add --evaluations N"
    if training.steps and training.checks > training.steps:
        log.warning("--evaluations is cut to %d, one for each step", training.steps)
    if training.keep == "best" and not held_out:
        yield "keep", "nothing is held out, so the last weights are kept"
    if data.held_out is not None:
        yield "fold", "the held-out episodes are named"
    if data.top_percent < 100 and len(train) * (1 - data.top_percent / 100) < 1:
        yield "top_percent", f"it keeps all {len(train)} training episode(s)"
    if data.include_agent_steps and not episodes["agent_frames"].any():
        yield "include_agent_steps", "no agent played in these recordings"
    if data.action_delay and not round(data.action_delay / (skip := episodes["frame_skip"].min())):
        yield "action_delay", f"a stored step lasts {skip} frames"
    lives_unknown = (dataset.steps(span.episode)["lives"].isna().all() for span in train)
    if data.life_cost and not settings.plays and all(lives_unknown):
        yield "life_cost", "these recordings do not tell lives"


def _without_effect_on_policy(agent: OnPolicy) -> Iterator[tuple[str, str]]:
    yield "priority_alpha priority_beta priority_epsilon", "rollouts are drawn without priorities"
    if not agent.reads_demonstrations:
        names = "sampler weigh_by workers action_delay include_agent_steps"
        yield names, "with these settings, the demonstrations only give starts"


def _read_in_play(agent: Agent) -> set[str]:
    return {name for player in agent.players() for name in _settings_read(agent, player)}


def _reads(agent: Agent, samples: Transitions, change: Callable[[Agent, Batch], Batch]) -> bool:
    """Whether the loss, in any phase, follows a change to the batch."""
    indices = np.linspace(0, len(samples) - 1, 16).astype(np.int64)
    for progress in np.linspace(0, 1, 11).tolist():
        batch = samples.gather(indices, agent.needs(progress)).to(agent._frequencies.device)
        batch = replace(batch, known={kind: known | True for kind, known in batch.known.items()})
        losses = (agent.loss(x, progress).per_sample for x in (batch, change(agent, batch)))
        if not torch.equal(*losses):
            return True
    return False


def _other_labels(agent: Agent, batch: Batch) -> Batch:
    count = agent.stats.num_actions
    windows = tuple(replace(each, labels=(each.labels + 1) % count) for each in batch.windows)
    extras = {name: x for name, x in batch.extras.items() if name != SOFT_LABELS}
    return replace(batch, labels=(batch.labels + 1) % count, windows=windows, extras=extras)


def _other_rewards(agent: Agent, batch: Batch) -> Batch:
    ahead = tuple(replace(later, rewards=later.rewards + 1) for later in batch.ahead)
    return replace(batch, ahead=ahead, returns={k: x + 1 for k, x in batch.returns.items()})
