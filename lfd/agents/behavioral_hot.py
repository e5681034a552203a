"""`behavioral` with gated action codes, whose values also count the rest of the game's points."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import Tensor, nn

from lfd.agents.base import NO_SPRITES, Agent, LossOutput, RecipeConfig, Value, summed
from lfd.agents.parts.unknown_returns import UnknownReturns
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats, Needs
from lfd.common.settings import NonNegative, Range
from lfd.losses.policy import cross_entropy
from lfd.losses.value import Distance, regression
from lfd.nets.heads import ActionGate, Outcomes, hot_codes


@dataclass(frozen=True)
class BehavioralHotConfig(RecipeConfig):
    """The demonstrators' β, and V and Q of the discounted return plus a share of the long one."""

    input_dropout: Annotated[float, Range(0, 0.99), NO_SPRITES] = 0.0
    """The share of pixels dropped in training."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """The share of the convolutions' outputs dropped in training."""
    loss: Distance = "l2"
    """Of the errors of V and Q. `l1` learns medians, and `l2` means."""
    final_score_weight: NonNegative = 0.05
    """The weight of the points still to come in the whole game, over the mean score."""
    weight_by_expert: bool = False
    """Weigh β's loss by each episode's score over the mean score."""


class BehavioralHot(Agent):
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
        # A game whose long return is known has ended, so its discounted one is known too.
        self.unknown = UnknownReturns(stats, "final" if config.final_score_weight else "discounted")

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(1,))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        config, (ahead,) = self.config, batch.ahead
        beta, v, q, reward, _ = self.model(batch.observations, batch.actions)
        targets = batch.returns["discounted"] + config.final_score_weight * batch.returns["final"]
        known = batch.known[self.unknown.kinds[0]]
        losses = {
            "v": known * regression(v - targets, config.loss),
            "q": known * regression(q - targets, config.loss),
            "reward": (reward - ahead.rewards).square(),
            "beta": cross_entropy(beta, batch.targets),
        }
        if config.weight_by_expert:
            losses["beta"] = losses["beta"] * batch.expert_weights
        return summed(losses, scores=beta, metrics=self.unknown.shares(batch))

    def players(self) -> Mapping[str, Player]:
        return {"beta": self.sampling(self.model.policy), "q": self.greedy(self.model.q_values)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return {"v": Value(self.model.value(observations))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.model.beta]
