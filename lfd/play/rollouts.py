"""Let a policy play many episodes, on any number of workers, with the same scores."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any

from lfd.common.threads import torch_threads
from lfd.nets.padding import sparing_blanks
from lfd.parallel import cores, run_jobs
from lfd.play.game import Watcher
from lfd.play.policies import Policy
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.vector import VectorGame

Watch = Callable[[Policy, Start], AbstractContextManager[Watcher]]
"""Gives each episode its watcher."""

MAX_GAMES_PER_ROW = 16
"""Games that a row plays in one job: more leave fewer rows empty, and share out less evenly."""
RAY_GAMES = 4
"""In one job on a cluster, whose size is not known."""


def play_all(
    policy: Policy,
    protocol: Protocol,
    starts: Sequence[Start],
    workers: int | None,
    label: str,
    ray: str | None = None,
    watch: Watch | None = None,
) -> list[dict[str, Any]]:
    """A result for each start."""
    if any(not next(network.parameters()).is_cpu for network in policy.networks):
        workers = 1  # a GPU serves one process best
    jobs = _jobs(len(starts), policy.width, cores() if workers is None else workers, bool(ray))
    ends = [len(starts) * job // jobs for job in range(jobs + 1)]
    groups = [(first, starts[first:end]) for first, end in pairwise(ends)]
    # One thread everywhere: the number of threads can change how sums round.
    with torch_threads(1):
        played = run_jobs(partial(_play, policy, protocol, watch), groups, workers, label, ray)
        return [result for results in played for result in results]


def _jobs(games: int, width: int, workers: int, on_ray: bool) -> int:
    """How many equal shares to make: as few as keep every worker busy to the end."""
    if width == 1 or on_ray:
        return max(1, math.ceil(games / min(width, RAY_GAMES)))
    workers = max(1, workers)
    return max(1, min(games, workers * math.ceil(games / (workers * width * MAX_GAMES_PER_ROW))))


def _play(
    policy: Policy, protocol: Protocol, watch: Watch | None, group: tuple[int, Sequence[Start]]
) -> list[dict[str, Any]]:
    return play_group(policy, protocol, group[1], watch, first=group[0])


def play_group(
    policy: Policy,
    protocol: Protocol,
    starts: Sequence[Start],
    watch: Watch | None = None,
    first: int = 0,
) -> list[dict[str, Any]]:
    """Play `policy.width` episodes at a time, so that they share each forward pass.

    Start n always plays in row n modulo the width, since a row can change how sums round.
    These are numbered from `first`.
    """
    width = policy.width
    turns = [iter(starts[(row - first) % width :: width]) for row in range(width)]
    plans: dict[int, deque[Sequence[int]]] = defaultdict(deque)
    watch_one = partial(watch, policy) if watch else None
    vector = VectorGame(policy.view, protocol, width, lambda p: next(turns[p], None), watch_one)
    with torch_threads(1), sparing_blanks(policy.networks), vector:
        while games := vector.games:
            if waiting := {row: game for row, game in games.items() if not plans[row]}:
                for (row, game), plan in zip(waiting.items(), policy.plans(waiting), strict=True):
                    plans[row].extend(plan)
                    if game.watcher:
                        game.watcher.deciding(game)
            for row, step in vector.step({p: plans[p].popleft() for p in games}).items():
                if step.game.over:
                    plans[row].clear()
    ended = [deque(game for p, game in vector.finished if p == row) for row in range(width)]
    return [policy.result(ended[(first + n) % width].popleft()) for n in range(len(starts))]
