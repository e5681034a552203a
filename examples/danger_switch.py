"""A safety critic that overrules a policy (Srinivasan et al. 2020, "Learning to be Safe").

D(s, a) is the discounted probability of losing a life, or a point. Recordings hold only tens of
deaths, and none for the actions not taken, so the emulator is branched for every action.

Claim: dropping the actions whose D is above a threshold makes the clone score more.
"""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn

import lfd

SPACING_STEPS, HOLD_STEPS = 16, 3
"""The steps between two branchings of the clone's game, and how long a branch holds its action."""
HIDDEN, BATCH_SIZE, TARGET_STEPS = 128, 256, 40


def danger_target(lost: Tensor, next_probs: Tensor, next_danger: Tensor, decay: float) -> Tensor:
    """ℓ + (1 − ℓ) γ Σ π(b | s′) D(s′, b): [B], [B, A], [B, A] -> [B]."""
    return lost + (1 - lost) * decay * (next_probs * next_danger).sum(-1)


def switch(probs: Tensor, danger: Tensor, threshold: float) -> Tensor:
    """π among the safe actions, or the safest action if it has none: [B, A] twice -> [B, A]."""
    safe = probs * (danger < threshold)
    left, safest = safe.sum(-1, keepdim=True), torch.eye(danger.shape[-1])[danger.argmin(-1)]
    return torch.where(left > 0, safe / left, safest)


def holding(action: int) -> Callable[[np.ndarray], int]:
    return lambda observation: action


def play(
    clone: lfd.TrainedPolicy,
    env: lfd.HybridEnv,
    start: tuple[np.ndarray, dict[str, Any]],
    choose: Callable[[np.ndarray], int],
    steps: int,
) -> tuple[list[Tensor], tuple[np.ndarray, dict[str, Any]] | None]:
    """Gives the transitions' columns, and where the game stands, or None once it is over."""
    observations, info, actions, lost = [start[0]], start[1], [], []
    for _ in range(steps):
        lives = info["lives"]
        actions.append(choose(observations[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        lost.append(float(info["lives"] < lives or reward < 0 or (terminated and reward <= 0)))
        if over := terminated or truncated:
            break
    features = clone.features(np.stack(observations))
    probs = torch.from_numpy(clone.probabilities(np.stack(observations)))
    columns = [features[:-1], torch.tensor(actions), torch.tensor(lost), features[1:], probs[1:]]
    return columns, None if over else (observation, info)


def fit(transitions: list[Tensor], decay: float, steps: int) -> nn.Module:
    """Features -> the logits of D, by temporal differences."""
    features, actions, lost, next_features, next_probs = transitions
    width, last = features.shape[1], nn.Linear(HIDDEN, next_probs.shape[1])
    nn.init.constant_(last.bias, -3)  # danger then spreads back from the deaths alone
    critic = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, HIDDEN), nn.ReLU(), last)
    optimizer = torch.optim.AdamW(critic.parameters(), 1e-3, weight_decay=0.1, fused=True)
    for step in range(steps):
        if step % TARGET_STEPS == 0:
            target = deepcopy(critic).requires_grad_(False)
        rows = torch.randint(len(actions), (BATCH_SIZE,))
        next_danger = target(next_features[rows]).sigmoid()
        wanted = danger_target(lost[rows], next_probs[rows], next_danger, decay)
        logits = critic(features[rows]).gather(1, actions[rows, None])[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return critic.requires_grad_(False)


def main(
    run: tyro.conf.Positional[Path],
    frames: int = 160_000,
    steps: int = 3000,
    decay: float = 0.98,
    threshold: float = 0.5,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Learn a clone's danger, and score it with and without the switch.

    Args:
        run: A clone's folder.
        frames: To play, the branches' included.
        steps: The critic's gradient steps.
        decay: D's discount for a step. Lives are counted up to 30 steps after the fatal move.
        threshold: Actions with this D or more are dropped.
        episodes: Games to score each policy by.
        max_frames: Cut those games short.
        seed: Of the critic, and of the games that it learns from.
    """
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    clone = lfd.load(run)
    stateless = lfd.load(run, stall_steps=0)  # D sees no past actions, so its π must not either
    env, branch = clone.make_env(), clone.make_env()

    own, branched, now = [], [], None
    while (played := env.online_frames + branch.online_frames) < frames:
        if now is None:
            now = env.reset(seed=int(random.integers(2**32)))
            clone.reset(int(random.integers(2**32)))
        state = env.save()
        for action in range(len(clone.actions)):
            start = branch.reset(seed=int(random.integers(2**32)), options={"state": state})
            branched.append(play(stateless, branch, start, holding(action), HOLD_STEPS)[0])
        columns, now = play(stateless, env, now, clone, SPACING_STEPS)
        own.append(columns)
    critic = fit([torch.cat(column) for column in zip(*own, *branched, strict=True)], decay, steps)

    def cautious(features: Tensor, probs: Tensor) -> Tensor:
        return switch(probs, critic(features).sigmoid(), threshold)

    _, _, lost, features, probs = map(torch.cat, zip(*own, strict=True))
    overruled = (probs - cautious(features, probs)).relu().sum(-1).mean().item()
    print(f"{played:,} frames were played, and the clone's own games had {lost.sum():.0f} losses.")
    print(f"The switch would have overruled {overruled:.1%} of their steps.\n")

    policies = {"clone": clone, "danger-switch": clone.adjusted(cautious, played)}
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    return {"online_frames": played, "overruled": overruled, "gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
