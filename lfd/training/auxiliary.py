"""`--auxiliary`: further labels for any agent's encoder to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from torch import Tensor

from lfd.agents.base import Agent, LossOutput
from lfd.batch import Batch, Needs
from lfd.common.errors import LfdError, log
from lfd.data.extras import gather_extras
from lfd.data.transitions import Transitions
from lfd.episode import UNKNOWN
from lfd.losses.masked import masked_mean
from lfd.nets.auxiliary import LabelHead
from lfd.training.config import Settings

CHECKED_SAMPLES = 4096


def whole_needs(agent: Agent, progress: float) -> Needs:
    """The agent's own, and the labels of its auxiliary heads."""
    needs = agent.needs(progress)
    return replace(needs, extras=(*needs.extras, *map(_extra, agent.config.auxiliary)))


def whole_loss(agent: Agent, batch: Batch, progress: float) -> tuple[LossOutput, Tensor]:
    """The agent's own loss with the heads' figures, and the sum [B] that is to be minimised.

    The first sets the priorities and `--keep best`, as it would without the heads.
    """
    if not agent.config.auxiliary:
        return (output := agent.loss(batch, progress)), output.per_sample
    heads = agent._auxiliary
    with heads.listening(batch.observations) as heard:
        output = agent.loss(batch, progress)
    # In a phase that leaves the encoder alone, so do the heads: the agent's own read it too.
    features = max(heard, key=lambda x: x.requires_grad, default=None)
    features = heads.features(batch.observations) if features is None else features
    total, metrics = output.per_sample, dict(output.metrics)
    for name in agent.config.auxiliary:
        loss, figures = _head_loss(
            cast(LabelHead, heads[name]), features, batch.extras[_extra(name)]
        )
        total = total + agent.config.auxiliary_weight * loss
        metrics |= {f"{name}_{figure}": values for figure, values in figures.items()}
    return replace(output, metrics=metrics), total


def _head_loss(
    head: LabelHead, features: Tensor, labels: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [B], and figures for each known label."""
    known, targets, predicted = labels != UNKNOWN, head.targets(labels), head(features)
    figures = {
        "loss": -(targets * predicted).sum(-1),
        "baseline_loss": -(targets * head.baseline()).sum(-1),
        "accuracy": predicted.argmax(-1) == labels,
    }
    if head.training:
        head.counts += targets.sum(0)
    shown = figures if head.training or known.any() else {}
    return masked_mean(figures["loss"], known), {name: x[known] for name, x in shown.items()}


def check_auxiliary(
    agent: Agent, settings: Settings, samples: Transitions, held_out: Transitions
) -> None:
    """Refuse labels that cannot be had. This also makes them once, before any loader process."""
    if not (names := agent.config.auxiliary):
        return
    if settings.plays:
        raise LfdError("--auxiliary labels recordings, not an agent's own games; leave it out")
    if not hasattr(agent, "_auxiliary"):
        raise LfdError("--auxiliary needs an encoder from make_encoder, and this agent has none")
    labels = some_labels(samples, names)
    if len(held_out):
        some_labels(held_out, names)
    for name in (name for name in names if len(labels[name].unique()) < 2):
        log.warning("--auxiliary %s teaches nothing: its label never varies here", name)


def some_labels(samples: Transitions, names: Sequence[str]) -> dict[str, Tensor]:
    """The known labels of evenly spaced samples. It refuses those that cannot be had."""
    if "ram" in names and samples._config.observation == "ram":
        raise LfdError("--auxiliary ram would predict what --observation ram shows; choose one")
    table = samples._table
    rows = table.rows[:: len(table.rows) // CHECKED_SAMPLES + 1].astype(np.int64)
    labels = gather_extras([*map(_extra, names)], table, rows).values()
    return {name: x[x != UNKNOWN] for name, x in zip(names, labels, strict=True)}


def _extra(name: str) -> str:
    return f"{name}_labels"
