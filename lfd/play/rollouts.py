"""Let a policy play many episodes, on any number of workers, with the same scores."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from itertools import chain, pairwise
from statistics import fmean
from typing import Any

from lfd.atari.emulator_pool import borrowed
from lfd.batch import DataStats
from lfd.common.threads import torch_threads
from lfd.nets.padding import sparing_blanks
from lfd.parallel import cores, run_jobs
from lfd.play.game import Game, Watcher
from lfd.play.policies import Policy
from lfd.play.protocol import Protocol
from lfd.play.starts import Start

Watch = Callable[[Policy, Start], AbstractContextManager[Watcher]]
"""Gives each episode its watcher."""

MAX_GAMES_PER_ROW = 16
"""In one job. More keep the batch fuller, but spread less evenly over the workers."""
RAY_GAMES = 4
"""The games of one job on a cluster, whose size is not known."""


def merit(results: Sequence[dict[str, Any]], protocol: Protocol, stats: DataStats) -> list[float]:
    """To choose among players by: the mean score. Where points can be lost, a player that stalls
    loses none, so fewer stalled games count first."""
    stalled = sum(game["truncated"] and game["frames"] < protocol.max_frames for game in results)
    can_lose = min(stats.return_ranges["final"][0], stats.score_range[0]) < 0
    return [-stalled * can_lose, fmean(game["score"] for game in results)]


def play_all(
    policy: Policy,
    protocol: Protocol,
    starts: Sequence[Start],
    workers: int | None,
    label: str | None,
    ray: str | None = None,
    watch: Watch | None = None,
) -> list[dict[str, Any]]:
    """A result for each start."""
    if any(not next(network.parameters()).is_cpu for network in policy.networks):
        workers = 1  # a GPU serves one process best
    # As few equal jobs as keep every worker busy to the end.
    count = cores() if workers is None else max(1, workers)
    jobs = count * math.ceil(len(starts) / (count * policy.width * MAX_GAMES_PER_ROW))
    if policy.width == 1 or ray:
        jobs = math.ceil(len(starts) / min(policy.width, RAY_GAMES))
    jobs = max(1, min(jobs, len(starts)))
    ends = [len(starts) * job // jobs for job in range(jobs + 1)]

    def play(span: tuple[int, int]) -> list[dict[str, Any]]:
        return play_group(policy, protocol, starts[slice(*span)], watch, first=span[0])

    return [*chain.from_iterable(run_jobs(play, [*pairwise(ends)], workers, label, ray))]


def play_group(
    policy: Policy,
    protocol: Protocol,
    starts: Sequence[Start],
    watch: Watch | None = None,
    first: int = 0,
) -> list[dict[str, Any]]:
    """Play `policy.width` episodes at a time, so that they share each forward pass.

    The starts are numbered from `first`. Start n always plays in row n modulo the width, and on
    one thread, since either can change how sums round.
    """
    results, width = {}, policy.width

    def play_row(row: int) -> Generator[Game | None, Any, None]:
        """Yields its game for each decision and is sent the plan; yields None after the last."""
        for index in range((row - first) % width, len(starts), width):
            watching = watch(policy, starts[index]) if watch else nullcontext()
            with watching as watcher, borrowed(*policy.view.setup) as emulator:
                game = Game(policy.view, protocol, starts[index], watcher, emulator)
                while not game.over:
                    plan = yield game
                    if watcher:
                        watcher.deciding(game)
                    for actions in plan:
                        if not game.over:
                            game.step(actions)
                results[index] = policy.result(game)
        yield None

    with torch_threads(1), sparing_blanks(policy.networks), ExitStack() as stack:
        rows = [stack.enter_context(closing(play_row(row))) for row in range(width)]
        plans: dict[int, Any] = dict.fromkeys(range(width))
        while games := {row: game for row in plans if (game := rows[row].send(plans[row]))}:
            plans = dict(zip(games, policy.plans(games), strict=True))
    return [results[index] for index in range(len(starts))]
