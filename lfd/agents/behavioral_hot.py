"""`behavioral` with gated action codes, whose values also count the rest of the game's points."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from lfd.agents.base import DropoutConfig, LossOutput, Players, summed
from lfd.agents.behavioral import Outcomes, OutcomesAgent
from lfd.batch import Batch, DataStats, ReturnKind
from lfd.common.settings import NonNegative
from lfd.losses import Distance, cross_entropy, regression
from lfd.nets import ActionGate, hot_codes


@dataclass(frozen=True)
class BehavioralHotConfig(DropoutConfig):
    """The demonstrators' β, and V and Q of the discounted return plus a share of the long one."""

    loss: Distance = "l2"
    """The loss on the errors of V and Q: `l1` learns medians, and `l2` means."""
    final_score_weight: NonNegative = 0.05
    """The weight of the points still to come in the whole game, over the mean score."""
    weight_by_expert: bool = False
    """Weigh the cloning loss by each episode's score over the mean score."""


class BehavioralHot(OutcomesAgent):
    Config = BehavioralHotConfig
    config: BehavioralHotConfig
    paper: ClassVar = {
        "reward": "scale",
        "loss": "l1",
        "input_dropout": 0.2,
        "dropout": 0.1,
        "discount": 0.995,
    }

    def __init__(self, config: BehavioralHotConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder = self.make_encoder(512, config.input_dropout, config.dropout)
        gate = ActionGate(encoder.features, hot_codes(stats.action_axes))
        self.model = Outcomes(encoder, gate, stats.num_actions)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        config, (ahead,) = self.config, batch.ahead
        beta, v, q, reward, _ = self.model(batch.observations, batch.actions)
        targets = batch.returns["discounted"] + config.final_score_weight * batch.returns["final"]
        # A game whose long return is known has ended, so its discounted one is known too.
        kind: ReturnKind = "final" if config.final_score_weight else "discounted"
        known = batch.known[kind]
        losses = {
            "v": known * regression(v - targets, config.loss),
            "q": known * regression(q - targets, config.loss),
            "reward": (reward - ahead.rewards).square(),
            "beta": cross_entropy(beta, batch.targets),
        }
        if config.weight_by_expert:
            losses["beta"] = losses["beta"] * batch.expert_weights
        return summed(losses, scores=beta, metrics=self._unknown_returns(batch, kind))

    def players(self) -> Players:
        return {"beta": self.sampling(self.model.policy), "q": self.greedy(self.model.q_values)}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.model.beta]
