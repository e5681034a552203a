"""Policies that were made outside lfd: any callable, or a model of Stable-Baselines3."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import minimal_actions
from lfd.common.errors import LfdError
from lfd.episode import SCREEN_SHAPE
from lfd.play.game import Game
from lfd.play.policies import Plan, Policy, draw
from lfd.play.view import SHOWN, View

KNOWN_WRAPPERS = re.compile(
    "AtariEnv|HybridEnv|PolicyWrapper|AtariWrapper|AtariPreprocessing|MaxAndSkipEnv|WarpFrame"
    "|(Noop|Fire)ResetEnv|(EpisodicLife|ClipReward|StickyAction)Env|FrameStackObservation|Monitor"
    "|OrderEnforcing|PassiveEnvChecker|TimeLimit|Record(EpisodeStatistics|Video)"
)
"""Those whose effect on the frame skip and the pooling is known."""


@typing.runtime_checkable
class Predictor(typing.Protocol):
    """Such as a model of Stable-Baselines3."""

    predict: Any


class FunctionPolicy(Policy):
    """A callable from one observation to an action's number, or to probabilities.

    If it has `reset`, that is called before each game. If it has `observe(observation, action)`,
    that is called for each step of the opening.
    """

    def __init__(self, view: View, function: Callable[[np.ndarray], Any]) -> None:
        observes = hasattr(function, "observe")
        super().__init__(replace(view, recurrent=observes, past_actions=int(observes)))
        self.function: Any = function

    def plan(self, game: Game) -> Plan:
        if game.memory.state is None:
            game.memory.state = "begun"
            if reset := getattr(self.function, "reset", None):
                seeded = "seed" in inspect.signature(reset).parameters
                reset(**{"seed": game.start.seed % 2**32} if seeded else {})
            for (observation, _), (_, past) in pairwise(game.memory.unread):
                self.function.observe(np.array(observation), past[-1])
        game.memory.unread.clear()
        answer, count = self.function(game.observation), len(self.view.actions)
        answer = np.squeeze(answer.tolist() if torch.is_tensor(answer) else answer)
        if answer.shape == (count,):
            return self.hold(draw(answer, game))
        if answer.shape or answer.item() not in range(count):
            raise LfdError(
                f"the policy returned {answer}; return a number from 0 to {count - 1}, "
                f"or {count} probabilities"
            )
        return self.hold(int(answer))


class ModelPolicy(Policy):
    """A model with Stable-Baselines3's `predict`, shown what it saw in training.

    An actor-critic is sampled, with a seed from the game's generator. Other models play greedily.
    """

    def __init__(self, view: View, model: Any) -> None:
        self.model, space = model, model.observation_space
        self.normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()
        if self.normaliser and not self.normaliser.norm_obs:
            self.normaliser = None
        elif self.normaliser:
            space = self.normaliser.venv.observation_space
        elif space.dtype.kind == "f" and getattr(model, "_last_original_obs", None) is not None:
            space = None  # it was trained under VecNormalize
        if space is None or space.low.any() or not np.isfinite(space.high).all():
            raise LfdError(
                "the model was trained on normalised observations, and lacks their statistics; "
                "load it with env=VecNormalize.load(...), or pass a function that normalises"
            )
        self.scale = np.float32(space.high.max() / 255) if space.dtype.kind == "f" else 1
        self.normalised_shape = space.shape
        self.samples = hasattr(getattr(model, "policy", model), "get_distribution")
        self.view = replace(view, actions=_action_set(view, model))
        _, state = self._predict(np.zeros(view.shape, np.uint8), None, seed=0)
        self.view = replace(self.view, recurrent=state is not None)

    def plan(self, game: Game) -> Plan:
        memory = game.memory
        for observation in [np.array(stack) for stack, _ in memory.unread] or [game.observation]:
            seed = int(game.random.integers(2**32))
            action, memory.state = self._predict(observation, memory.state, seed)
        memory.unread.clear()
        return self.hold(int(np.squeeze(action)))

    def _predict(self, observation: np.ndarray, state: Any, seed: int) -> tuple[Any, Any]:
        def arranged(stack: np.ndarray, like: tuple[int, ...]) -> np.ndarray:
            if (stack.shape[:2] == SCREEN_SHAPE) == (like[:2] == SCREEN_SHAPE):
                return stack
            return np.moveaxis(stack, *((0, -1) if like[:2] == SCREEN_SHAPE else (-1, 0)))

        seen = observation * self.scale
        if self.normaliser:
            seen = self.normaliser.normalize_obs(arranged(seen, self.normalised_shape))
        seen = arranged(seen, self.model.observation_space.shape)
        first = {"state": state, "episode_start": np.array([state is None])}
        with torch.random.fork_rng(None if torch.cuda.is_initialized() else []):
            torch.manual_seed(seed)
            return self.model.predict(seen, deterministic=not self.samples, **first)


def trained_view(model: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `View` that a model and its environment fix. `stated` must give the rest."""
    known = {"observation": "grey", **_read_wrappers(model)}
    shape = getattr(model.observation_space, "shape", None) or ()
    if known["observation"] == "grey":
        if len(shape) != 3 or SCREEN_SHAPE not in (shape[1:], shape[:2]):
            raise LfdError(
                f"the model sees {model.observation_space}, and lfd shows stacks of 84x84 grey "
                "frames; pass a function that turns one into the other"
            )
        known["history"] = shape[0 if shape[1:] == SCREEN_SHAPE else -1]
    for name in (known.keys() & stated.keys()) - {"game"}:
        if stated[name] != known[name]:
            raise LfdError(f"the model was trained with {name}={known[name]!r}; leave out {name}=")
    unknown = [name for name in ("frame_skip", "pooling") if name not in {**known, **stated}]
    if unknown and hasattr(model, "get_env"):
        raise LfdError(
            f"the model's environment is gone, or does not tell its {' and '.join(unknown)}; pass "
            f"{'= and '.join(unknown)}= (the usual Atari wrappers: frame_skip=4, pooling='max-raw')"
        )
    return known


