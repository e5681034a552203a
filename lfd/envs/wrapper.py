"""A stock Gymnasium Atari environment, with a trained policy's observations and actions."""

from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from ale_py.env import AtariEnv

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.screen import read
from lfd.common.errors import LfdError
from lfd.common.settings import field_names
from lfd.play.view import Screen, View
from lfd.runs.onnx import read_metadata
from lfd.runs.run import Run

if TYPE_CHECKING:
    from lfd.inference import TrainedPolicy


class PolicyWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Gives an ALE environment a policy's observations, frame skip and action numbers.

    A step's reward is the sum over its frames. Sticky actions, starts and limits stay those of
    `env`. Frames are read from its emulator, so its `obs_type` does not matter.

    Args:
        env: Such as `gymnasium.make("ALE/MsPacman-v5", frameskip=1)`.
        source: What `lfd.load` gave, a run's folder, or an exported .onnx file.
    """

    def __init__(self, env: gymnasium.Env, source: "TrainedPolicy | str | Path") -> None:
        atari = getattr(env, "unwrapped", env)
        if not isinstance(atari, AtariEnv):
            raise LfdError(
                f"env is a {type(atari).__name__}; pass one of ALE's, such as "
                'gymnasium.make("ALE/MsPacman-v5", frameskip=1)'
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self, source=source, _disable_deepcopy=True)
        gymnasium.Wrapper.__init__(self, env)
        self._view = view = _view_of(source)
        _check_setup(atari, view)
        self._actions = _action_numbers(atari, view)
        self._atari, self._screen = atari, Screen(view)
        self._stack: deque[np.ndarray] = deque(maxlen=view.history)
        self.action_space = gymnasium.spaces.Discrete(len(view.actions))
        self.observation_space = gymnasium.spaces.Box(0, 255, view.shape, np.uint8)

    def get_action_meanings(self) -> list[str]:
        return [ACTION_NAMES[action] for action in self._view.actions]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._screen = Screen(self._view)
        self._stack.extend([self._screen.see(None, self._frame())] * self._view.history)
        return np.array(self._stack), info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(len(self._actions)):
            raise LfdError(f"action is {action}; use 0 to {len(self._actions) - 1}")
        skip, first = self._view.frame_skip, self._atari.ale.getFrameNumber()
        total, terminated, truncated = 0.0, False, False
        for frame in range(skip):
            if frame == skip - 1:
                before = self._frame()
            if not (terminated or truncated):
                _, reward, terminated, truncated, info = self.env.step(self._actions[int(action)])
                total += float(reward)
        if (played := self._atari.ale.getFrameNumber() - first) > skip:
            raise LfdError(
                f"a step played {played} frames, not {skip}; "
                "leave out the wrapper that skips frames, such as AtariPreprocessing"
            )
        self._stack.append(self._screen.see(before, self._frame()))
        return np.array(self._stack), total, terminated, truncated, info

    def _frame(self) -> np.ndarray:
        return read(self._atari, self._view.observation)


def _view_of(source: "TrainedPolicy | str | Path") -> View:
    if isinstance(view := getattr(source, "_view", None), View):
        return view
    if not isinstance(source, str | Path):
        raise LfdError(
            f"source is of type {type(source).__name__}; "
            "pass what lfd.load gave, a run's folder, or an .onnx file"
        )
    path = Path(source)
    if path.is_dir() or not (path.exists() or path.suffix == ".onnx"):
        return View.of(Run(path).stats)
    facts = read_metadata(path)
    return View(**{name: facts[name] for name in field_names(View) if name in facts})


def _check_setup(atari: AtariEnv, view: View) -> None:
    if atari._game != view.game:
        raise LfdError(f"env plays {atari._game}, but the policy plays {view.game}; make that game")
    for name, theirs, ours, offered in (
        ("mode", atari._game_mode, view.mode, atari.ale.getAvailableModes()),
        ("difficulty", atari._game_difficulty, view.difficulty, [0]),
    ):
        # None is the game's default, which may also be given by its number.
        theirs, ours = (offered[0] if value is None else value for value in (theirs, ours))
        if theirs != ours:
            raise LfdError(
                f"env has {name} {theirs}, but the policy plays {name} {ours}; "
                f"make it with {name}={ours}"
            )
    if atari._frameskip != 1:
        raise LfdError(
            f"env has frameskip {atari._frameskip}, but the wrapper needs every frame; "
            "make it with frameskip=1"
        )


def _action_numbers(atari: AtariEnv, view: View) -> list[int]:
    """The environment's number for each of the policy's actions."""
    if atari.continuous:
        raise LfdError("env has continuous actions; make it with continuous=False")
    offered, names = atari.get_action_meanings(), [ACTION_NAMES[a] for a in view.actions]
    if missing := [name for name in names if name not in offered]:
        raise LfdError(
            f"env lacks the policy's action {', '.join(missing)}; "
            "make it with full_action_space=True"
        )
    return [offered.index(name) for name in names]
