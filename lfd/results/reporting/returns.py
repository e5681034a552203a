"""An agent's predictions of the return, beside the real one, along a held-out episode."""

from collections import defaultdict
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import torch

from lfd.agents.base import Agent, Value
from lfd.batch import Batch, Needs
from lfd.common.settings import build
from lfd.data.config import DataConfig
from lfd.data.transitions import Transitions
from lfd.results.reporting import plots
from lfd.results.reporting.parts import Plot
from lfd.runs.run import Run
from lfd.store.dataset import Dataset

SAMPLES, BATCH_SIZE = 384, 64
QUANTILES = (10, 25, 75, 90)
UNITS = {
    "discounted": "discounted return",
    "short": "discounted points\n/ mean score",
    "final": "points to come\n/ mean score",
}


@torch.inference_mode()
def return_plots(run: Run, agent: Agent, dataset: Dataset) -> list[Plot]:
    """One for each of the agent's values."""
    settings = asdict(build(DataConfig, run.settings))
    settings.update(sprite_model=run.stats.sprite_model, cache_mb=0)
    data = Transitions(dataset, "validation", **settings)
    if not len(data):
        return []
    episodes, steps = data.column("episode"), data.column("step")
    episode = np.bincount(episodes).argmax()  # the longest
    indices = np.flatnonzero(episodes == episode)
    indices = indices[:: -(-len(indices) // SAMPLES)]
    needs = Needs(past_actions=agent.needs(1.0).past_actions)
    tables, kinds = defaultdict(list), {}
    for first in range(0, len(indices), BATCH_SIZE):
        batch = data.gather(indices[first : first + BATCH_SIZE], needs)
        for name, value in agent.values(batch.observations, batch.past_actions).items():
            tables[name].append(_numbers(value, batch, steps[batch.indices.numpy()]))
            kinds[name] = value.kind
    caption = (
        f"Along held-out episode {episode}. The real return is the demonstrator's, and is left "
        "out where the recording stops too soon to tell."
    )
    return [
        Plot(
            f"Predicted and real return: {name}",
            caption,
            pd.concat(tables[name]),
            partial(plots.returns, unit=UNITS[kind]),
        )
        for name, kind in kinds.items()
    ]


def _numbers(value: Value, batch: Batch, steps: np.ndarray) -> pd.DataFrame:
    columns = {
        "real": batch.returns[value.kind].where(batch.known[value.kind], torch.nan),
        "predicted": value.mean,
    }
    if value.atoms is not None and value.probabilities is not None:
        for level in QUANTILES:
            below = (value.probabilities.cumsum(-1)[:, :-1] < level / 100).sum(-1)
            columns[f"q{level}"] = value.atoms[below]
    return pd.DataFrame({"step": steps} | {name: x.float().numpy() for name, x in columns.items()})
