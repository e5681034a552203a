"""A probabilistic ensemble, and a planner that runs particles through it (PETS, Chua et al. 2018).

The state is a frozen clone's features, and the action sequences are drawn from the clone.

Claims: the ensemble predicts held-out features better than one member does, and than supposing
that nothing changes; and the planner scores more than the clone. It never asks the emulator what
would happen, as `lfd evaluate --lookahead` does.
"""

from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, silu, softplus

import lfd
from lfd.data import serial_means

MEMBERS, HIDDEN, BATCH = 5, 128, 64
LOG_VARIANCES = -10.0, 0.5
SEQUENCES, HORIZON, DISCOUNT = 8, 5, 0.95


def bounded(log_variance: Tensor, low: float, high: float) -> Tensor:
    return low + softplus(high - softplus(high - log_variance) - low)


def gaussian_loss(error: Tensor, log_variance: Tensor) -> Tensor:
    """The negative log-likelihood less its constant, for each feature."""
    return (error.square() * (-log_variance).exp() + log_variance) / 2


def penalised(rewards: Tensor, means: Tensor, caution: float) -> Tensor:
    """The reward less λ times the members' deviation: [MEMBERS, B], [MEMBERS, B, F] -> [B]."""
    deviation = (means - means.mean(0)).square().mean((0, 2)).sqrt()
    return rewards.mean(0) - caution * deviation


class Layer(nn.Module):
    """A dense layer for each member: [MEMBERS, B, inputs] -> [MEMBERS, B, outputs]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBERS, inputs, outputs) / (2 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Ensemble(nn.Module):
    def __init__(self, features: int, num_actions: int) -> None:
        super().__init__()
        self.features, self.num_actions = features, num_actions
        self.first, self.second = Layer(features + num_actions, HIDDEN), Layer(HIDDEN, HIDDEN)
        self.last = Layer(HIDDEN, 2 * features + 1)
        self.beta = nn.Linear(features, num_actions)  # the clone itself takes only observations

    def forward(self, x: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[MEMBERS, B, ...]: the mean and log variance of the features' change, and the reward."""
        hidden = silu(self.first(torch.cat([x, one_hot(actions, self.num_actions)], -1)))
        mean, raw, reward = self.last(silu(self.second(hidden))).split(self.features, -1)
        return mean, bounded(raw, *LOG_VARIANCES), reward[..., 0]

    def step(self, particles: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next particles, the mean changes and the rewards. A particle keeps its member."""
        mean, log_variance, rewards = self(particles, actions.expand(MEMBERS, -1))
        return particles + mean + (log_variance / 2).exp() * torch.randn_like(mean), mean, rewards

    def plan(self, x: Tensor, probs: Tensor, caution: float) -> Tensor:
        """The first action of each state's best sequence: [B, F], [B, A] -> one-hot [B, A]."""
        first = probs.multinomial(SEQUENCES, replacement=True)
        particles = x.repeat_interleave(SEQUENCES, 0).expand(MEMBERS, -1, -1)
        actions, returns = first.flatten(), torch.zeros(first.numel())
        for t in range(HORIZON):
            particles, means, rewards = self.step(particles, actions)
            returns = returns + DISCOUNT**t * penalised(rewards, means, caution)
            actions = self.beta(particles.mean(0)).softmax(-1).multinomial(1)[:, 0]
        best = returns.view_as(first).argmax(1, keepdim=True)
        return one_hot(first.gather(1, best)[:, 0], self.num_actions).float()


def train(
    model: Ensemble, x: Tensor, actions: Tensor, rewards: Tensor, left: Tensor, steps: int
) -> None:
    going = left.nonzero()[:, 0]
    resamples = going[torch.randint(len(going), (MEMBERS, len(going)))]
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        now = resamples[:, torch.randint(len(going), (BATCH,))]
        state, taken = x[now], actions[now]
        mean, log_variance, reward = model(state, taken)
        loss = (
            gaussian_loss(x[now + 1] - state - mean, log_variance).mean()
            + (reward - rewards[now]).square().mean()
            + cross_entropy(model.beta(state).flatten(0, 1), taken.flatten())
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    model.requires_grad_(False)


def main(
    run: tyro.conf.Positional[Path],
    dataset: tyro.conf.Positional[Path],
    steps: int = 8000,
    caution: float = 0.5,
    episodes: int = 16,
    max_frames: int = 18_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Learn how a clone's features move, and play by imagining them.

    Args:
        run: A clone's folder. It must have held some episodes out.
        dataset: The folder of the dataset that it was trained on.
        steps: Gradient steps.
        caution: λ, the price of the members' disagreement.
        episodes: Games for each of two players.
        max_frames: The longest game.
        seed: Of the weights and the draws.
    """
    torch.manual_seed(seed)
    clone = lfd.load(run)

    def read(split: Literal["train", "validation"]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        data = clone.make_data(dataset, split).in_order(clone.features)
        return data.observations, data.actions, data.ahead[0].rewards, data.extras["steps_left"]

    features, actions, rewards, left = read("train")
    centre, scale = features.mean(0), features.var(0).mean().sqrt()
    model = Ensemble(features.shape[1], len(clone.actions))
    train(model, (features - centre) / scale, actions, rewards, left, steps)

    mean_reward = rewards.mean()
    features, actions, rewards, left = read("validation")
    x, now = (features - centre) / scale, (left >= HORIZON).nonzero()[:, 0]
    forecasts, errors = x[now].expand(MEMBERS, -1, -1), {}
    for t in range(HORIZON):
        _, means, guessed = model.step(forecasts, actions[now + t])
        forecasts = forecasts + means  # without the particles' noise, which would count as error
        guesses = {"ensemble": forecasts.mean(0), "one member": forecasts[0], "baseline": x[now]}
        if t in (0, HORIZON - 1):
            errors[f"features at step {t + 1}"] = {
                name: (guess - x[now + t + 1]).square().mean(1) for name, guess in guesses.items()
            }
        if t == 0:
            paid = zip(guesses, (guessed.mean(0), guessed[0], mean_reward), strict=True)
            errors["reward"] = {name: (guess - rewards[now]).square() for name, guess in paid}
    figures = {what: serial_means(by, ("ensemble", "baseline")) for what, by in errors.items()}
    print(f"Squared error on {len(now):,} held-out steps. Baseline: no change, and the mean reward")
    print(*(f"{what}:\n{table}" for what, table in figures.items()), sep="\n")

    planner = clone.adjusted(lambda x, prior: model.plan((x - centre) / scale, prior, caution))
    policies = {"clone": clone, "planner": planner}
    # One worker, since the planner draws from the generator of this process.
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames, workers=1)
    print(comparison["text"])
    return figures | {"gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
