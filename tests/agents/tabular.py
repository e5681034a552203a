"""A problem of two states and four actions, whose values can be worked out by hand.

    action                     0          1      2      3
    START  demonstrator        1/2        1/4    1/8    1/8
           outcome             to RISKY   1      0      0
    RISKY  demonstrator        1/2        1/8    1/4    1/8
           outcome             0          0      4      0

A number is a reward that ends the game, and γ is 1/2. The demonstrator plays RISKY badly, so
action 1 is the best for them at START, while action 0 is the best for a perfect player.
"""

import numpy as np
import torch
from torch import nn

from tests.helpers import dataset, episode

START, RISKY, END = 0, 1, 2
BETA = np.array([[1 / 2, 1 / 4, 1 / 8, 1 / 8], [1 / 2, 1 / 8, 1 / 4, 1 / 8]])
Q_BETA = np.array([[1 / 2 * (1 / 4 * 4), 1, 0, 0], [0, 0, 4, 0]])
V_BETA = np.array([1 / 2 * 1 / 2 + 1 / 4 * 1, 1 / 4 * 4])
Q_BEST = np.array([[1 / 2 * 4, 1, 0, 0], [0, 0, 4, 0]])
BEST_ACTIONS = [0, 2]

SETTINGS = {
    **{"frame_skip": 1, "history": 1, "pooling": "none", "reward": "raw", "discount": 0.5},
    **{"fold": "1/2", "batch_size": 24, "sampler": "uniform", "random_shift": 0},
    **{"steps": 200, "learning_rate": 0.02, "schedule": "cosine", "weight_decay": 0.0},
    **{"label": "raw", "action_delay": 0, "temperature": 1.0, "epsilon": 0.0},
    **{"label_window": 1, "success_weight": 1.0, "members": 1, "hold_fire": False},
    "prior_correction": 0.0,
    "stall_steps": 0,
    "tensorboard": False,
}
"""A batch is all 24 training steps, so gradients are exact."""


def record(folder):
    """Sixteen games in just the demonstrator's proportions, and the same again to hold out."""
    keys = (0, 1, 3, 4)  # Breakout's four actions
    games = [([0, 4 * (a == 2)], [0, keys[a]]) for a in (0, 0, 0, 0, 1, 2, 2, 3)]
    games += [([1 * (a == 1)], [keys[a]]) for a in (1, 1, 1, 1, 2, 2, 3, 3)]
    episodes = [
        episode(rewards, actions, shades=[*range(len(actions)), END], game="breakout")
        for rewards, actions in games
        for _ in range(2)
    ]
    return dataset(folder, *episodes)


class Table(nn.Module):
    """An encoder with free features for each state, which a picture's shade names."""

    features = 16

    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(3, self.features) / 2)

    def forward(self, observations):
        return self.rows[observations[:, -1, 0, 0].long()]


def states(agent):
    """START and RISKY, as players take them."""
    observations = torch.tensor([START, RISKY], dtype=torch.uint8).view(2, 1, 1, 1)
    past = torch.zeros(2, agent.needs(1.0).past_actions, dtype=torch.int64)
    return observations.expand(2, 1, 84, 84), past


def policy(agent, player):
    return agent.players()[player](*states(agent)).numpy()


def value(agent, name):
    return agent.values(*states(agent))[name].mean.numpy()


def exact_q(probabilities):
    """Q of any policy [2, 4]."""
    return np.array([[1 / 2 * 4 * probabilities[RISKY, 2], 1, 0, 0], [0, 0, 4, 0]])


def worth(probabilities):
    """The value of START under any policy: 1/2 for the demonstrator's, and 2 at best."""
    return probabilities[START] @ exact_q(probabilities)[START]
