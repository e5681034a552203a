"""One encoder that predicts the demonstrators' actions, returns, rewards and next features."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput, Players, RecipeConfig, Value, Values, summed
from lfd.batch import Batch, DataStats, Needs
from lfd.common.errors import LfdError
from lfd.losses import Distance, bcq_masked, cross_entropy, regression
from lfd.nets import ActionGate, ActionIn, Encoder, signed_codes

IMITATION_THRESHOLD = 0.3


@dataclass(frozen=True)
class BehavioralConfig(RecipeConfig):
    """The demonstrators' β, V and Q, helped by predicting the reward and the next features."""

    loss: Distance = "l1"
    """The loss on the errors of V. The loss on those of Q is always `l1`."""
    deterministic: bool = False
    """Regress the action as three numbers (fire, vertical, horizontal), not as probabilities."""
    squash: bool = False
    """With --deterministic, squash the three numbers towards -1, 0 and 1. It saturates easily."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.squash and not self.deterministic:
            raise LfdError("--squash applies to β's three numbers; add --deterministic")


class Outcomes(nn.Module):
    """β and V read the features. Q and the reward read `joint`, which adds the action."""

    def __init__(self, encoder: Encoder, joint: ActionIn | ActionGate, policy_outputs: int) -> None:
        super().__init__()
        self.encoder, self.joint = encoder, joint
        self.beta = nn.Linear(encoder.features, policy_outputs)
        self.v = nn.Linear(encoder.features, 1)
        self.q, self.reward = nn.Linear(joint.width, 1), nn.Linear(joint.width, 1)

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """β's outputs; V, Q and the reward, each [B]; and the joint features."""
        features = self.encoder(observations)
        joint = self.joint(features, actions)
        scalars = self.v(features), self.q(joint), self.reward(joint)
        return self.beta(features), *(scalar[:, 0] for scalar in scalars), joint

    def policy(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.beta(self.encoder(observations))

    def q_values(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.q(self.joint(self.encoder(observations)))[..., 0]


class OutcomesAgent(Agent):
    """What `behavioral` and `behavioral-hot` share."""

    model: Outcomes

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(1,))

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        return {"v": Value(self.model.v(self.model.encoder(observations))[:, 0])}


class Behavioral(OutcomesAgent):
    Config = BehavioralConfig
    config: BehavioralConfig
    paper: ClassVar = {"reward": "scale", "discount": 0.995}

    def __init__(self, config: BehavioralConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        encoder, self.codes = self.make_encoder(), signed_codes(stats.action_axes)
        joint = ActionIn(encoder.features, self.codes)
        outputs = self.codes.width if config.deterministic else stats.num_actions
        self.model = Outcomes(encoder, joint, outputs)
        self.next_features = nn.Linear(joint.width, encoder.features)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        beta, v, q, reward, joint = self.model(batch.observations, batch.actions)
        returns, known = batch.returns["discounted"], batch.known["discounted"]
        (ahead,) = batch.ahead
        with torch.no_grad():
            next_features = self.model.encoder(ahead.observations)
        losses = {
            "v": known * regression(v - returns, self.config.loss),
            "q": known * (q - returns).abs(),
            "reward": (reward - ahead.rewards).square(),
            "next_features": (self.next_features(joint) - next_features).abs().mean(-1),
        }
        if self.config.deterministic:
            losses["beta"] = (self._squashed(beta) - self.codes()[batch.labels]).abs().mean(-1)
        else:
            losses["beta"] = cross_entropy(beta, batch.targets)
        scores = self._nearness(beta) if self.config.deterministic else beta
        return summed(losses, scores=scores, metrics=self._unknown_returns(batch, "discounted"))

    def _squashed(self, axes: Tensor) -> Tensor:
        if not self.config.squash:
            return axes
        return ((100 * axes - 5).tanh() + (100 * axes + 5).tanh()) / 2

    def _nearness(self, axes: Tensor) -> Tensor:
        """[B, 3] -> [B, A]. The nearest code is the rounded one, wherever that is allowed."""
        axes = self._squashed(axes)
        joystick = torch.cat([axes[:, :1].abs(), axes[:, 1:]], -1)
        return -(joystick[:, None] - self.codes()).square().sum(-1)

    def _relative_q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        q = self.model.q_values(observations, past_actions)
        return q / q.abs().amax(-1, keepdim=True).clamp(min=1e-12)

    def _masked_q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        model, features = self.model, self.model.encoder(observations)
        q = model.q(model.joint(features))[..., 0]
        return bcq_masked(q, model.beta(features), IMITATION_THRESHOLD)

    def players(self) -> Players:
        policy = self.model.policy
        on_q = {"q": self.greedy(self.model.q_values), "q_softmax": self.sampling(self._relative_q)}
        if self.config.deterministic:
            return {"axes": self.greedy(lambda *state: self._nearness(policy(*state))), **on_q}
        return {**on_q, "imitation": self.greedy(self._masked_q), "beta": self.sampling(policy)}

    def _policy_heads(self) -> list[nn.Linear]:
        return [] if self.config.deterministic else [self.model.beta]
