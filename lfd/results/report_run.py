"""A report's section on a run: what it learnt, and how it plays."""

import math
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch

from lfd.agents.base import Agent
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import Emulator
from lfd.batch import Needs
from lfd.common.errors import LfdError, import_extra
from lfd.common.settings import build
from lfd.data.config import DataConfig
from lfd.data.labels import parse_rule
from lfd.data.transitions import Transitions
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Starts
from lfd.results import panel, plots
from lfd.results.plots import BLUE, ORANGE, Plot
from lfd.results.scales import recorded_games
from lfd.results.scores import REFERENCES, newest, player_label
from lfd.results.video import Studio
from lfd.runs.run import Run, own_player
from lfd.sprites.model import BOTTOM, LEFT, RIGHT, TOP
from lfd.store.dataset import Dataset

HEADLINE = ["loss", "accuracy"]
SPLITS = {"train": "training", "validation": "held out"}
SIDES = {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM}
CLIP_FRAMES, STILLS = 1200, 3
RETURN_SAMPLES, BATCH_SIZE, QUANTILES = 384, 64, (10, 25, 75, 90)
UNITS = {"short": "discounted points / mean score", "final": "points to come / mean score"}


def run_section(run: Run, dataset: Dataset | None, own: type[Agent] | None) -> dict[str, Any]:
    """What `run.html` shows."""
    metrics, kept = run.metrics(), run.config.get("kept_step", math.inf)
    # Held-out metrics are those of the weights that play.
    rows = [row for row in metrics if row["split"] == "validation" and row["step"] <= kept]
    held_out = {name: x for row in rows for name, x in row.items() if x is not None}
    points = [
        (SPLITS[row["split"]], row["step"], value, name)
        for row in metrics
        for name, value in row.items()
        if row["split"] in SPLITS and isinstance(value, float) and name != "seconds"
    ]
    curves, majority = pd.DataFrame(points, columns=["label", "step", "value", "metric"]), None
    if counts := held_out.get("label_counts"):
        flat, majority = curves.query("metric == 'accuracy'"), max(counts) / sum(counts)
        curves = pd.concat([curves, flat.assign(label="majority baseline", value=majority)])
    headline = curves["metric"].isin(HEADLINE)
    rules = [("delayed", run.settings["action_delay"]), *parse_rule(run.settings["label"])]
    section = {
        "run": run,
        "last": metrics[-1] if metrics else {"step": 0, "seconds": 0},
        "held_out": held_out,
        "majority": majority,
        "label_rules": [(rule, frames) for rule, frames in rules if frames],
        "checks": _score_checks(run, metrics, dataset),
        "curves": plots.curves("Learning curves", curves[headline]),
        "held_out_curves": curves[headline & (curves["label"] == "held out")],
        "others": plots.curves("Other training figures", curves[~headline], columns=4),
        "failures": _failures(run),
        "confusion": _confusion(run, held_out["confusion"]) if "confusion" in held_out else None,
    }
    try:
        agent = run.agent(own)
        section |= _clip(agent)
        if type(agent).values is not Agent.values:
            section["returns"] = return_plots(run, agent, dataset) if dataset else None
    except LfdError as error:  # the logs are worth showing even without the weights
        section["error"] = error
    return section


def _score_checks(run: Run, metrics: list[dict[str, Any]], dataset: Dataset | None) -> Plot | None:
    if not (rows := [x for x in metrics if x["split"] == "play" and x.get("score") is not None]):
        return None
    checks = pd.DataFrame(rows).assign(label="score")
    by_frames = "frames" in checks and checks["frames"].nunique() == len(checks) > 1
    numbers = checks[["label", "frames" if by_frames else "step", "score"]]
    rules = Protocol(max_frames=run.settings["evaluation_frames"]).describe()
    if dataset and len(games := recorded_games(dataset, rules)):
        theirs = numbers.assign(label="demonstrator", score=games["score"].mean())
        numbers = pd.concat([numbers, theirs])
    unit = "online frames" if by_frames else "gradient steps"
    return plots.lines("Score while training", numbers, unit, "score")


def _failures(run: Run) -> Plot | None:
    """Where the avatar stood at each fatal move, in the saved evaluations of one player."""
    rows = [
        (player_label(result), *place)
        for result in newest(run.evaluations())
        if result["player"] not in REFERENCES and not result.get("lookahead")
        for episode in result["episodes"]
        for place in episode.get("lives_lost_at", ())
    ]
    if (numbers := pd.DataFrame(rows, columns=["player", "x", "y"])).empty:
        return None
    numbers = numbers[numbers["player"] == numbers["player"].iloc[0]]
    emulator = Emulator(run.stats.game, mode=run.stats.mode, difficulty=run.stats.difficulty)
    for _ in range(60):  # some games open on a blank screen
        emulator.act(0)
    plot = Plot("Where it loses its lives", numbers, height=3.8)
    axes = plot.figure.add_subplot()
    axes.imshow(emulator.rgb() // 2, aspect=2 / 3, interpolation="nearest")
    axes.scatter(numbers["x"], numbers["y"], s=45, color="#ffe628", alpha=0.55, linewidths=0)
    axes.set_axis_off()
    return plot


def _confusion(run: Run, confusion: list[list[int]]) -> Plot:
    names, counts = [ACTION_NAMES[action] for action in run.stats.actions], np.array(confusion)
    numbers = pd.DataFrame(counts, names, names).reset_index(names="action")
    height, size = (3.3, 9) if len(names) < 10 else (4.8, 6.5)
    plot, totals = Plot("Confusion of actions", numbers, height=height), counts.sum(1)
    axes = plot.figure.add_subplot(xlabel="the agent's likeliest action", ylabel="the label")
    rates = 100 * counts / np.maximum(totals[:, None], 1)
    axes.imshow(rates, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
    for row, column in np.argwhere(rates >= 0.5):
        text, colour = f"{rates[row, column]:.0f}", "white" if rates[row, column] > 55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size)
    axes.set_xticks(range(len(names)), names, size=size, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), [*map("{} ({:,})".format, names, totals)], size=size)
    axes.grid(False)
    return plot


