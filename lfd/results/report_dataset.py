"""A report's section on a dataset."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from lfd.atari.actions import ACTION_NAMES, NOOP
from lfd.atari.emulator import Emulator
from lfd.common.text import score_name
from lfd.results.plots import BLUE, Plot, images
from lfd.store.dataset import Dataset, info

HOLDS = {"1–2": 1, "3–4": 3, "5–8": 5, "9–16": 9, "17–32": 17, "33–64": 33, "over 64": 65}
GAZE_CELL, SAMPLE_FRAMES, MAX_BARS = 5, 8, 60


def dataset_section(data: Dataset) -> dict[str, Any]:
    """What `dataset.html` shows."""
    episodes, about, actors = data.episodes, info(data.path), Counter[str]()
    edges = [np.arange(0, side + 1, GAZE_CELL) for side in Emulator(data.game).grey().shape]
    actions, holds = pd.Series(0.0, ACTION_NAMES), pd.Series(0.0, HOLDS)
    gaze = np.zeros([len(each) - 1 for each in edges])
    for episode in episodes.index:  # one at a time, so that memory stays flat
        steps, keys = data.steps(episode), data.keys(episode)
        known = steps.dropna(subset="action")
        actions += np.bincount(known["action"].astype(int), known["frames"], len(ACTION_NAMES))
        changes = np.flatnonzero(np.diff(keys, prepend=-1))
        lengths = np.diff(changes, append=len(keys))[keys[changes] != NOOP]
        holds += np.histogram(lengths, [*HOLDS.values(), np.inf])[0]
        by_actor = steps["frames"].astype(int).groupby(steps["actor"].fillna("unknown"))
        actors.update(by_actor.sum().to_dict())
        gaze += np.histogramdd(steps[["gaze_y", "gaze_x"]].dropna().to_numpy(), edges)[0]
    score, best = score_name(about), episodes["score"].idxmax()
    sampled = (2 * np.arange(SAMPLE_FRAMES) + 1) * episodes["steps"][best] // (2 * SAMPLE_FRAMES)
    frames = {f"step {step:,}": data.screens(best, slice(step, step + 1))[0] for step in sampled}
    figures = episodes.assign(**{score: episodes["score"]}, seconds=episodes["frames"] / 60)
    return {
        "about": about,
        "episodes": episodes,
        "actors": actors.most_common(),
        "score": score,
        "frames": images("Sample frames", pd.DataFrame({"step": sampled}), frames, 1.7),
        "scores": _per_episode("Scores", figures[["episode", score, "name"]]),
        "lengths": _per_episode("Lengths", figures[["episode", "seconds"]]),
        "actions": _shares("Actions", actions[actions > 0], "action", "% of frames"),
        "holds": _shares("How long keys are held", holds, "frames held", "% of presses"),
        "gaze": _gaze(data, gaze) if gaze.any() else None,
    }


def _per_episode(title: str, numbers: pd.DataFrame) -> Plot:
    """A bar for each episode, or a histogram of many."""
    plot, name = Plot(title, numbers), numbers.columns[1]
    if len(numbers) <= MAX_BARS:
        axes = plot.figure.add_subplot(xlabel="episode", ylabel=name)
        axes.bar(numbers["episode"], numbers[name], color=BLUE)
        axes.locator_params("x", integer=True, min_n_ticks=1)
    else:
        axes = plot.figure.add_subplot(xlabel=name, ylabel="episodes")
        axes.hist(numbers[name], bins=30, color=BLUE, rwidth=0.9)
    return plot


def _shares(title: str, counts: pd.Series, label: str, unit: str) -> Plot:
    numbers = (100 * counts / max(1, counts.sum())).rename_axis(label).reset_index(name=unit)
    plot = Plot(title, numbers, height=max(3.2, 0.22 * len(numbers)))
    axes = plot.figure.add_subplot(xlabel=unit, ylabel=label, xmargin=0.1)
    axes.bar_label(axes.barh(numbers[label], numbers[unit], color=BLUE), fmt="%.1f", padding=3)
    axes.invert_yaxis()
    return plot


def _gaze(data: Dataset, counts: np.ndarray) -> Plot:
    y, x = (np.indices(counts.shape) + 0.5) * GAZE_CELL
    numbers = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "steps": counts.ravel()})
    screen = data.screens(0, slice(None, None, max(1, data.episodes["steps"][0] // 20))).mean(0)
    plot, heat, extent = Plot("Gaze", numbers, height=4.0), counts / counts.max(), (0, 4, 3, 0)
    axes = plot.figure.subplots()
    axes.imshow(screen, cmap="gray", vmin=0, vmax=300, extent=extent)
    axes.imshow(heat, cmap="autumn", alpha=0.9 * heat**0.6, extent=extent, interpolation="bicubic")
    axes.set_axis_off()
    return plot
