"""Discrete soft actor-critic (Christodoulou 2019), kept to the data by an RND penalty."""

from dataclasses import dataclass
from math import log
from typing import ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, summed
from lfd.agents.parts.bootstrapping import IMPROVING, WARMUP, TwinCritics, TwinCriticsConfig
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import NonNegative, Share
from lfd.losses import entropy, soft_value, take
from lfd.nets import Encoder, Frozen, network

RANDOM_OUTPUTS = 32


@dataclass(frozen=True)
class SacConfig(TwinCriticsConfig):
    """A soft actor and critics, penalised for actions that the data do not show."""

    warmup: Share = 0.1
    """The share of the budget in which only the novelty penalty's predictor trains."""
    penalty: NonNegative = 1.0
    """The weight of the novelty penalty, which is scaled by its deviation on the training data."""
    entropy_share: Share = 0.3
    """The policy's entropy is tuned towards this share of a uniform policy's."""
    scale_to_returns: bool = True
    """Scale the entropy weight and the novelty penalty by the returns' standard deviation."""


class Rnd(nn.Module):
    """Random network distillation (Burda et al. 2019): a predictor's error, for every action."""

    def __init__(self, random: Encoder, predictor: Encoder, actions: int) -> None:
        super().__init__()
        self.random = Frozen(network(random, actions * RANDOM_OUTPUTS))
        self.predictor = network(predictor, actions * RANDOM_OUTPUTS)
        self.count: Tensor = nn.Buffer(torch.tensor(0))
        self.moments: Tensor = nn.Buffer(torch.zeros(2))

    def forward(self, observations: Tensor) -> Tensor:
        errors = self.predictor(observations) - self.random(observations)
        return errors.square().unflatten(1, (-1, RANDOM_OUTPUTS)).sum(-1)

    def observe(self, errors: Tensor) -> None:
        """Count a training batch's errors [B] towards the standard deviation."""
        self.count += 1
        self.moments += (torch.stack([errors, errors.square()]).mean(1) - self.moments) / self.count

    def deviation(self) -> Tensor:
        variance = self.moments[1] - self.moments[0].square()
        return torch.where(variance > 0, variance, 1).sqrt()


class Sac(TwinCritics):
    Config = SacConfig
    config: SacConfig
    paper: ClassVar = TwinCritics.paper | {"scale_to_returns": False, "learning_rate": 0.0003}

    def __init__(self, config: SacConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.novelty = Rnd(self.make_encoder(), self.make_encoder(), stats.num_actions)
        self.log_alpha = nn.Parameter(torch.zeros(1))
        self.unit = (stats.return_variance**0.5 or 1) if config.scale_to_returns else 1

    def phase(self, progress: float) -> int:
        return WARMUP if progress < self.config.warmup else IMPROVING

    def needs(self, progress: float) -> Needs:
        return Needs() if self.phase(progress) == WARMUP else super().needs(progress)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        warming_up = self.phase(progress) == WARMUP
        self.novelty.train(self.training and warming_up)
        if warming_up:
            return summed({"novelty": take(self.novelty(batch.observations), batch.actions)})

        (ahead,), alpha = batch.ahead, self.unit * self.log_alpha.detach().exp()
        inputs = self.trunk(batch.observations)
        pi, q = self.pi(inputs), self.critics(inputs)
        with torch.no_grad():
            penalties, next_penalties = self._penalties(batch)
            next_q = self.target(ahead.observations).amin(-1) - next_penalties
            next_value = soft_value(self.pi(self.trunk(ahead.observations)), next_q, alpha)
            targets = ahead.rewards + ahead.discounts * next_value
        taken, entropies = take(q, batch.actions), entropy(pi.detach())
        errors = taken - targets[:, None]
        wanted_entropy = self.config.entropy_share * log(self.stats.num_actions)
        losses = {
            "td": errors.square().sum(-1),
            "pi": -soft_value(pi, q.detach().amin(-1) - penalties, alpha),
            "alpha": self.log_alpha * (entropies - wanted_entropy),
        }
        metrics = {"q": taken, "alpha": alpha, "entropy": entropies}
        metrics["penalty"] = take(penalties, batch.actions)
        return summed(losses, priorities=errors.abs().mean(-1), scores=pi, metrics=metrics)

    def _penalties(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """For every action, now and n steps on."""
        now, then = self.novelty(batch.observations), self.novelty(batch.ahead[0].observations)
        if self.training:
            self.novelty.observe(take(now, batch.actions))
        scale = self.unit * self.config.penalty / self.novelty.deviation()
        return scale * now, scale * then
