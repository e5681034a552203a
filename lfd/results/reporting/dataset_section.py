"""What is in a dataset."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from lfd.atari.actions import ACTION_NAMES, NOOP
from lfd.atari.emulator import Emulator
from lfd.common.text import number
from lfd.results.demonstrators import score_name
from lfd.results.reporting import plots
from lfd.results.reporting.parts import FULL, HALF, Part, Plot, Section, Table
from lfd.store.dataset import Dataset
from lfd.store.info import info

HOLDS = {"1–2": 1, "3–4": 3, "5–8": 5, "9–16": 9, "17–32": 17, "33–64": 33, "over 64": 65}
GAZE_CELL = 5
SCREENS, MOST_ROWS = 8, 500


def dataset_section(name: str, data: Dataset) -> Section:
    episodes, about, tally = data.episodes, info(data.path), _Tally(data)
    score = score_name(about)
    scores, seconds = episodes["score"], episodes["frames"] / 60
    facts = {
        "game": data.game,
        "episodes": f"{len(episodes):,}, of which {about['replayable']:,} replay exactly",
        "play": f"{seconds.sum() / 60:,.1f} minutes, {about['steps']:,} steps",
        score: f"mean {number(scores.mean())} ({number(scores.min())} to {number(scores.max())})",
        "played by": ", ".join(
            f"{actor} {frames / about['frames']:.0%}"
            for actor, frames in tally.actors.most_common()
        ),
        "skipped": f"{len(about['skipped']):,}",
        "fingerprint": data.fingerprint[:16],
        "source": "; ".join(source["credit"] or source["format"] for source in about["sources"]),
    }
    parts: list[Part] = [
        _screens(data),
        Plot(
            "Scores",
            f"Each recording's {score}. {(~episodes['terminated']).sum():,} of "
            f"{len(episodes):,} stop before the game is over.",
            pd.DataFrame({"episode": episodes["episode"], score: scores, "name": episodes["name"]}),
            plots.per_episode,
        ),
        Plot(
            "Lengths",
            "At the console's 60 frames a second.",
            pd.DataFrame({"episode": episodes["episode"], "seconds": seconds}),
            plots.per_episode,
        ),
        *_keys(tally),
    ]
    if tally.gaze.any():
        parts.append(_gaze(data, tally, about["steps"]))
    if about["skipped"]:
        skipped = pd.DataFrame(about["skipped"]).head(MOST_ROWS)
        caption = _first(len(about["skipped"]), "Left out as damaged when the dump was read.")
        parts.append(Table("Skipped episodes", caption, skipped, left=len(skipped.columns)))
    return Section(name, "dataset", facts, [*parts, _episodes(episodes, score)])


class _Tally:
    """Counts over all steps, an episode at a time, so that memory stays flat."""

    def __init__(self, data: Dataset) -> None:
        self.actions, self.holds = np.zeros(len(ACTION_NAMES)), np.zeros(len(HOLDS))
        self.actors: Counter[str] = Counter()
        height, width = Emulator(data.game).grey().shape
        self.edges = [np.arange(0, side + 1, GAZE_CELL) for side in (height, width)]
        self.gaze = np.zeros([len(edges) - 1 for edges in self.edges])
        for episode in data.episodes.index:
            self._add(data.steps(episode), data.keys(episode))

    def _add(self, steps: pd.DataFrame, keys: np.ndarray) -> None:
        known = steps.dropna(subset="action")
        self.actions += np.bincount(known["action"].astype(int), known["frames"], len(ACTION_NAMES))
        changes = np.flatnonzero(np.diff(keys, prepend=-1))
        lengths = np.diff(changes, append=len(keys))[keys[changes] != NOOP]
        self.holds += np.histogram(lengths, [*HOLDS.values(), np.inf])[0]
        by_actor = steps["frames"].astype(int).groupby(steps["actor"].fillna("unknown"))
        self.actors.update(by_actor.sum().to_dict())
        looks = steps[["gaze_y", "gaze_x"]].dropna().to_numpy()
        self.gaze += np.histogramdd(looks, self.edges)[0]


def _keys(tally: _Tally) -> list[Plot]:
    def percent(counts: np.ndarray) -> np.ndarray:
        return 100 * counts / max(1, counts.sum())

    actions = pd.DataFrame({"action": ACTION_NAMES, "% of frames": percent(tally.actions)})
    holds = pd.DataFrame({"frames held": list(HOLDS), "% of presses": percent(tally.holds)})
    actions = actions[tally.actions > 0]
    size = (HALF, max(3.2, 0.22 * len(actions)))
    held = "A press lasts until the keys change. Agents usually decide every 4 frames."
    return [
        Plot(
            "Actions",
            "As pressed, before folding into the game's own set.",
            actions,
            plots.shares,
            size,
        ),
        Plot("How long keys are held", held, holds, plots.shares, size),
    ]


def _screens(data: Dataset) -> Plot:
    best = data.episodes["score"].idxmax()
    steps = np.unique(((np.arange(SCREENS) + 0.5) / SCREENS * data.episodes.at[best, "steps"]) // 1)
    numbers = pd.DataFrame({"episode": best, "step": steps.astype(int)})
    pictures = [data.screens(best, slice(step, step + 1))[0] for step in numbers["step"]]
    caption = f"From the best episode, number {best}, as the observation grey shows them."
    draw = partial(plots.screens, pictures=pictures)
    return Plot("Sample frames", caption, numbers, draw, (FULL, 1.7))


def _gaze(data: Dataset, tally: _Tally, steps: int) -> Plot:
    y, x = np.meshgrid(*(edges[1:] - GAZE_CELL / 2 for edges in tally.edges), indexing="ij")
    numbers = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "steps": tally.gaze.ravel()})
    every = max(1, data.episodes.at[0, "steps"] // 20)
    screen = data.screens(0, slice(None, None, every)).mean(0)
    caption = (
        "Where the player looked, over an average screen; yellow is most often. "
        f"{tally.gaze.sum() / steps:.0%} of steps have a gaze on the screen."
    )
    return Plot("Gaze", caption, numbers, partial(plots.gaze, screen=screen), (HALF, 4.0))


def _episodes(episodes: pd.DataFrame, score: str) -> Table:
    rows = episodes.head(MOST_ROWS)
    yes_no = {True: "yes", False: "no"}
    cells = {
        "episode": rows["episode"],
        "name": rows["name"],
        score: rows["score"].map(number),
        "frames": rows["frames"].map("{:,}".format),
        "game over": rows["terminated"].map(yes_no),
        "replays": rows["replayable"].map(yes_no),
    }
    return Table("Episodes", _first(len(episodes), ""), pd.DataFrame(cells), left=2, folded=True)


def _first(count: int, caption: str) -> str:
    return f"{caption} The first {MOST_ROWS} of {count:,}." if count > MOST_ROWS else caption
