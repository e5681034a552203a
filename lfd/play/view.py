"""What a player is shown, and what it carries from one step to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lfd.atari.emulator import Emulator, allowed_actions
from lfd.atari.games import game_id
from lfd.atari.screen import prepare
from lfd.batch import DataStats
from lfd.common.errors import LfdError
from lfd.data.config import DataConfig
from lfd.data.sprites import DatasetSprites
from lfd.episode import SHAPES, Observation, Pooling
from lfd.sprites.model import SpriteModel
from lfd.store.dataset import Dataset

SHOWN = ("frame_skip", "pooling", "history", "observation", "sprite_model")
"""The fields of a `View` that decide its observations."""
FAILURE_FRAMES = 180


@dataclass(frozen=True)
class View:
    """A game, and the observations and actions with which a player plays it."""

    game: str
    actions: tuple[int, ...]
    frame_skip: int = 4
    pooling: Pooling = "max"
    history: int = 4
    """The length of the frame stack. 0 for a player that never looks."""
    past_actions: int = 0
    recurrent: bool = False
    """The player reads every step, also those of the opening and those within its own plans."""
    mode: int | None = None
    difficulty: int | None = None
    observation: Observation = "grey"
    sprite_model: SpriteModel | None = None

    @classmethod
    def of(cls, stats: DataStats, past_actions: int = 0, recurrent: bool = False) -> "View":
        seen = stats.frame_skip, stats.pooling, stats.history, past_actions, recurrent
        rest = stats.mode, stats.difficulty, stats.observation, stats.sprite_model
        return cls(stats.game, stats.actions, *seen, *rest)

    @classmethod
    def of_game(
        cls,
        game: str | None,
        dataset: Dataset | None,
        config: DataConfig,
        sprite_model: SpriteModel | None = None,
    ) -> "View":
        """What `Transitions` shows under the same settings, or would show of such a dataset."""
        if dataset is None and game is None:
            raise LfdError("there is no game to play; pass game= or dataset=")
        rate = config.frame_skip or cls.frame_skip, config.pooling or cls.pooling
        mode = difficulty = None
        if dataset is not None:
            rate = config.rate(dataset.episodes, dataset.path)
            game, mode, difficulty = game or dataset.game, dataset.mode, dataset.difficulty
        game = game_id(str(game))
        view = cls(game, allowed_actions(game), *rate, config.history, 0, False, mode, difficulty)
        view.check(dataset)
        view = replace(view, observation=config.observation)
        return view.with_sprites(dataset, config, sprite_model)

    def with_sprites(
        self, dataset: Dataset | None, config: DataConfig, model: SpriteModel | None = None
    ) -> "View":
        """If it shows sprites: with a run's `model`, or that of the dataset's training episodes."""
        if self.observation != "sprites":
            return self
        if model is None:
            if dataset is None:
                raise LfdError("sprites are fitted to recordings; pass dataset=")
            model = DatasetSprites(dataset, config).model
        return replace(self, sprite_model=model)

    def check(self, dataset: Dataset | None) -> None:
        """Refuse recordings of another game, or of another form of it."""
        if dataset and (dataset.game, dataset.mode, dataset.difficulty) != self.setup:
            held = _in_words(dataset.game, dataset.mode, dataset.difficulty)
            played = _in_words(*self.setup)
            raise LfdError(
                f"{dataset.path}: holds {held}, but the player plays {played}; "
                f"use a --dataset of {played}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.history, *SHAPES[self.observation]

    @property
    def steps_seen(self) -> int:
        """How many of the last steps an observation depends on: a sprite's move takes one more."""
        return self.history and self.history + (self.observation == "sprites")

    @property
    def life_lag(self) -> int:
        """Frames from a fatal move until the game takes the life. Only sprites measure it."""
        return self.sprite_model.life_lag if self.sprite_model else 0

    @property
    def failure_frames(self) -> int:
        """How long before a lost life its clip or its correction begins."""
        return self.life_lag + FAILURE_FRAMES

    def check_lives(self) -> None:
        if not Emulator(self.game, mode=self.mode, difficulty=self.difficulty).lives:
            raise LfdError(f"{self.game} has no lives to lose; leave out --failures")

    def before_failures(self, lives_lost: Sequence[int]) -> list[int]:
        """The frame at which to open before each lost life: on a step, and after the last one."""
        lead = -(-self.failure_frames // self.frame_skip) * self.frame_skip
        return [max(last, lost - lead) for last, lost in pairwise([0, *lives_lost])]

    @property
    def setup(self) -> tuple[str, int | None, int | None]:
        """What an emulator is made from."""
        return self.game, self.mode, self.difficulty


@dataclass
class Screen:
    """Turns each step's raw frames into the next entry of the frame stack. It can be copied."""

    view: View
    sprites: np.ndarray | None = None
    """All sprites of the last step, from which moves are measured."""

    def see(self, before: np.ndarray | None, after: np.ndarray) -> np.ndarray:
        """From a step's last raw frame and, if there is one, the frame before."""
        view, before = self.view, None if self.view.pooling == "none" else before
        if view.sprite_model is None:
            return prepare(before, after, view.observation, view.pooling)
        from lfd.sprites.tokens import step, tokens  # brings numba

        self.sprites = step(before, after, self.sprites, view.sprite_model)
        return tokens(self.sprites, view.sprite_model)


def _in_words(game: str, mode: int | None, difficulty: int | None) -> str:
    switches = {" in mode": mode, " at difficulty": difficulty}
    return game + "".join(f"{name} {x}" for name, x in switches.items() if x is not None)


@dataclass
class Memory:
    """What a player carries through one game."""

    unread: list[tuple[Sequence[np.ndarray], Sequence[int]]] = field(default_factory=list)
    """For a recurrent player: the observation and past actions of each step not yet read."""
    state: Any = None
    """The player's recurrent state; None before its first step."""
    state_before: Any = None
    """That state as it was one step earlier."""
    search: Any = None
    """The plan of a player that looks ahead."""


@dataclass
class Moment:
    """What a player decides on, in a game that something other than a `Game` runs."""

    observation: np.ndarray
    past_actions: list[int]
    random: np.random.Generator
    memory: Memory = field(default_factory=Memory)

    @classmethod
    def after(
        cls, state: Any, observation: np.ndarray, past: list[int], random: np.random.Generator
    ) -> "Moment":
        """The step that follows a player's recurrent `state`."""
        return cls(observation, past, random, Memory([([*observation], past)], state))
