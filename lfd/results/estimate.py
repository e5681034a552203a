"""Rank a run's players without playing."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lfd.agents.base import Agent
from lfd.agents.players import RecurrentPlayer
from lfd.batch import Needs
from lfd.common.errors import LfdError
from lfd.common.settings import check_value
from lfd.data.transitions import Transitions
from lfd.nets.encoders import Encoder
from lfd.parallel import progress_bar
from lfd.results.policies import STATED
from lfd.runs.run import Run, own_player
from lfd.store.dataset import Dataset

COMPONENTS, BATCH_SIZE = 64, 128
RETURN = {"reward": "clip", "life_cost": 1.0, "discount": 0.95}
RIDGE = 1e-3
"""The L2 penalty for each sample. It shrinks the Q of a rare action towards the state's mean."""
ITERATIONS = 200


def estimate(
    run: str | Path,
    *,
    player: str | None = None,
    dataset: str | Path | None = None,
    samples: int = 20_000,
    agent: type[Agent] | None = None,
) -> dict[str, Any]:
    """Estimate the players' returns from the recordings alone, by fitted Q evaluation.

    Args:
        run: The run's folder.
        player: One of the agent's players; by default every one.
        dataset: The recordings; by default those that the run was trained on.
        samples: How many of their steps to use at most, evenly spaced.
        agent: The class of your own that the run was trained with.
    """
    check_value("samples", samples, 100, 200_000)
    opened = Run(run)
    trained, stats = opened.agent(agent), opened.stats
    source = Dataset(dataset or opened.config["dataset"]["path"])
    if source.game != stats.game:
        raise LfdError(f"{source.path}: holds {source.game}; use a --dataset of {stats.game}")
    view = {name: getattr(stats, name) for name in (*STATED, "sprite_model")}
    data = Transitions(source, "all", aligned_steps=True, **view, **RETURN)  # type: ignore[arg-type]
    players = list(trained.players()) if player in (None, "all") else [own_player(trained, player)]
    indices = np.linspace(0, len(data) - 1, min(samples, len(data))).astype(np.int64)
    read = _read(opened, trained, players, data, indices)

    now, following = components(torch.cat([read["now"], read["following"]]), COMPONENTS).chunk(2)
    steps = read["actions"], read["rewards"], read["discounts"]
    critic = FittedQ(now, *steps, following, stats.num_actions)

    def value(probabilities: Tensor) -> float:
        return float(critic.values(critic.fit(probabilities), following, probabilities).mean())

    return {
        "run": str(run),
        "game": stats.game,
        "observation": stats.observation,
        "online_frames": opened.config["online_frames"],
        "samples": len(indices),
        "demonstrators": value(read["demonstrators"]),
        "players": {name: value(read[f"player {name}"]) for name in players},
    }


@torch.no_grad()
def _read(
    run: Run, agent: Agent, players: list[str], data: Transitions, indices: np.ndarray
) -> dict[str, Tensor]:
    """The steps, their features, and each policy's probabilities in the states that they lead to."""
    encoder = next((part for part in agent.modules() if isinstance(part, Encoder)), None)
    if encoder is None:
        raise LfdError(f"{run.path}: has no encoder from make_encoder; use lfd evaluate")
    if any(isinstance(agent.players()[name], RecurrentPlayer) for name in players):
        raise LfdError(
            f"{run.path}: has a memory, which single steps do not show; use lfd evaluate"
        )
    needs, actions = Needs(n_steps=(1,), past_actions=agent._remembered()), len(data.actions)
    columns = defaultdict(list)
    for start in progress_bar(range(0, len(indices), BATCH_SIZE), desc="estimate"):
        batch = data.gather(indices[start : start + BATCH_SIZE], needs)
        (ahead,) = batch.ahead
        parts = {"now": encoder(batch.observations), "following": encoder(ahead.observations)}
        parts |= {"actions": batch.actions, "rewards": ahead.rewards, "discounts": ahead.discounts}
        parts["demonstrators"] = torch.eye(actions)[ahead.actions]
        for name in players:
            parts[f"player {name}"] = agent.players()[name](ahead.observations, ahead.past_actions)
            if parts[f"player {name}"].shape[1] != actions:
                raise LfdError(f"{run.path}: chooses options, not single actions; use lfd evaluate")
        for name, part in parts.items():
            columns[name].append(part)
    return {name: torch.cat(column) for name, column in columns.items()}


class FittedQ:
    """Q(s, a) = φ(s) · (w + w_a). One factorisation serves every policy.

    Shapes: features and next_features [N, F]; actions, rewards and discounts [N].
    """

    def __init__(
        self,
        features: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_features: Tensor,
        num_actions: int,
    ) -> None:
        self.rewards, self.discounts, self.next_features = rewards, discounts, next_features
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

    def fit(self, next_probabilities: Tensor) -> Tensor:
        """The weights [1 + A, F] of the policy with these probabilities [N, A] in the next states."""
        weights = torch.zeros(self.codes.shape[1], self.features.shape[1])
        for _ in range(ITERATIONS):
            following = self.values(weights, self.next_features, next_probabilities)
            targets = self.rewards + self.discounts * following
            moments = (self.codes * targets[:, None]).T @ self.features / len(targets)
            solved = torch.cholesky_solve(moments.double().view(-1, 1), self.factor)
            weights = solved.float().view_as(weights)
        return weights

    def values(self, weights: Tensor, features: Tensor, probabilities: Tensor) -> Tensor:
        """Σ π(b) Q(s, b), within what the rewards allow: off-policy iteration can diverge."""
        return (features @ weights.T * _with_one(probabilities)).sum(-1).clamp(*self.bounds)


def components(features: Tensor, count: int) -> Tensor:
    """[N, F] -> a constant and at most `count` principal components, each of variance 1."""
    left, sizes, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    real = sizes[:count] > 1e-4 * sizes[0]
    return _with_one(left[:, :count][:, real] * len(features) ** 0.5)


def _with_one(columns: Tensor) -> Tensor:
    return torch.cat([torch.ones(len(columns), 1), columns], dim=1)