def env_attribute(model: Any, name: str) -> Any:
    """Of the environment that a model learnt in, or of a wrapper; None if that cannot be read."""
    with suppress(AttributeError, EOFError, OSError):  # it has none, or its processes have ended
        if model.get_env().has_attr(name):
            return model.get_env().get_attr(name, 0)[0]
    return None


def _read_wrappers(model: Any) -> dict[str, Any]:
    view, skip = env_attribute(model, "_view"), env_attribute(model, "_frameskip")
    if skip is None:
        return {}
    setup = [env_attribute(model, name) for name in ("_game", "_game_mode", "_game_difficulty")]
    known = dict(zip(("game", "mode", "difficulty"), view.setup if view else setup, strict=True))
    wrappers = re.findall(r"<(\w+)(?=<| instance>)", model.get_env().env_method("__str__")[0])
    if not (isinstance(skip, int) and all(map(KNOWN_WRAPPERS.fullmatch, wrappers))):
        return known
    if view and view.history:
        return known | {name: getattr(view, name) for name in SHOWN}
    repeats = env_attribute(model, "_skip") or env_attribute(model, "frame_skip") or 1
    known["frame_skip"] = skip * repeats
    if 1 in (skip, repeats):  # otherwise the two pooled frames are not adjacent
        known["pooling"] = "max-raw" if repeats > 1 else "none"
    return known


def _action_set(view: View, model: Any) -> tuple[int, ...]:
    """A game's sets that are equally large are equal, so the number of actions tells."""
    count = getattr(getattr(model, "action_space", None), "n", len(view.actions))
    for actions in (view.actions, minimal_actions(view.game), range(len(ACTION_NAMES))):
        if count == len(actions):
            return tuple(actions)
    raise LfdError(
        f"the model has {count} actions, and {view.game} has {len(view.actions)}; "
        "name the game that it was trained on"
    )
