"""What a run records of itself, in `config.json`."""

from collections.abc import Collection
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from lfd import __version__
from lfd.agents import agent_name
from lfd.agents.base import Agent
from lfd.runs.run import TAPE
from lfd.runs.seen import Seen
from lfd.runs.tensors import save_state
from lfd.store.dataset import Dataset
from lfd.training.config import Settings

LIBRARIES = ("torch", "numpy", "ale-py")


def describe(
    agent: Agent,
    name: str,
    settings: Settings,
    dataset: Dataset,
    init: dict[str, Any] | None,
    asked: Collection[str] | None,
) -> dict[str, Any]:
    """What does not change as the run learns. `asked` names the settings that the user gave."""
    episodes = dataset.episodes
    train, validation = ([span.episode for span in part] for part in settings.data.split(episodes))
    seen = Seen.of(dataset, train, validation)
    return {
        "agent": name,
        **({} if name == agent_name(type(agent)) else {"played_by": agent_name(type(agent))}),
        "own_agent": not type(agent).__module__.startswith("lfd.agents."),
        "settings": settings.flat(),
        "asked": None if asked is None else sorted(asked),
        "stats": asdict(agent.stats),
        "dataset": {
            "path": str(dataset.path.resolve()),
            "fingerprint": dataset.fingerprint,
            "mean_score": float(episodes["score"].mean()),
            "clipped_rewards": bool(episodes["clipped_rewards"].any()),
            "episodic_life": bool(episodes["episodic_life"].any()),
            "validation_episodes": validation,
            # Lets any dataset supply starts that this run has not seen.
            **(seen | Seen.read(init["seen"]) if init else seen).record(),
        },
        "init": init,
        "versions": {"lfd": __version__, **{name: version(name) for name in LIBRARIES}},
    }


def save_tape(folder: Path, settings: Settings, dataset: Dataset) -> None:
    """The keys of the best training episode."""
    train, _ = settings.data.split(dataset.episodes)
    episodes = dataset.episodes.loc[[span.episode for span in train]]
    from_reset = episodes[~episodes["continued"]]
    best = (from_reset if len(from_reset) else episodes)["score"].idxmax()
    save_state(folder / TAPE, {"keys": torch.tensor(dataset.keys(best))})
