"""Each agent's source."""

from dataclasses import replace

from lfd.agents.base import Agent
from lfd.agents.online import OnlineConfig, OnPolicy, ReplayConfig
from lfd.common.errors import LfdError
from lfd.data.transitions import Transitions
from lfd.store.dataset import Dataset
from lfd.training.config import Settings
from lfd.training.ranks import Ranks
from lfd.training.sources.base import Source
from lfd.training.sources.detours import DetourSource
from lfd.training.sources.mixed import MixedSource
from lfd.training.sources.practice import Practice
from lfd.training.sources.rollouts import RolloutSource
from lfd.training.sources.shards import ShardSource


def make_source(
    agent: Agent,
    settings: Settings,
    dataset: Dataset,
    samples: Transitions,
    earlier_frames: int,
    ranks: Ranks,
) -> Source:
    """`earlier_frames` went into the run before it began, and count against `--frames`."""
    online, training = settings.agent, settings.training
    # Each member gets a batch. An on-policy ensemble instead learns as it plays, as one network.
    if not isinstance(agent, OnPolicy):
        training = replace(training, batch_size=training.batch_size * online.members)
    if training.detours:
        return DetourSource(agent, samples, training, ranks)
    shards = ShardSource(samples, training, ranks)
    if not (isinstance(online, OnlineConfig) and settings.plays):
        return shards
    if online.frames is not None and online.frames <= earlier_frames:
        raise LfdError(
            f"--frames is {online.frames}, but the run starts with {earlier_frames} online "
            "frames, which count too; raise it"
        )
    budget = online.frames and online.frames - earlier_frames
    practice = Practice(agent, online, settings.data, dataset, training.seed, budget, ranks)
    if isinstance(online, ReplayConfig):
        return MixedSource(online, practice, shards)
    assert isinstance(agent, OnPolicy)
    return RolloutSource(agent, practice, shards, training)
