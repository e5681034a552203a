"""Hybrid episodes for online RL."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

import gymnasium
import numpy as np
from ale_py import ALEInterface, ALEState

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator_pool import ReusableEmulator
from lfd.atari.palette import WIDTH
from lfd.common.errors import LfdError, log, unknown
from lfd.common.settings import build, checked
from lfd.data.config import DataConfig
from lfd.play.game import Game
from lfd.play.protocol import Protocol
from lfd.play.starts import Start, Starts, episodes_of
from lfd.play.view import View
from lfd.store.dataset import Dataset

SETTINGS = (
    *("frame_skip", "pooling", "history", "fold", "starts", "prefix_frames", "prefix_fraction"),
    *("sticky", "max_frames", "stuck_frames", "fire_on_reset"),
    *("game", "mode", "difficulty", "obs_type", "held_out", "observation", "sprite_model"),
)
OPTIONS = ("starts", "demonstration", "human_frames", "prefix_frames", "prefix_fraction")
ObsType = Literal["stack", "rgb", "grayscale", "ram"]
WARM_UP_FRAMES = 60_000
"""The first reset replays up to so many frames of openings, so that later resets are quick."""


@dataclass(frozen=True)
class SavedState:
    """What `HybridEnv.save` gives."""

    game: Game
    """A fork, without an emulator."""
    pressed: bytes
    emulator: ALEState | None
    screens: bytes
    """Compressed. ALE's state lacks them."""
    obs_type: str


