"""One encoder under the demonstrators' policy, values and rewards."""

from torch import Tensor, nn

from lfd.nets.encoders import Encoder
from lfd.nets.heads import ActionGate, ActionIn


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

    def value(self, observations: Tensor) -> Tensor:
        return self.v(self.encoder(observations))[:, 0]
