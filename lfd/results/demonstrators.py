"""The demonstrators' scores, over as much of a game as a player was allowed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lfd.play.protocol import Protocol
from lfd.store.dataset import Dataset


def score_name(about: Mapping[str, Any]) -> str:
    """What a dataset's `score` column holds. `about` is its `info`, or a run's record of it."""
    name = "clipped return" if about["clipped_rewards"] else "score"
    return f"{name} per life" if about.get("episodic_life") else name


def has_game_scores(about: Mapping[str, Any]) -> bool:
    return score_name(about) == "score"


def cut_short(result: Mapping[str, Any]) -> bool:
    """Whether a limit below the usual one ended some game, so that the scores are not whole."""
    rules = result["protocol"]
    lower = any(rules[name] < getattr(Protocol, name) for name in ("max_frames", "stuck_frames"))
    return lower and any(episode.get("truncated") for episode in result["episodes"])


def is_capped(dataset: Dataset, result: Mapping[str, Any]) -> bool:
    """Whether the result's limits could end some recording early, the usual stall apart."""
    rules, longest = result["protocol"], dataset.episodes["frames"].max()
    stalls = rules["stuck_frames"] < min(Protocol.stuck_frames, longest)
    return bool(longest > rules["max_frames"] or stalls)


def recorded_scores(dataset: Dataset, result: Mapping[str, Any]) -> list[float]:
    """One for each recording: whole or, if capped, over the frames that the players had."""
    if not is_capped(dataset, result):
        return dataset.episodes["score"].tolist()
    handovers = [episode.get("human_frames", 0) for episode in result["episodes"]]
    scores = []
    for episode in dataset.episodes.index:
        steps = dataset.steps(episode)
        ends, rewards = steps["frames"].to_numpy(np.int64).cumsum(), steps["reward"].to_numpy(float)
        frames, rewards = ends[rewards != 0], rewards[rewards != 0]
        made = [_points(frames - handover, rewards, result["protocol"]) for handover in handovers]
        scores.append(float(np.mean(made)))
    return scores


def mean_score(
    about: Mapping[str, Any], dataset: Dataset | None, result: Mapping[str, Any], whole: bool
) -> float | None:
    """Under the result's limits; None if unknown. Without the dataset, only `whole` games tell."""
    if not has_game_scores(about):
        return None
    if dataset and is_capped(dataset, result):
        return float(np.mean(recorded_scores(dataset, result)))
    return about["mean_score"] if dataset or whole else None


def _points(frames: np.ndarray, rewards: np.ndarray, rules: Mapping[str, Any]) -> float:
    """What the rules count of the `rewards`, which came `frames` after the handover."""
    waits = np.diff(frames.clip(0), prepend=0)
    in_time = (np.maximum.accumulate(waits) <= rules["stuck_frames"]) & (
        frames <= rules["max_frames"]
    )
    return rewards[in_time & ((frames > 0) | rules["include_prefix"])].sum()
