"""Judge an agent on held-out episodes, without playing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent, Value
from lfd.batch import Batch, Needs
from lfd.data.transitions import Transitions
from lfd.losses import bins
from lfd.training.callbacks.logs import Averages
from lfd.training.learner import all_needs, total_loss
from lfd.training.trainer import Callback, Trainer

BATCH_SIZE = 64
LEVELS = torch.linspace(0.1, 0.9, 9)
VALIDATIONS = 10
CALIBRATION_SAMPLES, LAST_CALIBRATION_SAMPLES = 256, 2048


class Validation(Callback):
    """Makes the rows of the split `validation`. The agent calibrates its players at the same
    moments, on training samples."""

    _saved = ("validations", "latest")

    def __init__(self, data: Transitions, training: Transitions) -> None:
        self.data, self.training, self.validations = data, training, 0
        self.latest: dict[str, Any] = {}

    def on_start(self, trainer: Trainer) -> None:
        self.validations = min(self.validations, self._reached(trainer))  # if the budget grew

    def on_step(self, trainer: Trainer) -> None:
        due = trainer.at_interval and self._reached(trainer) > self.validations
        if due or trainer.finished:
            self.validations = self._reached(trainer)
            trainer.ranks.by_writer(partial(self._validate, trainer))

    def _reached(self, trainer: Trainer) -> int:
        return int(trainer.progress * VALIDATIONS)

    def _validate(self, trainer: Trainer) -> None:
        metrics, progress = calibrate(trainer, self.training, trainer.finished), trainer.spent()
        if not len(self.data):
            return
        # At most a few percent of the time that training takes.
        share = trainer.step * trainer.config.batch_size // (16 * max(1, self.validations))
        samples = min(512 if trainer.loop.frames else 4096, max(256, share))
        self.latest = validate(trainer.agent, self.data, progress, samples, trainer.device)
        self.latest |= {name: float(value) for name, value in metrics.items()}
        trainer.log("validation", self.latest)


@torch.no_grad()
def calibrate(trainer: Trainer, data: Transitions, final: bool) -> Mapping[str, float]:
    samples = LAST_CALIBRATION_SAMPLES if final else CALIBRATION_SAMPLES
    needs = replace(trainer.agent.needs(trainer.spent()), n_steps=())
    with trainer.learner.playing() as agent:
        # A generator, so that an agent that does not calibrate reads nothing.
        return agent.calibrate(_batches(data, needs, samples, trainer.device))


def _batches(
    data: Transitions, needs: Needs, samples: int, device: torch.device
) -> Iterator[Batch]:
    indices = np.linspace(0, len(data) - 1, min(samples, len(data))).round().astype(np.int64)
    size = BATCH_SIZE if device.type == "cpu" or needs.window else 16 * BATCH_SIZE
    for start in range(0, len(indices), size):
        yield data.gather(indices[start : start + size], needs).to(device)


@torch.no_grad()
def validate(
    agent: Agent, data: Transitions, progress: float, samples: int, device: torch.device
) -> dict[str, Any]:
    """Metrics on up to `samples` evenly spaced samples."""
    averages, actions = Averages(), agent.stats.num_actions
    confusion = torch.zeros(actions * actions, dtype=torch.int64)
    judged: dict[str, list[Tensor]] = defaultdict(list)
    agent.eval()
    for batch in _batches(data, all_needs(agent, progress), samples, device):
        output, _ = total_loss(agent, batch, progress)
        averages.add(output, batch)
        if output.predictions is not None:
            pairs = batch.labels * actions + output.predictions
            confusion += pairs.cpu().bincount(minlength=len(confusion))
        for name, value in agent.values(batch.observations, batch.past_actions).items():
            judged[name].append(
                _outcomes(value, batch.returns[value.kind], batch.known[value.kind])
            )
    agent.train()

    metrics: dict[str, Any] = averages.take()
    if confusion.any():
        metrics |= action_metrics(confusion.view(actions, actions))
        metrics["majority_accuracy"] = max(metrics["label_counts"]) / int(confusion.sum())
    for name, outcomes in judged.items():
        metrics |= {f"{name}_{key}": x for key, x in value_metrics(torch.cat(outcomes)).items()}
    return metrics


def action_metrics(confusion: Tensor) -> dict[str, Any]:
    """Metrics of a confusion matrix [label, prediction]. A rate with no samples is None."""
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


def value_metrics(outcomes: Tensor) -> dict[str, float]:
    """The mean prediction, and how it compares with the returns that are known.

    `drift` is the mean error. Relative metrics are over the returns' mean size.
    `calibration_error` is the mean gap between a quantile's level and the share of returns under
    it, an atom's mass being spread evenly (Czado et al. 2009).
    """
    metrics = {"mean": outcomes[:, 1].mean()}
    _, predicted, real, *cdf = outcomes[outcomes[:, 0] > 0].T
    if len(real):
        metrics["drift"] = (predicted - real).mean()
        metrics["rmse"] = (predicted - real).square().mean().sqrt()
    if len(real) > 1 and real.var() > 0:
        metrics["explained_variance"] = 1 - (predicted - real).var() / real.var()
    if real.any():
        metrics |= {f"relative_{x}": metrics[x] / real.abs().mean() for x in ("mean", "rmse")}
    if len(real) and cdf:
        below, above = cdf
        shares = ((LEVELS[:, None] - below) / (above - below).clamp(min=1e-9)).clamp(0, 1).mean(1)
        metrics["calibration_error"] = (shares - LEVELS).abs().mean()
    return {name: float(value) for name, value in metrics.items()}
