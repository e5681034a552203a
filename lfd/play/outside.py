"""Policies that were made outside lfd: any callable, or a model of Stable-Baselines3."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lfd.common.errors import LfdError
from lfd.episode import SCREEN_SHAPE
from lfd.play.game import Game
from lfd.play.policies import Plan, Policy, draw
from lfd.play.view import View


class FunctionPolicy(Policy):
    """A callable from one observation to an action's number, or to probabilities.

    If it has `reset`, that is called before each game. If it has `observe(observation, action)`,
    that is called for each step of the opening.
    """

    def __init__(self, view: View, function: Callable[[np.ndarray], Any]) -> None:
        observes = hasattr(function, "observe")
        super().__init__(replace(view, recurrent=observes, past_actions=int(observes)))
        self.function = function

    def plan(self, game: Game) -> Plan:
        if game.memory.state is None:
            self._begin(game)
        game.memory.unread.clear()
        answer, count = self.function(game.observation), len(self.view.actions)
        answer = np.squeeze(answer.numpy(force=True) if torch.is_tensor(answer) else answer)
        if answer.shape == (count,):
            return self.hold(draw(answer, game))
        if answer.shape or answer.item() not in range(count):
            raise LfdError(
                f"the policy returned {answer}; return a number from 0 to {count - 1}, "
                f"or {count} probabilities"
            )
        return self.hold(int(answer))

    def _begin(self, game: Game) -> None:
        function: Any = self.function
        if reset := getattr(function, "reset", None):
            seeded = "seed" in inspect.signature(reset).parameters
            reset(**{"seed": game.start.seed % 2**32} if seeded else {})
        for (pictures, _), (_, past) in pairwise(game.memory.unread):
            function.observe(np.array(pictures), past[-1])
        game.memory.state = "begun"


@typing.runtime_checkable
class Predictor(typing.Protocol):
    """Such as a model of Stable-Baselines3."""

    predict: Any


def as_function(policy: Any) -> Callable[[np.ndarray], Any]:
    """A callable as it is, and a model with Stable-Baselines3's `predict` as a callable."""
    if hasattr(policy, "predict") and hasattr(policy, "observation_space"):
        model = _Predictor(policy)
        return _RecurrentPredictor(policy) if model.recurrent else model
    if not callable(policy):
        raise LfdError(
            f"run is of type {type(policy).__name__}; pass a run's folder, a function from an "
            "observation to an action, or a model of Stable-Baselines3"
        )
    return policy


class _Predictor:
    """An actor-critic is sampled, by the game's generator; other models play greedily."""

    def __init__(self, model: Any) -> None:
        shape = getattr(model.observation_space, "shape", None) or ()
        if len(shape) != 3 or SCREEN_SHAPE not in (shape[1:], shape[:2]):
            raise LfdError(
                f"the model sees {model.observation_space}, and lfd shows stacks of 84x84 grey "
                "pictures; pass a function that turns one into the other"
            )
        self.model, self.channels_last = model, shape[1:] != SCREEN_SHAPE
        self.history = shape[-1 if self.channels_last else 0]
        self.num_actions = getattr(getattr(model, "action_space", None), "n", None)
        self.scaled = model.observation_space.dtype.kind == "f"
        self.recurrent = model.predict(np.zeros(shape, np.uint8), deterministic=True)[1] is not None

    def __call__(self, observation: np.ndarray) -> Any:
        network, seen = getattr(self.model, "policy", self.model), self._seen(observation)
        if not hasattr(network, "get_distribution"):
            return self.model.predict(seen, deterministic=True)[0]
        with torch.no_grad():
            return network.get_distribution(network.obs_to_tensor(seen)[0]).distribution.probs

    def _seen(self, observation: np.ndarray) -> np.ndarray:
        if self.scaled:
            observation = observation * np.float32(self.model.observation_space.high.max() / 255)
        return np.moveaxis(observation, 0, -1) if self.channels_last else observation


class _RecurrentPredictor(_Predictor):
    def reset(self) -> None:
        self.state = None

    def observe(self, observation: np.ndarray, action: int) -> None:
        self(observation)

    def __call__(self, observation: np.ndarray) -> Any:
        first = np.array([self.state is None])
        action, self.state = self.model.predict(self._seen(observation), self.state, first, True)
        return action
