"""What a run learnt, and how it plays."""

import math
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import pandas as pd

from lfd.agents.base import Agent
from lfd.atari.actions import ACTION_NAMES
from lfd.common.errors import LfdError, import_extra
from lfd.common.text import number
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Starts
from lfd.results.reporting import plots
from lfd.results.reporting.findings import on_accuracy, on_labels, score_curve
from lfd.results.reporting.parts import FULL, HALF, Clip, Note, Part, Plot, Section, Table
from lfd.results.reporting.returns import return_plots
from lfd.results.reporting.scores import boards, score_parts
from lfd.results.reporting.seeing import Still, fitted, what_it_sees
from lfd.results.reporting.studied import Studied
from lfd.results.scored import Scored
from lfd.results.video import Studio
from lfd.runs.run import own_player

HEADLINE = ["loss", "accuracy"]
CLIP_FRAMES = 1200


def run_section(studied: Studied, scored: Scored, own: type[Agent] | None) -> Section:
    run = studied.run
    last = (studied.metrics or [{"step": 0, "seconds": 0}])[-1]
    played_by = run.config.get("played_by")
    facts = {
        "agent": run.config["agent"] + (f", played by {played_by}" if played_by else ""),
        "game": run.stats.game,
        "observation": run.stats.observation,
        "trained": f"{last['step']:,} steps in {last['seconds'] / 60:,.1f} minutes",
        "online frames": f"{run.config['online_frames']:,}",
        "dataset": Path(run.config["dataset"]["path"]).name,
    }
    if (accuracy := studied.held_out.get("accuracy")) is not None:
        facts["held-out accuracy"] = f"{accuracy:.0%}"
    curves = studied.curves()
    if baseline := studied.majority_baseline:
        facts["majority baseline"] = f"{baseline:.0%}"
        flat = curves.query("figure == 'accuracy' and line == 'training'")
        curves = pd.concat([curves, flat.assign(line="majority baseline", value=baseline)])
    headline = curves["figure"].isin(HEADLINE)
    command = shlex.join(["lfd", "evaluate", str(run.path), "--player", "all"])
    found = boards({studied.name: scored}, [studied], name_runs=False)
    scores = [part for board in found for part in score_parts(board)]
    settings = pd.DataFrame(run.settings.items(), columns=["setting", "value"]).map(str)
    parts = [
        *(scores or [Note("This run has no saved scores. To add them:", command)]),
        *score_curve(studied),
        *curve_plots("Learning curves", " ".join(on_accuracy(studied)), curves[headline]),
        *_confusion(studied),
        *_from_the_agent(studied, own),
        *curve_plots("Other training figures", "", curves[~headline], columns=4, folded=True),
        Table("Settings", "", settings, left=2, folded=True),
    ]
    return Section(studied.name, "run", facts, parts)


def curve_plots(
    title: str, caption: str, curves: pd.DataFrame, columns: int = 2, folded: bool = False
) -> Iterator[Plot]:
    """A plot, unless nothing was logged."""
    if rows := math.ceil(curves["figure"].nunique() / columns):
        size = (FULL, 0.8 + rows * (1.9 if folded else 2.4) + 0.06 * curves["line"].nunique())
        yield Plot(title, caption, curves, partial(plots.curves, columns=columns), size, folded)


def _confusion(studied: Studied) -> Iterator[Plot]:
    if lines := [line for line in studied.metrics if "confusion" in line]:
        names = [ACTION_NAMES[action] for action in studied.run.stats.actions]
        numbers = pd.DataFrame(lines[-1]["confusion"], names, names).reset_index(names="action")
        caption = (
            f"On held-out frames at step {lines[-1]['step']:,}, in % of each row; "
            "its number of samples is in brackets."
        )
        size = (HALF, 3.3 if len(names) < 10 else 4.8)
        relabelled = list(on_labels(studied))
        draw = partial(plots.confusion, truth="label" if relabelled else "demonstrator's action")
        yield Plot("Confusion of actions", " ".join([caption, *relabelled]), numbers, draw, size)


def _from_the_agent(studied: Studied, own: type[Agent] | None) -> Iterator[Part]:
    """What needs the weights. The logs are worth showing even without them."""
    try:
        agent = studied.run.agent(own)
        yield from _clip(agent)
        if type(agent).values is Agent.values:
            return
        if studied.dataset:
            yield from return_plots(studied.run, agent, studied.dataset)
        else:
            yield Note(
                "The run's dataset is no longer where it was, so its predictions cannot be set "
                "beside real returns. Name the dataset in the same report to add them."
            )
    except LfdError as error:
        yield Note(f"Some parts are missing. {error}.")


def _clip(agent: Agent) -> Iterator[Part]:
    """A clip and, of an agent that sees sprites, what was fitted and stills of the same game."""
    model, stills = agent.stats.sprite_model, []
    policy = AgentPolicy(agent, own_player(agent), width=1)
    protocol = Protocol(episodes=1, max_frames=CLIP_FRAMES)
    (start,) = Starts(protocol).all()
    with tempfile.TemporaryDirectory() as folder:
        studio = Studio(Path(folder), policy.player)
        if model:
            studio = replace(
                studio, saliency=True, on_decision=lambda *seen: stills.append(Still.of(*seen))
            )
        (result,) = play_group(policy, protocol, [start], studio)
        video = studio.path(start).read_bytes()
        with import_extra("av", "report").open(studio.path(start)) as file:
            file.seek(file.duration // 2)
            poster = cv2.imencode(".jpg", next(file.decode()).to_ndarray(format="bgr24"))[1]
    caption = (
        f"The first {result['frames'] / 60:.0f} seconds of one game by {policy.player}, from a "
        f"no-op start with sticky actions at {protocol.sticky}: {number(result['score'])} points."
    )
    yield from what_it_sees(stills)
    yield Clip("A clip", caption, video, poster.tobytes())
    if model:
        yield Table(
            "What was fitted", "To the training episodes.", fitted(model), left=2, half=True
        )
