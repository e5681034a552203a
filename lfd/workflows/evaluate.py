"""Score a run's players."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lfd.agents.base import Agent
from lfd.errors import log, unknown
from lfd.evaluation.protocol import Protocol
from lfd.evaluation.rollouts import play_all
from lfd.evaluation.starts import Starts
from lfd.evaluation.statistics import mean_interval
from lfd.evaluation.subjects import FunctionSubject, RunSubject
from lfd.settings import build, check_names
from lfd.store.dataset import Dataset

FEW_DEMONSTRATIONS = 5


def evaluate(
    run: str | Path | Callable[[np.ndarray], Any],
    *,
    player: str | None = None,
    dataset: str | Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
    agent: type[Agent] | None = None,
    game: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Play games in ALE and score them. The result is also saved in RUN/evaluations.

    Args:
        run: The run's folder or, from Python, a function from an observation to an action.
        player: One of the agent's players, by default its first; `random`, `noop` or `tape`; or
            `all`, for every one on the same starts.
        dataset: Where human starts come from; by default the dataset that the run was trained on.
        workers: Processes; one for each core by default. They change no score.
        ray: The address of a Ray cluster to play on.
        agent: The class of your own that the run was trained with.
        game: The game that a function plays, if no dataset names it.
    """
    check_names(settings, Protocol)
    protocol = build(Protocol, settings)
    recordings = None if dataset is None else Dataset(dataset)
    subject: RunSubject | FunctionSubject
    if callable(run):
        # A user's function may keep state, or not pickle, so it stays here unless told otherwise.
        subject, workers = FunctionSubject(run, game, recordings), workers or 1
    else:
        subject = RunSubject(run, agent, recordings)
    players = (
        list(subject.policies) if player == "all" else [player or next(iter(subject.policies))]
    )
    if players[0] not in subject.policies:
        raise unknown("player", player, [*subject.policies, "all"])

    rules = protocol.describe()
    if protocol.has_prefix:
        recordings, held_out = subject.demonstrations()
        starts = Starts(protocol, recordings, held_out).all()
        used = sorted({start.demonstration or 0 for start in starts})
        rules |= {"dataset": recordings.fingerprint, "demonstrations": used}
        if len(used) < FEW_DEMONSTRATIONS:
            log.warning(
                "the starts come from %d demonstration(s), so the interval understates how "
                "other people's openings would differ",
                len(used),
            )
    else:
        starts = Starts(protocol).all()

    results = {}
    for name in players:
        episodes = play_all(subject.policies[name], protocol, starts, workers, name, ray)
        results[name] = {
            **subject.facts,
            "game": subject.view.game,
            "player": name,
            "frame_skip": subject.view.frame_skip,
            "protocol": rules,
            **summary(episodes),
        }
        if isinstance(subject, RunSubject):
            subject.run.save_evaluation(results[name])
    return results[players[0]] | ({"players": results} if player == "all" else {})


def summary(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [episode["score"] for episode in episodes]
    demonstrations = [episode.get("demonstration") for episode in episodes]
    return {
        "mean": float(np.mean(scores)),
        "ci95": list(mean_interval(scores, demonstrations)),
        "demonstrations": len(set(demonstrations) - {None}),
        "episodes": episodes,
    }