def _clip(agent: Agent) -> dict[str, Any]:
    """A video and, of an agent that sees sprites, stills of the same game."""
    policy, seen = AgentPolicy(agent, own_player(agent), width=1), []
    protocol, sprites = Protocol(episodes=1, max_frames=CLIP_FRAMES), bool(agent.stats.sprite_model)
    (start,) = Starts(protocol).all()
    with tempfile.TemporaryDirectory() as folder:
        studio = Studio(Path(folder), policy.player, None, sprites, lambda *x: seen.append(x))
        (game,) = play_group(policy, protocol, [start], studio)
        video = studio.path(start).read_bytes()
        with import_extra("av", "report").open(studio.path(start)) as file:
            file.seek(file.duration // 2)
            poster = cv2.imencode(".jpg", next(file.decode()).to_ndarray(format="bgr24"))[1]
    clip = game | {"player": policy.player, "video": video, "poster": poster.tobytes()}
    return {"clip": clip, "stills": _stills(seen) if sprites and seen else None}


def _stills(seen: list[tuple[int, np.ndarray, Any]]) -> Plot:
    """From each part of a clip, the decision that a single sprite sways most."""
    from matplotlib import cm, colors  # an optional dependency

    sways, tables, titled = np.array([insight.sprites.sway.max() for *_, insight in seen]), [], {}
    for part in np.array_split(range(len(seen)), min(STILLS, len(seen))):
        frame, screen, insight = seen[part[sways[part].argmax()]]
        action, share = max(insight.probabilities.items(), key=lambda item: item[1])
        title = f"At {frame / 60:.2f} s it favours {ACTION_NAMES[action]} ({share:.0%})"
        titled[title] = panel.boxed(screen, sprites := insight.sprites)
        boxes = pd.DataFrame({name: sprites.rows[:, column] for name, column in SIDES.items()})
        tables.append(boxes.assign(frame=frame, sway=sprites.sway))
    plot = plots.images("What it sees", pd.concat(tables), titled, 3.5)
    shades = colors.LinearSegmentedColormap.from_list("sway", panel.SWAY_COLOURS / 255)
    scale = cm.ScalarMappable(colors.Normalize(panel.MIN_SWAY, panel.FULL_SWAY), shades)
    plot.figure.colorbar(scale, ax=plot.figure.axes, extend="max", format="{x:.0%}", label="sway")
    return plot


@torch.inference_mode()
def return_plots(run: Run, agent: Agent, dataset: Dataset) -> list[Plot]:
    """Each of the agent's values beside the real return, along the longest held-out episode."""
    settings = asdict(build(DataConfig, run.settings))
    settings.update(sprite_model=run.stats.sprite_model, cache_mb=0)
    if not len(data := Transitions(dataset, "validation", **settings)):
        return []
    episodes, steps = data.column("episode"), data.column("step")
    indices = np.flatnonzero(episodes == np.bincount(episodes).argmax())
    indices = indices[:: math.ceil(len(indices) / RETURN_SAMPLES)]
    needs, tables = Needs(past_actions=agent.needs(1.0).past_actions), defaultdict(list)
    for part in np.array_split(indices, math.ceil(len(indices) / BATCH_SIZE)):
        batch = data.gather(part, needs)
        for name, value in agent.values(batch.observations, batch.past_actions).items():
            real = batch.returns[value.kind].where(batch.known[value.kind], torch.nan)
            columns = {"real": real, "predicted": value.mean}
            if value.atoms is not None and value.probabilities is not None:
                cdf = value.probabilities.cumsum(-1)[:, :-1]
                columns |= {f"q{q}": value.atoms[(cdf < q / 100).sum(-1)] for q in QUANTILES}
            arrays = {column: x.float().numpy() for column, x in columns.items()}
            tables[name, value.kind].append(pd.DataFrame({"step": steps[part], **arrays}))
    return [_returns(name, kind, pd.concat(parts)) for (name, kind), parts in tables.items()]


def _returns(name: str, kind: str, numbers: pd.DataFrame) -> Plot:
    plot, steps = Plot(f"Predicted and real return: {name}", numbers), numbers["step"]
    axes = plot.figure.add_subplot(xlabel="step", ylabel=UNITS.get(kind, "discounted return"))
    for label, colour in {"predicted": BLUE, "real": ORANGE}.items():
        (plot.drawn[label],) = axes.plot(steps, numbers[label], color=colour)
    for low, high, alpha in ((25, 75, 0.3), (10, 90, 0.15)) if "q10" in numbers else ():
        band = steps, numbers[f"q{low}"], numbers[f"q{high}"]
        plot.drawn[f"{low}–{high}%"] = axes.fill_between(*band, color=BLUE, alpha=alpha, lw=0)
    return plot.legend()
