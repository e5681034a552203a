"""What a run's held-out figures and score checks say, in plain words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from lfd.data.labels import parse_rule
from lfd.play.protocol import Protocol
from lfd.results.demonstrators import has_game_scores, is_capped, mean_score
from lfd.results.reporting import plots
from lfd.results.reporting.parts import FULL, Plot
from lfd.results.reporting.studied import Studied

LABELS = {
    "delayed": "the keys of {} frames later",
    "next": "where no key is down, the next one within {} frames",
    "last": "where no key is down, the last one within {} frames",
}


def on_accuracy(studied: Studied) -> Iterator[str]:
    accuracy, baseline = studied.held_out.get("accuracy"), studied.majority_baseline
    if accuracy is None:
        return
    text = f"Held-out accuracy is {accuracy:.0%}"
    if baseline is not None:
        text += f"; the majority baseline, always guessing the commonest label, is {baseline:.0%}"
    yield " ".join([f"{text}.", *on_labels(studied)])


def on_labels(studied: Studied) -> Iterator[str]:
    """Nothing if the labels are the actions that were taken."""
    settings = studied.run.settings
    rules = [rule for rule in parse_rule(settings.get("label", "raw")) if rule[1]]
    if delay := settings.get("action_delay"):
        rules.insert(0, ("delayed", delay))
    if rules:
        words = ", then ".join(LABELS[kind].format(frames) for kind, frames in rules)
        yield (
            f"The labels are not the real actions, but {words}; so accuracy does not compare "
            "with that of runs with other labels."
        )


def on_values(figures: dict[str, Any]) -> Iterator[str]:
    """What held-out figures say of an agent's values. Nothing if none was logged."""
    known = {name: value for name, value in figures.items() if isinstance(value, int | float)}
    if shares := [value for name, value in known.items() if name.endswith("_explained_variance")]:
        share = f"{max(shares):.0%}" if max(shares) > 0 else "none"
        yield f"Its values explain {share} of the variance of held-out returns."
    if (size := known.get("advantage_size")) is not None:
        yield (
            f"A usual advantage is {size:.2g}. Whether steering by advantages helps shows only in "
            "play: compare the players steered and beta."
        )


def score_curve(studied: Studied) -> Iterator[Plot]:
    """The score checks made during training, if there were any."""
    rows = [
        row for row in studied.metrics if row["split"] == "play" and row.get("score") is not None
    ]
    if not rows:
        return
    by_frames = all("frames" in row for row in rows) and len({row["frames"] for row in rows}) > 1
    along = "frames" if by_frames else "step"
    numbers = pd.DataFrame(rows)[[along, "score"]]
    caption = "The mean of a few games at each check, on other starts than those of an evaluation."
    facts, data = studied.run.config["dataset"], studied.dataset
    cap = studied.run.settings.get("evaluation_frames") or Protocol.max_frames
    checks = {"protocol": Protocol(max_frames=cap).describe(), "episodes": [{}]}
    if (mean := mean_score(facts, data, checks, whole=cap >= Protocol.max_frames)) is not None:
        numbers["demonstrator"] = mean
    if not has_game_scores(facts):
        caption += " The demonstrators' raw score over a game is unknown."
    elif data and is_capped(data, checks):
        caption += f" Games, the demonstrators' too, are capped at {cap:,} frames."
    yield Plot("Score while training", caption, numbers, plots.score_curve, (FULL, 3.2))
