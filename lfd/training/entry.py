"""Train a named agent, a user's own, or `auto`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lfd.agents import AUTO, agent_class
from lfd.agents.base import Agent
from lfd.common.errors import LfdError
from lfd.common.settings import read_toml
from lfd.training.auto import train_auto
from lfd.training.callbacks.base import Callback, RowFunction
from lfd.training.presets import observation_for
from lfd.training.train import train_agent


def train(
    agent: str | type[Agent],
    dataset: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback | Callable[[dict[str, Any]], object]] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train an agent on a dataset. Ctrl-C saves the run.

    Args:
        agent: An agent's name, `auto` or, from Python, a class of your own.
        dataset: The dataset's folder.
        out: The run's folder.
        config: A TOML file of settings, which flags override.
        resume: Go on with the run in OUT, if there is one. The budget counts from its beginning.
        overwrite: Replace the run in OUT, once the new one is finished.
        callbacks: `Callback`s, or functions that are given each row of `metrics.jsonl`.
    """
    if resume and overwrite:
        raise LfdError("--resume and --overwrite are both given; choose one")
    for kind in (each for each in callbacks if isinstance(each, type)):
        raise LfdError(f"train: callbacks holds the class {kind.__name__}; pass an instance of it")
    layers = [read_toml(config) if config else {}, settings]
    followers = [each if isinstance(each, Callback) else RowFunction(each) for each in callbacks]
    if agent == AUTO:
        asked = layers[0] | settings
        if "observation" in asked:  # a flag for pictures overrules the file's
            asked["observation"] = observation_for(layers, None)
        return train_auto(dataset, Path(out), resume, overwrite, asked, followers)
    kind = agent_class(agent) if isinstance(agent, str) else agent
    return train_agent(kind, dataset, Path(out), resume, overwrite, layers, followers)
