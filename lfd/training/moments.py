"""Play recordings again, and stop at moments from which a copy of the game can try something."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from lfd.atari.emulator_pool import borrowed
from lfd.play.game import Game
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import View
from lfd.store.dataset import Dataset

MOST_SPACING_FRAMES = 48


class Moments:
    def __init__(self, view: View, dataset: Dataset, random: np.random.Generator) -> None:
        self.view, self.dataset, self.random = view, dataset, random
        self.frames = 0
        """Played so far."""

    def along(self, episodes: Sequence[int], count: int) -> Iterator[tuple[int, Game]]:
        """Up to `count` episodes' numbers and games: evenly spaced, and the best episode first,
        since it shows the most."""
        rows = self.dataset.episodes.loc[list(episodes)].sort_values("score", ascending=False)
        frames = min(MOST_SPACING_FRAMES, rows["frames"].sum() // max(1, count))
        spacing = max(1, frames // self.view.frame_skip)
        return islice(((e, game) for e in rows.index for game in self._of(e, spacing)), count)

    def _of(self, episode: int, spacing: int) -> Iterator[Game]:
        skip, keys = self.view.frame_skip, self.dataset.keys(episode)
        with borrowed(*self.view.setup) as emulator:
            whole = Protocol(sticky=0, max_frames=len(keys) + 1, stuck_frames=len(keys) + 1)
            game = Game(self.view, whole, Start(seed=0), None, emulator)
            emulator.ram_write = self.dataset.ram_write(episode)
            for step, some in enumerate(keys[: len(keys) // skip * skip].reshape(-1, skip)):
                if game.over:
                    break
                if step % spacing == 0:  # a fixed beat would miss one phase of what blinks
                    chosen = step + self.random.integers(spacing)
                before = game.frames
                game.step_with(some.tolist(), np.zeros(skip, bool))
                self.frames += game.frames - before
                if step == chosen:
                    yield game
