"""Judge an agent on held-out episodes, without playing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent, Value
from lfd.batch import Batch, Needs
from lfd.data.transitions import Transitions
from lfd.losses.distribution import bins
from lfd.training.auxiliary import whole_loss, whole_needs
from lfd.training.callbacks.base import Stateful
from lfd.training.callbacks.metrics import Averages
from lfd.training.loop import Trainer

BATCH_SIZE = 64
LEVELS = torch.linspace(0.1, 0.9, 9)
VALIDATIONS = 10
CALIBRATION_SAMPLES, LAST_CALIBRATION_SAMPLES = 256, 2048


class Validation(Stateful):
    """Makes the rows of the split `validation`. The agent calibrates its players at the same
    moments, on training samples."""

    saved = ("validations", "latest")

    def __init__(self, data: Transitions, training: Transitions) -> None:
        self.data, self.training, self.validations = data, training, 0
        self.latest: dict[str, Any] = {}

    def on_start(self, trainer: Trainer) -> None:
        self.validations = min(self.validations, self._reached(trainer))  # budgets grow

    def on_step(self, trainer: Trainer) -> None:
        due = trainer.at_interval and self._reached(trainer) > self.validations
        if due or trainer.finished:
            self.validations = self._reached(trainer)
            trainer.ranks.by_writer(partial(self._validate, trainer))

    def _reached(self, trainer: Trainer) -> int:
        return int(trainer.progress * VALIDATIONS)

    def _validate(self, trainer: Trainer) -> None:
        samples = LAST_CALIBRATION_SAMPLES if trainer.finished else CALIBRATION_SAMPLES
        needs = replace(trainer.agent.needs(progress := trainer.progress), n_steps=())
        with torch.no_grad(), trainer.learner.playing() as agent:
            # A generator, so that an agent that does not calibrate reads nothing.
            figures = agent.calibrate(_batches(self.training, needs, samples, trainer.device))
        if not len(self.data):
            return
        # At most a few percent of the time that training takes.
        share = trainer.step * trainer.config.batch_size // (16 * max(1, self.validations))
        samples = min(4096, max(256, share))
        self.latest = validate(trainer.agent, self.data, progress, samples, trainer.device)
        self.latest |= {name: float(value) for name, value in figures.items()}
        trainer.log("validation", self.latest)


def _batches(
    data: Transitions, needs: Needs, samples: int, device: torch.device
) -> Iterator[Batch]:
    indices = np.linspace(0, len(data) - 1, min(samples, len(data))).round().astype(np.int64)
    for start in range(0, len(indices), BATCH_SIZE):
        yield data.gather(indices[start : start + BATCH_SIZE], needs).to(device)


@torch.no_grad()
def validate(
    agent: Agent, data: Transitions, progress: float, samples: int, device: torch.device
) -> dict[str, Any]:
    """Figures on up to `samples` evenly spaced samples."""
    averages, actions = Averages(), agent.stats.num_actions
    confusion = torch.zeros(actions * actions, dtype=torch.int64)
    judged: dict[str, list[Tensor]] = defaultdict(list)
    agent.eval()
    for batch in _batches(data, whole_needs(agent, progress), samples, device):
        output, _ = whole_loss(agent, batch, progress)
        averages.add(output, batch)
        if output.predictions is not None:
            pairs = batch.labels * actions + output.predictions
            confusion += pairs.cpu().bincount(minlength=len(confusion))
        for name, value in agent.values(batch.observations, batch.past_actions).items():
            judged[name].append(
                _outcomes(value, batch.returns[value.kind], batch.known[value.kind])
            )
    agent.train()

    figures: dict[str, Any] = averages.take()
    if confusion.any():
        figures |= action_figures(confusion.view(actions, actions))
    for name, outcomes in judged.items():
        figures |= {f"{name}_{key}": x for key, x in value_figures(torch.cat(outcomes)).items()}
    return figures


def action_figures(confusion: Tensor) -> dict[str, Any]:
    """From counts [label, prediction]. A rate of no cases is None."""
    hits, labels, predictions = confusion.diag(), confusion.sum(1), confusion.sum(0)

    def rates(counts: Tensor, totals: Tensor) -> list[float | None]:
        return [c / t if t else None for c, t in zip(counts.tolist(), totals.tolist(), strict=True)]

    return {
        "confusion": confusion.tolist(),
        "label_counts": labels.tolist(),
        "prediction_counts": predictions.tolist(),
        "recall": rates(hits, labels),
        "false_positive_rate": rates(predictions - hits, labels.sum() - labels),
    }


def _outcomes(value: Value, returns: Tensor, known: Tensor) -> Tensor:
    """[B, 3 or 5]: known, prediction, return, and the predicted CDF on either side of its atom."""
    columns = [known.float(), value.mean.float(), returns]
    if value.atoms is not None and value.probabilities is not None:
        atom = bins(returns, value.atoms)[:, None]
        above = value.probabilities.cumsum(-1).gather(1, atom)[:, 0]
        columns += [above - value.probabilities.gather(1, atom)[:, 0], above]
    return torch.stack(columns, dim=1).cpu()


def value_figures(outcomes: Tensor) -> dict[str, float]:
    """The mean prediction, and how it compares with the returns that are known.

    `drift` is the mean error. Relative figures are over the returns' mean size.
    `calibration_error` is the mean gap between a quantile's level and the share of returns under
    it, an atom's mass being spread evenly (Czado et al. 2009).
    """
    figures = {"mean": outcomes[:, 1].mean()}
    _, predicted, real, *cdf = outcomes[outcomes[:, 0] > 0].T
    if len(real):
        figures["drift"] = (predicted - real).mean()
        figures["rmse"] = (predicted - real).square().mean().sqrt()
    if len(real) > 1 and real.var() > 0:
        figures["explained_variance"] = 1 - (predicted - real).var() / real.var()
    if real.any():
        figures |= {f"relative_{x}": figures[x] / real.abs().mean() for x in ("mean", "rmse")}
    if len(real) and cdf:
        below, above = cdf
        shares = ((LEVELS[:, None] - below) / (above - below).clamp(min=1e-9)).clamp(0, 1).mean(1)
        figures["calibration_error"] = (shares - LEVELS).abs().mean()
    return {name: float(value) for name, value in figures.items()}
