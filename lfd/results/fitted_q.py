"""Fitted Q evaluation (Le et al. 2019), linear in fixed features."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

RIDGE = 1e-3
"""For each sample. An action that the data rarely show is drawn towards the state's mean."""
ITERATIONS = 200


class FittedQ:
    """Q(s, a) = φ(s) · (w + w_a). One factorisation serves every policy.

    Shapes: features and later_features [N, F]; actions, rewards and discounts [N].
    """

    def __init__(
        self,
        features: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        later_features: Tensor,
        num_actions: int,
    ) -> None:
        self.rewards, self.discounts, self.later_features = rewards, discounts, later_features
        self.features = features
        self.codes = _with_one(one_hot(actions, num_actions).float())
        design = (self.codes[:, :, None] * features[:, None]).flatten(1)
        gram = (design.T @ design).double() / len(design)
        self.factor = torch.linalg.cholesky(gram + RIDGE * torch.eye(len(gram)))
        horizon = 1 / max(1 - float(discounts.max()), 1 / ITERATIONS)
        self.bounds = (
            min(0, float(rewards.min())) * horizon,
            max(0, float(rewards.max())) * horizon,
        )

    def fit(self, later_chances: Tensor) -> Tensor:
        """The weights [1 + A, F] of the policy with these chances [N, A] in the later states."""
        weights = torch.zeros(self.codes.shape[1], self.features.shape[1])
        for _ in range(ITERATIONS):
            later = self.values(weights, self.later_features, later_chances)
            targets = self.rewards + self.discounts * later
            moments = (self.codes * targets[:, None]).T @ self.features / len(targets)
            solved = torch.cholesky_solve(moments.double().view(-1, 1), self.factor)
            weights = solved.float().view_as(weights)
        return weights

    def values(self, weights: Tensor, features: Tensor, chances: Tensor) -> Tensor:
        """Σ π(b) Q(s, b), within what the rewards allow: off-policy iteration can diverge."""
        return (features @ weights.T * _with_one(chances)).sum(-1).clamp(*self.bounds)


def components(features: Tensor, count: int) -> Tensor:
    """[N, F] -> a constant and at most `count` principal components, each of variance 1."""
    left, sizes, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    real = sizes[:count] > 1e-4 * sizes[0]
    return _with_one(left[:, :count][:, real] * len(features) ** 0.5)


def _with_one(columns: Tensor) -> Tensor:
    return torch.cat([torch.ones(len(columns), 1), columns], dim=1)
