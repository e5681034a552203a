"""Teach a network by a planner (expert iteration, Anthony et al. 2017), on the states that the
student itself reaches (DAgger, Ross et al. 2011). The planner's model is the emulator.

Claim: the futures' returns, as soft targets, teach better than the planner's choices, most of
which are no better than the others. Each student is a linear head on the frozen clone, and plays
without looking ahead. `lfd evaluate --lookahead` is the player that does look.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn

import lfd

DISCOUNT = 0.98
LIFE = 5.0
"""What a lost life costs, where any reward counts 1."""
HOLD_STEPS = 3
"""How long a try holds its action. After a single step, the clone mostly undoes it."""
PLAUSIBLE = 0.01
"""Only actions that the clone gives this probability are tried."""
SPACING_STEPS, ROUNDS, RIDGE = 6, 4, 0.25


def teacher(prior: Tensor, returns: Tensor, temperature: float) -> Tensor:
    """p(a) ∝ π(a) exp(Q(a) / τ), where Q is the mean of the tries: [B, A], [B, A, K] -> [B, A]."""
    return (prior.log() + returns.mean(-1) / temperature).softmax(-1)


def chosen_actions(prior: Tensor, returns: Tensor) -> Tensor:
    """The baseline's targets: the best action alone, and of equals the clone's favourite."""
    return torch.eye(prior.shape[-1])[(returns.mean(-1) + 1e-4 * prior).argmax(-1)]


class Student(nn.Linear):
    """Adds to the clone's logits, so it begins as the clone."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def logits(self, features: Tensor, prior: Tensor) -> Tensor:
        return (prior + 1e-8).log() + self(nn.functional.normalize(features))

    def play(self, features: Tensor, prior: Tensor) -> Tensor:
        return self.logits(features, prior).softmax(-1)

    def fit(self, features: Tensor, prior: Tensor, targets: Tensor) -> None:
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            errors = -(targets * self.logits(features, prior).log_softmax(-1)).sum()
            total = errors + RIDGE / 2 * self.weight.square().sum()
            optimizer.zero_grad()
            total.backward()
            return total.detach()

        optimizer.step(loss)


def try_futures(
    clone: lfd.TrainedPolicy,
    envs: list[lfd.HybridEnv],
    state: Any,
    first_actions: list[int],
    horizon: int,
    random: np.random.Generator,
) -> Tensor:
    """The return of playing each action and then following the clone, up to the horizon.

    The futures share their sticky actions and draws, so that they differ by the action alone.
    """
    seed, returns, running = int(random.integers(2**32)), torch.zeros(len(first_actions)), {}
    for index in range(len(first_actions)):
        running[index], info = envs[index].reset(seed=seed, options={"state": state})
    lives = info["lives"]
    for step in range(horizon):
        if step >= HOLD_STEPS:
            ends = clone.probabilities(np.stack([*running.values()])).cumsum(1)
            actions = (ends < random.random() * ends[:, -1:]).sum(1).tolist()
        else:
            actions = [first_actions[index] for index in running]
        for index, action in zip([*running], actions, strict=True):
            running[index], reward, terminated, truncated, info = envs[index].step(action)
            died = info["lives"] < lives or (terminated and reward <= 0)
            returns[index] += DISCOUNT**step * (np.sign(reward) - LIFE * died)
            if died or terminated or truncated:
                del running[index]
        if not running:
            break
    return returns


def main(
    run: tyro.conf.Positional[Path],
    frames: int = 200_000,
    horizon: int = 32,
    tries: int = 1,
    temperature: float = 1.0,
    episodes: int = 30,
    max_frames: int = 108_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Teach two students from the same futures, and score them beside the clone.

    Args:
        run: A clone's folder.
        frames: To play, the futures' included.
        horizon: A future's steps. They must span the time from a fatal move to the lost life.
        tries: For each action in each state.
        temperature: The teacher's: an action that is worth this much more is e times as likely.
        episodes: Games to score each policy by.
        max_frames: Cut those games short.
        seed: Of the games that are learnt from.
    """
    random = np.random.default_rng(seed)
    clone = lfd.load(run)
    stateless = lfd.load(run, stall_steps=0)  # so that one policy can serve all futures
    env, *copies = envs = [clone.make_env() for _ in range(1 + len(clone.actions))]
    observation, _ = env.reset(seed=int(random.integers(2**32)))
    shape = clone.features(observation).shape[1], len(clone.actions)
    soft, hard = Student(*shape, bias=False), Student(*shape, bias=False)
    student = clone.adjusted(soft.play)
    student.reset(int(random.integers(2**32)))

    lessons: list[tuple[Tensor, Tensor, Tensor]] = []
    played = 0
    for number in range(1, ROUNDS + 1):
        while played < frames * number / ROUNDS or not lessons:
            for _ in range(SPACING_STEPS):
                observation, _, terminated, truncated, _ = env.step(student(observation))
                if terminated or truncated:
                    observation, _ = env.reset()
                    student.reset()
            prior = torch.from_numpy(stateless.probabilities(observation)[0])
            tried = (prior >= PLAUSIBLE).nonzero()[:, 0].tolist()
            returns = torch.zeros(len(prior), tries)
            if len(tried) > 1:
                futures = stateless, copies, env.save(), tried, horizon, random
                found = torch.stack([try_futures(*futures) for _ in range(tries)], 1)
                returns[:] = prior[tried] @ found / prior[tried].sum()  # the untried are average
                returns[tried] = found
            lessons.append((clone.features(observation)[0], prior, returns))
            played = sum(each.online_frames for each in envs)
        features, priors, returns = map(torch.stack, zip(*lessons, strict=True))
        soft.fit(features, priors, teacher(priors, returns, temperature))
    hard.fit(features, priors, chosen_actions(priors, returns))
    mattered = int((np.ptp(returns.mean(-1).numpy(), axis=1) > temperature).sum())
    print(f"{played:,} frames gave {len(lessons):,} states; the action mattered in {mattered:,}.\n")

    policies = {
        "clone": clone,
        "soft-targets": clone.adjusted(soft.play, played),
        "chosen-actions": clone.adjusted(hard.play, played),
    }
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    _, by_soft, by_hard = comparison["results"].values()
    students = lfd.compare([by_soft], against=by_hard)
    print(comparison["text"], students["text"], sep="\n\n")
    gains = comparison["differences"] + students["differences"]
    return {"online_frames": played, "states": len(lessons), "gains": gains}


if __name__ == "__main__":
    tyro.cli(main)
