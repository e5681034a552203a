"""Teach `--encoder fovea` where the avatar is, with labels that the emulator gives.

From a moment of a recording, each direction is tried in a copy of the game. The avatar is where
their screens differ from that of no key (the contingent regions of Bellemare et al. 2012).
"""

from collections.abc import Sequence

import numpy as np
import torch
from ale_py import ALEState
from torch import Tensor

from lfd.agents.base import Agent
from lfd.atari.actions import AXES, NOOP
from lfd.atari.emulator_pool import borrowed
from lfd.episode import SCREEN_SHAPE
from lfd.nets.encoders import locator_input
from lfd.nets.fovea import Locator
from lfd.play.game import Game
from lfd.play.view import View
from lfd.store.dataset import Dataset
from lfd.training.machine import has_bfloat16
from lfd.training.moments import MOST_SPACING_FRAMES, Moments
from lfd.training.optimizers import AdamW

TRY_FRAMES, MOST_TRIES = 4, 2
MOST_FRAMES_A_PROBE = MOST_SPACING_FRAMES + 5 * TRY_FRAMES * MOST_TRIES
MOST_SPREAD = 8
"""In pixels. Beyond it, something else has changed too, such as the score."""
PROBES_A_STEP, BATCH_SIZE, LEARNING_RATE = 3, 32, 0.04


def locators(agent: Agent) -> list[Locator]:
    return [module for module in agent.modules() if isinstance(module, Locator)]


def teach_locators(
    agent: Agent, dataset: Dataset, episodes: Sequence[int], probes: int, seed: int
) -> int:
    """Gives the number of frames played. Keys that do not replay still lead to real screens."""
    prober = Prober(view := View.of(agent.stats))
    moments = Moments(view, dataset, np.random.default_rng(seed))
    found = [
        (game.observation, place)
        for _, game in moments.along(episodes, probes)
        if (place := prober.place(game)) is not None
    ]
    first, *others = locators(agent)
    if found:
        observations, places = (torch.from_numpy(np.array(x)) for x in zip(*found, strict=True))
        _fit(first, observations, places.float(), -(-probes // PROBES_A_STEP))
    for locator in others:
        locator.load_state_dict(first.state_dict())
    return moments.frames + prober.frames


class Prober:
    def __init__(self, view: View) -> None:
        self.view, self.frames = view, 0
        self.moves = [a for a in view.actions if not AXES[a][0] and sum(map(abs, AXES[a])) == 1]

    def place(self, game: Game) -> np.ndarray | None:
        """In a picture's pixels, down and across; None unless the joystick moves one thing."""
        now = game.emulator.save()
        states: dict[int, ALEState | None] = dict.fromkeys([NOOP, *self.moves], now)
        with borrowed(*self.view.setup) as emulator:
            for _ in range(MOST_TRIES if self.moves else 0):
                screens = []
                for move, state in states.items():
                    self.frames += TRY_FRAMES
                    emulator.restore(state)
                    for _ in range(TRY_FRAMES - 1):
                        emulator.act(move)
                    before = emulator.grey()
                    emulator.act(move)
                    screens.append(np.maximum(before, emulator.grey()))  # sprites flicker
                    states[move] = emulator.save()
                # Most moves leave the place where it was, and each reaches another.
                votes = sum(screen != screens[0] for screen in screens[1:])
                if most := np.max(votes):
                    pixels = (np.argwhere(votes == most) + 0.5) * SCREEN_SHAPE / before.shape
                    return pixels.mean(0) if pixels.std(0).max() < MOST_SPREAD else None
        return None


def _fit(locator: Locator, observations: Tensor, places: Tensor, steps: int) -> None:
    fast = has_bfloat16(torch.device("cpu"))
    locator.train().requires_grad_(True)
    optimizer = AdamW([([*locator.parameters()], 1.0)], weight_decay=0.01)
    precision = torch.bfloat16 if fast else torch.float32
    for step in range(steps):
        some = torch.randint(len(places), (BATCH_SIZE,))
        with torch.autocast("cpu", torch.bfloat16, enabled=fast):
            loss = locator.loss(locator_input(observations[some], precision), places[some])
        loss.backward()
        optimizer.step(LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps))
        locator.zero_grad()
    locator.eval().requires_grad_(False)