class HybridEnv(gymnasium.Env[np.ndarray, int]):
    """A Gymnasium environment whose `reset` replays a demonstration's opening.

    Observations are those of `Transitions`, and actions are numbered as there. Rewards are raw.

    Args:
        dataset: The dataset's folder. Without one, name the `game`; starts are then no-ops.
        split: The episodes that supply openings, by name or by their numbers.
        settings: Any of SETTINGS, as in `lfd train` and `lfd evaluate`. An `obs_type` of `rgb`,
            `grayscale` or `ram` shows the console's own, a frame at a time, for Atari wrappers.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    online_frames = 0
    """All that it has played, no-ops included. An exact replay of a recording is not play."""

    @checked
    def __init__(
        self,
        dataset: str | Path | None = None,
        split: Literal["all", "train", "validation"] | Sequence[int] = "train",
        *,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        for name in settings.keys() - set(SETTINGS):
            raise unknown("setting", name, SETTINGS)
        self._dataset = None if dataset is None else Dataset(dataset)
        self._obs_type = settings.pop("obs_type", "stack")
        self._view = _view(self._dataset, self._obs_type, settings)
        self._episodes = _episodes(self._dataset, split, settings)
        rules = {"starts": "human" if self._dataset else "noop", **settings}
        self._starts = self._starts_under(build(Protocol, rules))
        self._game: Game | None = None
        self._first_emulator: ReusableEmulator | None = None
        self._frameskip = self._view.frame_skip  # Gymnasium's AtariPreprocessing asks for it
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": 60 / self._view.frame_skip}
        self.action_space = gymnasium.spaces.Discrete(len(self._view.actions))  # type: ignore[assignment]
        shape = self._view.shape if self._view.history else self._raw().shape
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_first_emulator": None}

    @property
    def ale(self) -> ALEInterface:
        """The emulator, to read from."""
        return self._emulator.ale

    @property
    def demonstrations(self) -> list[int]:
        """The numbers of the episodes that give openings."""
        return list(self._starts.demonstrations)

    def get_action_meanings(self) -> list[str]:
        return [ACTION_NAMES[action] for action in self._view.actions]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options` choose this one opening, by any of OPTIONS, or give a `state` to go on from."""
        super().reset(seed=seed)
        if options and "state" in options:
            return self._restore(options)
        start = self._start(options or {}, *self.np_random.integers(2**32, size=2).tolist())
        if self._game is None:
            self._warm_up()
        self._game = Game(self._view, self._starts.protocol, start, None, self._emulator)
        self.online_frames += len(start.keys) if start.recorded_score is None else 0
        return self._observation(self._game), self._info(self._game)

    def save(self) -> SavedState:
        """The game as it stands, for `reset(options={"state": ...})` here or in a twin."""
        if (game := self._game) is None:
            raise gymnasium.error.ResetNeeded("call reset() before save()")
        state, screens = game.emulator.save(), zlib.compress(game.emulator.ale.screens(), 1)
        return SavedState(game.fork(), bytes(game.pressed), state, screens, self._obs_type)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if (game := self._game) is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        if action not in range(len(self._view.actions)):
            raise LfdError(f"action is {action}; use 0 to {len(self._view.actions) - 1}")
        keys = [self._view.actions[int(action)]] * self._view.frame_skip
        frames = game.frames
        reward = 0.0 if game.over else game.step(keys)
        self.online_frames += game.frames - frames
        return self._observation(game), reward, game.terminated, game.truncated, self._info(game)

    def render(self) -> Any:
        return self._game.emulator.rgb() if self._game and self.render_mode else None

    @property
    def _digests(self) -> list[str]:
        """Of the episodes that give openings. `evaluate` reads them from a model's environment."""
        return [*self._dataset.episodes["digest"][self.demonstrations]] if self._dataset else []

    @property
    def _emulator(self) -> ReusableEmulator:
        """The same in every episode, since wrappers may hold on to `ale`."""
        if self._game:
            return self._game.emulator
        self._first_emulator = self._first_emulator or ReusableEmulator(*self._view.setup)
        return self._first_emulator

    def _starts_under(self, protocol: Protocol, episodes: Sequence[int] | None = None) -> Starts:
        if not protocol.has_prefix:
            return Starts(protocol)
        if self._dataset is None:
            raise LfdError(f"{protocol.starts} starts need recordings; pass dataset=")
        return Starts(protocol, self._dataset, episodes or self._episodes)

    def _start(self, options: Mapping[str, Any], seed: int, turn: int) -> Start:
        for name in options.keys() - set(OPTIONS):
            log.warning("reset: the option %r is unknown; use %s", name, ", ".join(OPTIONS))
        if not (options := {name: options[name] for name in OPTIONS if name in options}):
            return self._starts.make(seed, turn)
        episode, own = options.pop("demonstration", None), self._starts.protocol
        if episode is not None and episode not in self._episodes:
            raise LfdError(f"demonstration is {episode}; use one of this split's: {self._episodes}")
        if "human_frames" in options:
            options["prefix_frames"] = options.pop("human_frames")
        if isinstance(frames := options.get("prefix_frames"), Integral):
            options["prefix_frames"] = int(frames), int(frames)
        options.setdefault("starts", own.starts if own.has_prefix else "human")
        if len(options) == 1 and options["starts"] in ("human", "open-loop"):
            options |= {"prefix_frames": own.prefix_frames, "prefix_fraction": own.prefix_fraction}
        episodes = None if episode is None else [int(episode)]
        return self._starts_under(build(Protocol, options), episodes).make(seed, turn)

    def _restore(self, options: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        saved = options["state"]
        if not isinstance(saved, SavedState) or len(options) > 1:
            raise LfdError("the option state takes what save() gave, and no other option")
        if (saved.game.view, saved.obs_type) != (self._view, self._obs_type):
            raise LfdError("the state is of another game or observation; save one from a twin")
        game = saved.game.fork()
        game.emulator, game.protocol = self._emulator, self._starts.protocol
        screens = np.frombuffer(zlib.decompress(saved.screens), np.uint8).reshape(-1, WIDTH, 5)
        game.emulator.restore(saved.emulator, screens)
        game.pressed = bytearray(saved.pressed)
        game.reseed(int(self.np_random.integers(2**32)))
        self._game = game
        return self._observation(game), self._info(game)

    def _warm_up(self) -> None:
        frames = 0
        for start in self._starts.longest():
            if (frames := frames + len(start.keys)) > WARM_UP_FRAMES:
                return
            Game(self._view, self._starts.protocol, start, None, self._emulator)

    def _observation(self, game: Game) -> np.ndarray:
        return game.observation if self._obs_type == "stack" else self._raw()

    def _raw(self) -> np.ndarray:
        emulator = self._emulator
        read = {"rgb": emulator.rgb, "grayscale": emulator.grey, "ram": emulator.ale.getRAM}
        return read[self._obs_type]()

    def _info(self, game: Game) -> dict[str, Any]:
        return game.result() | {"lives": game.lives}


def _view(dataset: Dataset | None, obs_type: str, settings: Mapping[str, Any]) -> View:
    if obs_type not in get_args(ObsType):
        raise unknown("obs_type", obs_type, get_args(ObsType))
    config = DataConfig.plain(settings)
    view = View.of_game(settings.get("game"), dataset, config, settings.get("sprite_model"))
    switches = {name: settings[name] for name in ("mode", "difficulty") if name in settings}
    view = replace(view, **switches)
    view.check(dataset)
    if obs_type == "stack":
        return view
    for name in settings.keys() & {"history", "pooling", "observation"}:
        raise LfdError(f"obs_type {obs_type} shows one raw frame; leave out {name}")
    return replace(view, history=0, frame_skip=config.frame_skip or 1)


def _episodes(
    dataset: Dataset | None, split: str | Sequence[int], settings: Mapping[str, Any]
) -> list[int]:
    if dataset is None:
        for name in settings.keys() & {"fold", "held_out"}:
            raise LfdError(f"{name} divides recordings; pass dataset=, or leave it out")
        return []
    if isinstance(split, str):
        return episodes_of(dataset, split, settings)
    for episode in set(split) - set(dataset.episodes.index):
        raise LfdError(f"{dataset.path}: has no episode {episode}; mend the split")
    return list(map(int, split))
