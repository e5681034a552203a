"""Rank a run's players without playing."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from lfd.agents.base import Agent
from lfd.agents.players import RecurrentPlayer
from lfd.batch import Needs
from lfd.common.errors import LfdError
from lfd.common.settings import check_value
from lfd.data.transitions import Transitions
from lfd.inference import first_encoder
from lfd.nets import shared_features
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
    trust_code: bool = False,
    agent: type[Agent] | None = None,
) -> dict[str, Any]:
    """Estimate the players' returns from the recordings alone, by fitted Q evaluation.

    Args:
        run: The run's folder.
        player: One of the agent's players; by default every one.
        dataset: The recordings; by default those that the run was trained on.
        samples: How many of their steps to use at most, evenly spaced.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: The class of your own that the run was trained with.
    """
    check_value("samples", samples, 100, 200_000)
    opened = Run(run, trust_code)
    trained, stats = opened.agent(agent), opened.stats
    source = Dataset(dataset or opened.config["dataset"]["path"])
    if source.game != stats.game:
        raise LfdError(f"{source.path}: holds {source.game}; use a --dataset of {stats.game}")
    view = {name: getattr(stats, name) for name in (*STATED, "sprite_model")}
    data = Transitions(source, "all", aligned_steps=True, **view, **RETURN)  # type: ignore[arg-type]
    players = list(trained.players()) if player in (None, "all") else [own_player(trained, player)]
    indices = np.linspace(0, len(data) - 1, min(samples, len(data))).astype(np.int64)
    read = _read(opened, trained, players, data, indices)

    features = components(torch.cat([read["now"], read["next"]]), COMPONENTS).chunk(2)
    policies = torch.stack([read["demonstrators"], *(read[f"player {name}"] for name in players)])
    theirs, *ours = fitted_q(features[0], features[1], read, policies).mean(1).tolist()
    return {
        "run": str(run),
        "game": stats.game,
        "observation": stats.observation,
        "online_frames": opened.config["online_frames"],
        "samples": len(indices),
        "demonstrators": theirs,
        "players": dict(zip(players, ours, strict=True)),
    }


@torch.no_grad()
def _read(
    run: Run, agent: Agent, players: list[str], data: Transitions, indices: np.ndarray
) -> dict[str, Tensor]:
    """The steps, their features, and each policy's probabilities in the next states."""
    encoder = first_encoder(agent)
    if any(isinstance(agent.players()[name], RecurrentPlayer) for name in players):
        raise LfdError(f"{run.path}: has a memory, which this cannot fill; use lfd evaluate")
    needs, actions = Needs(n_steps=(1,), past_actions=agent._remembered()), len(data.actions)
    columns = defaultdict(list)
    for start in progress_bar(range(0, len(indices), BATCH_SIZE), desc="estimate"):
        batch = data.gather(indices[start : start + BATCH_SIZE], needs)
        (ahead,) = batch.ahead
        with shared_features():
            parts = {"now": encoder(batch.observations), "next": encoder(ahead.observations)}
            state = ahead.observations, ahead.past_actions
            parts |= {f"player {name}": agent.players()[name](*state) for name in players}
        parts |= {"actions": batch.actions, "rewards": ahead.rewards, "discounts": ahead.discounts}
        parts["demonstrators"] = torch.eye(actions)[ahead.actions]
        for name in players:
            if parts[f"player {name}"].shape[1] != actions:
                raise LfdError(f"{run.path}: chooses options, not single actions; use lfd evaluate")
        for name, part in parts.items():
            columns[name].append(part)
    return {name: torch.cat(column) for name, column in columns.items()}


def fitted_q(
    features: Tensor, next_features: Tensor, steps: dict[str, Tensor], policies: Tensor
) -> Tensor:
    """Each policy's value in the next states, by fitted Q evaluation (Le et al. 2019).

    Q(s, a) = φ(s) · (w + w_a) is linear, so one factorisation serves every policy. Shapes: features
    [N, F]; the steps' actions, rewards and discounts [N]; policies [P, N, A] -> values [P, N].
    """
    rewards, discounts = steps["rewards"], steps["discounts"]
    weighting = _with_one(policies).mT.contiguous()
    codes = _with_one(one_hot(steps["actions"], policies.shape[-1]).float())
    design = (codes[:, :, None] * features[:, None]).flatten(1)
    gram = (design.T @ design).double() / len(design)
    factor = torch.linalg.cholesky(gram + RIDGE * torch.eye(len(gram)))
    # Off-policy iteration can diverge, so values stay within what the rewards allow.
    horizon = 1 / max(1 - float(discounts.max()), 1 / ITERATIONS)
    low, high = min(0, float(rewards.min())) * horizon, max(0, float(rewards.max())) * horizon
    # A row of the design is mostly zeros, so each action's part sums over its own steps alone.
    parts = [(rows, features[rows]) for rows in (code.nonzero()[:, 0] for code in codes.T)]
    values = torch.zeros(policies.shape[:2])
    for _ in range(ITERATIONS):
        targets = (rewards + discounts * values) / len(features)
        moments = torch.cat([targets[:, rows] @ own for rows, own in parts], dim=1)
        weights = torch.cholesky_solve(moments.double().T, factor).T.float()
        q = weights.reshape(-1, features.shape[1]) @ next_features.T
        values = (q.view_as(weighting) * weighting).sum(1).clamp(low, high)
    return values


def components(features: Tensor, count: int) -> Tensor:
    """[N, F] -> a constant and at most `count` principal components, each of variance 1."""
    left, sizes, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    real = sizes[:count] > 1e-4 * sizes[0]
    return _with_one(left[:, :count][:, real] * len(features) ** 0.5)


def _with_one(columns: Tensor) -> Tensor:
    return pad(columns, (1, 0), value=1)
