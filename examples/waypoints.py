"""Values of goals, by hindsight (HER, Andrychowicz et al. 2017), and a planner over waypoints that
they join (SoRB, Eysenbach et al. 2019).

Claims: Q tells how many steps apart two held-out images lie, better than their distance does;
and heading for the planner's waypoint scores more than a clone that has no goal. It suits games
whose images recur, as those of Montezuma's Revenge do.

It writes distances.png.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import tyro
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy

import lfd
from lfd.data import Transitions, serial_means

COMPONENTS, HIDDEN, BATCH = 256, 128, 128
DISCOUNT, HORIZON = 0.85, 10
"""Of Q, which need see no further than the furthest goal in hindsight."""
PATIENCE = 0.99
"""The planner's discount. Under Q's, a point a hundred steps away would be worth nothing."""


def goal_target(reached: Tensor, survival: Tensor, next_q: Tensor, discount: float) -> Tensor:
    """u + (1 − u)·γ·c·max Q̄(s′, ·, g), from next_q [B, A]."""
    return torch.where(reached, 1, discount * survival * next_q.amax(-1))


def steps_to_go(q: Tensor, discount: float) -> Tensor:
    return 1 + q.clamp(min=1e-6).log() / math.log(discount)


def waypoint_values(points: Tensor, arrival: Tensor, onward: Tensor) -> Tensor:
    """W + M·U for each waypoint. Where M is 0 there is no edge, and so no value."""
    return (points + arrival * onward).where(arrival > 0, -math.inf)


def solve(points: Tensor, arrival: Tensor) -> Tensor:
    """The fixed point of Uᵢ = maxⱼ Wᵢⱼ + Mᵢⱼ·Uⱼ in a graph [N, N] without loops; 0 at an end."""
    onward = torch.zeros(len(points))
    for _ in points:
        onward = waypoint_values(points, arrival, onward).amax(1).nan_to_num(neginf=0)
    return onward


def shrink(observations: Tensor) -> Tensor:
    return avg_pool2d(observations.float(), 2).flatten(1)


class Whitening:
    """Images as principal components of like size, so that a sprite counts as a room does."""

    def __init__(self, images: Tensor) -> None:
        some = images[:: 1 + len(images) // 8192].float()
        _, sizes, axes = torch.pca_lowrank(some, min(COMPONENTS, len(some)))
        self.mean, self.axes = some.mean(0), axes / (sizes / len(some) ** 0.5 + 1)

    def __call__(self, images: Tensor) -> Tensor:
        return torch.cat([(some - self.mean) @ self.axes for some in images.split(1024)])


def layer(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU())


class Network(nn.Module):
    def __init__(self, inputs: int, num_actions: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(layer(inputs), nn.Linear(HIDDEN, HIDDEN))
        self.pair = layer(3 * HIDDEN)
        self.value, self.advantage = nn.Linear(HIDDEN, 2), nn.Linear(HIDDEN, 2 * num_actions)
        self.points, self.policy = nn.Linear(HIDDEN, 1), nn.Linear(HIDDEN, num_actions)
        self.plain = nn.Sequential(layer(HIDDEN), nn.Linear(HIDDEN, num_actions))

    def forward(self, state: Tensor, goal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From embeddings [B, HIDDEN]: twin Q [B, 2, A], W [B], and the logits of π(· | s, g)."""
        pair = self.pair(torch.cat([state.expand_as(goal), goal - state, (goal - state).abs()], -1))
        q = self.value(pair)[..., None] + self.advantage(pair).unflatten(1, (2, -1)) / 4
        return (q - 2).sigmoid(), self.points(pair)[:, 0], self.policy(pair)

    @torch.no_grad()
    def estimates(self, state: Tensor, goal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The same with the lower twin, and with 0 for the actions that nobody would press."""
        q, points, logits = self(state, goal)
        likely = logits >= logits.amax(-1, keepdim=True) + math.log(0.3)
        return q.amin(1) * likely, points, logits


def hindsight(left: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Steps, and for each a goal that lies 1 to HORIZON steps on in the same life."""
    going = left.nonzero()[:, 0]
    now = going[torch.randint(len(going), (count,))]
    return now, now + 1 + (torch.rand(count) * left[now].clamp(max=HORIZON)).long()


def train(x: Tensor, data: lfd.Batch, num_actions: int, steps: int) -> Network:
    network = Network(x.shape[1], num_actions)
    target = deepcopy(network).requires_grad_(False)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    near, left, rewards = slice(BATCH // 2), data.extras["steps_left"], data.ahead[0].rewards
    draws = (each.split(BATCH) for each in hindsight(left, steps * BATCH))
    for step, (now, goal) in enumerate(zip(*draws, strict=True)):
        goal[BATCH // 2 :] = torch.randint(len(x), (BATCH // 2,))
        reached, actions = goal == now + 1, data.actions[now]
        next_q, next_points, _ = target.estimates(*target.embed(x[torch.stack([now + 1, goal])]))
        survival = (left[now + 1] > 0).float()
        wanted_q = goal_target(reached, survival, next_q, DISCOUNT)
        wanted_points = rewards[now] + ~reached * DISCOUNT * survival * next_points

        state, aim = network.embed(x[torch.stack([now, goal])])
        q, points, logits = network(state, aim)
        # Only for the goals in hindsight is it known which action led there.
        loss = (
            20 * (q[range(BATCH), :, actions] - wanted_q[:, None]).square().mean()
            + 20 * (points - wanted_points).square().mean()
            + cross_entropy(logits[near], actions[near])
            + cross_entropy(network.plain(state), actions)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            target.load_state_dict(network.state_dict())
    return network.requires_grad_(False)


class Planner:
    """Over waypoints [N, HIDDEN] in the order of play, and the rewards [N] won before each."""

    def __init__(self, network: Network, waypoints: Tensor, won: Tensor) -> None:
        self.network, self.waypoints, self.won = network, waypoints, won
        points, arrival, _ = map(torch.stack, zip(*map(self.edges, waypoints), strict=True))
        # Edges lead only forward, or a loop would pay for ever, and pay only where the score moved.
        self.arrival = arrival.triu(1)
        self.onward = solve(points * (won != won[:, None]), self.arrival)

    def edges(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """To each waypoint: W, M, which is 0 beyond the horizon, and the logits of going there."""
        q, points, logits = self.network.estimates(state, self.waypoints)
        steps = steps_to_go(q.amax(-1), DISCOUNT)
        return points, PATIENCE**steps * (steps <= HORIZON), logits

    def logits(self, state: Tensor) -> Tensor:
        points, arrival, logits = self.edges(state)
        if not arrival.any():
            return self.network.plain(state)
        # Waypoints from before the nearest one's rewards would promise those again.
        arrival = arrival * (self.won >= self.won[arrival.argmax()])
        return logits[waypoint_values(points, arrival, self.onward).argmax()]


def draw(true: Tensor, guesses: dict[str, Tensor], planner: Planner, path: Path) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, guess in guesses.items():
        quartiles = pd.Series(guess).groupby(true.numpy()).quantile([0.25, 0.5, 0.75]).unstack()
        left.plot(quartiles[0.5], label=name)
        left.fill_between(quartiles.index, quartiles[0.25], quartiles[0.75], alpha=0.2)
    left.axline((1, 1), slope=1, color="black", linestyle=":")
    left.set(xlabel="true steps", ylabel="predicted: median and quartiles", title="Held-out pairs")
    left.legend()
    right.imshow(planner.arrival > 0, cmap="gray_r")
    right.set(xlabel="to waypoint", ylabel="from", title="Edges. Off the diagonal: short cuts")
    figure.savefig(path)


def main(
    dataset: tyro.conf.Positional[Path],
    steps: int = 10_000,
    waypoints: int = 300,
    episodes: int = 12,
    max_frames: int = 3000,
    temperature: float = 0.5,
    life_terminal: bool = True,
    out: Path = Path("runs/waypoints"),
    seed: int = 0,
) -> dict[str, Any]:
    """Learn how far apart images lie, and play by a plan over those of the best recording.

    Args:
        dataset: The dataset's folder.
        steps: Gradient steps.
        waypoints: How many. They lie half a horizon apart, from the start of the game.
        episodes: Games for each of two players.
        max_frames: The longest game.
        temperature: Of the players.
        life_terminal: No goal lies past a lost life.
        out: The folder for the plot.
        seed: Of the weights and the draws.
    """
    torch.manual_seed(seed)
    data = Transitions(dataset, "train", history=1, life_terminal=life_terminal)
    validation = Transitions(dataset, "validation", history=1, life_terminal=life_terminal)
    training, held_out = (each.in_order(lambda x: shrink(x).byte()) for each in (data, validation))
    whiten = Whitening(training.observations)
    x, held_x = whiten(training.observations), whiten(held_out.observations)
    network = train(x, training, len(data.actions), steps)

    # The baseline gives the median steps of those training pairs that differ about as much.
    first, last = hindsight(training.extras["steps_left"], 8192)
    changes, order = (x[last] - x[first]).norm(dim=1).sort()
    gaps, edges = (last - first)[order], changes[256::256].contiguous()
    medians = gaps.view(-1, 256).median(1).values

    now, goal = hindsight(held_out.extras["steps_left"], 4096)
    now, goal = now[order := now.argsort()], goal[order]
    q = network.estimates(network.embed(held_x[now]), network.embed(held_x[goal]))[0]
    guesses = {
        "Q": steps_to_go(q.amax(-1), DISCOUNT).clamp(max=HORIZON),
        "distance": medians[torch.bucketize((held_x[goal] - held_x[now]).norm(dim=1), edges)],
        "constant": gaps.median().expand(len(now)),
    }
    errors = {name: (guess - (goal - now)).abs() for name, guess in guesses.items()}
    figures = {"steps": serial_means(errors, ("Q", "distance"))}
    print(f"Error in steps, for held-out images that lie 1 to {HORIZON} steps apart")
    print(figures["steps"])

    episode, score = (data.column(name)[training.indices] for name in ("episode", "score"))
    best = episode == episode[score.argmax()]
    route = slice(0, waypoints * (HORIZON // 2), HORIZON // 2)
    rewards = training.ahead[0].rewards[best].abs()
    won = rewards.cumsum(0) - rewards
    planner = Planner(network, network.embed(x[best][route]), won[route])
    out.mkdir(parents=True, exist_ok=True)
    draw(goal - now, {by: guesses[by] for by in ("Q", "distance")}, planner, out / "distances.png")

    def play(logits: Callable[[Tensor], Tensor], observation: np.ndarray) -> Tensor:
        state = network.embed(whiten(shrink(torch.tensor(observation)[None])))[0]
        return (logits(state) / temperature).softmax(-1)

    policies = {"no-goal": partial(play, network.plain), "planner": partial(play, planner.logits)}
    comparison = lfd.compare_policies(
        policies, dataset=dataset, history=1, episodes=episodes, max_frames=max_frames
    )
    print(comparison["text"])
    return figures | {"gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
