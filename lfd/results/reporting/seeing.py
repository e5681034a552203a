"""What a run that sees sprites makes of the screen: a few stills, and what was fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from lfd.atari.actions import ACTION_NAMES
from lfd.results.panel import Insight, Sprites, boxed
from lfd.results.reporting import plots
from lfd.results.reporting.parts import FULL, Plot
from lfd.sprites.model import BOTTOM, LEFT, SpriteModel

STILLS = 3
MIRRORS = ("left to right", "upside down")


@dataclass(frozen=True)
class Still:
    frame: int
    screen: np.ndarray
    sprites: Sprites
    title: str

    @classmethod
    def of(cls, frame: int, screen: np.ndarray, insight: Insight) -> "Still":
        assert insight.sprites
        action, probability = max(insight.probabilities.items(), key=lambda item: item[1])
        title = f"At {frame / 60:.1f} s it favours {ACTION_NAMES[action]} ({probability:.0%})"
        return cls(frame, screen, insight.sprites, title)


def what_it_sees(stills: Sequence[Still]) -> Iterator[Plot]:
    """From each part of a clip's decisions, the one that a single sprite sways most."""
    parts = [part for part in np.array_split(np.array(stills), STILLS) if len(part)]
    if not (chosen := [max(part, key=lambda still: still.sprites.sway.max()) for part in parts]):
        return
    numbers = pd.concat(
        pd.DataFrame(
            still.sprites.rows[:, LEFT : BOTTOM + 1], columns=["left", "right", "top", "bottom"]
        ).assign(frame=still.frame, sway=still.sprites.sway)
        for still in chosen
    )
    caption = (
        "The network reads only the boxed sprites, each measured from the avatar in the cyan ring. "
        "To see which matter, each is removed in turn: its sway is the share of the action "
        "probabilities that then moves. Sprites that say the same cover for each other, and so "
        "sway little. These are the moments of the greatest sway in each part of the clip."
    )
    pictures = [(still.title, boxed(still.screen, still.sprites)) for still in chosen]
    draw = partial(plots.stills, pictures=pictures)
    yield Plot("What it sees", caption, numbers, draw, (FULL, 3.5))


def fitted(model: SpriteModel) -> pd.DataFrame:
    avatar = "Found: it is the sprite whose motion best follows the joystick in the recordings."
    if not model.avatar:
        avatar = "Not found: no sprite follows the joystick, so the middle of the screen stands in."
    mirrors = "None: no swap of keys clearly mirrors the avatar's moves."
    if ways := [way for way, actions in zip(MIRRORS, model.mirrors, strict=True) if actions]:
        mirrors = f"Swapping keys mirrors the avatar's moves {' and '.join(ways)}."
    lag = "No lag was found between the fatal move and the loss of a life."
    if model.life_lag:
        lag = (
            f"The game takes a life {model.life_lag} frames ({model.life_lag / 60:.1f} s) after "
            "the fatal move, so any cost of a lost life is moved back by as much."
        )
    sprites = f"The network reads up to {model.tokens}, in {len(model.palette)} colours."
    facts = {"avatar": avatar, "sprites": sprites, "mirrors": mirrors, "lost lives": lag}
    return pd.DataFrame(facts.items(), columns=["of", "finding"])
