"""What chooses the actions: a run's player, or a reference player."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.agents.players import Player, PlaySettings, RecurrentPlayer
from lfd.atari.actions import NOOP
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_names, check_types, flag
from lfd.play.game import Game, Situation
from lfd.play.view import View

Plan = list[Sequence[int]]
"""One or more steps, each a full-set id for each of its frames."""
SUM_TOLERANCE = 0.02
"""How far from 1 probabilities may add up. It allows for the rounding of bfloat16."""


class Policy:
    width = 1
    """How many games it plays side by side."""
    networks: Sequence[Agent] = ()
    """The networks that it runs. Their weights must not change during play."""

    def __init__(self, view: View) -> None:
        self.view = view

    def plans(self, games: Mapping[int, Game]) -> list[Plan]:
        """What to do next in each of these games, which are keyed by their row in the batch."""
        return [self.plan(game) for game in games.values()]

    def plan(self, game: Game) -> Plan:
        raise NotImplementedError

    def result(self, game: Game) -> dict[str, Any]:
        """The record of a finished game."""
        return game.result()

    def hold(self, *actions: int) -> Plan:
        """A step for each of these indices into `view.actions`."""
        return [[self.view.actions[action]] * self.view.frame_skip for action in actions]


class AgentPolicy(Policy):
    """Batches are padded to a fixed width, so that a game's batch mates change no rounding."""

    def __init__(self, agent: Agent, player: str, width: int | None = None) -> None:
        recurrent = isinstance(agent.players()[player], RecurrentPlayer)
        super().__init__(View.of(agent.stats, agent._remembered(), recurrent))
        self.agent, self.player, self.device = agent, player, next(agent.parameters()).device
        self.width = width or (16 if self.device.type == "cpu" else 32)
        self.networks = [agent]

    def probabilities(self, games: Mapping[int, Situation]) -> np.ndarray:
        """[width, choices]."""
        player = self.agent.players()[self.player]
        steps = {row: (game.observation, game.past_actions) for row, game in games.items()}
        with in_float32(self.device), torch.inference_mode():
            inputs, past = self._batch(steps)
            if isinstance(player, RecurrentPlayer):
                inputs, player = self._catch_up(player, games), player.act
            return player(inputs, past).float().cpu().numpy()

    def plans(self, games: Mapping[int, Situation]) -> list[Plan]:
        return [self.hold(*actions) for actions in self.actions(games)]

    def actions(self, games: Mapping[int, Situation]) -> list[list[int]]:
        """For each game a draw, as the action indices of one or more steps."""
        probabilities = self.probabilities(games)
        return [
            [*self.agent.expand(draw(probabilities[row], game), game.past_actions)]
            for row, game in games.items()
        ]

    def player_after(self, state: Tensor | None) -> Player:
        """The player for any batch of observations that might follow this recurrent state."""
        player = self.agent.players()[self.player]
        return player.after(state) if isinstance(player, RecurrentPlayer) else player

    def _catch_up(self, player: RecurrentPlayer, games: Mapping[int, Situation]) -> Tensor:
        """Feed the player the steps that it has not read. Gives the states [width, ...]."""
        memories = {row: game.memory for row, game in games.items()}
        states = torch.stack([player.initial_state.to(self.device)] * self.width)
        for row, memory in memories.items():
            if memory.state is not None:
                states[row] = memory.state
        for turn in range(max(len(memory.unread) for memory in memories.values())):
            steps = {row: m.unread[turn] for row, m in memories.items() if turn < len(m.unread)}
            updated = player.update(states.clone(), *self._batch(steps))
            for row in steps:
                memory = memories[row]
                memory.state_before, memory.state = memory.state, updated[row].clone()
                states[row] = memory.state
        for memory in memories.values():
            memory.unread.clear()
        return states

    def _batch(self, steps: Mapping[int, tuple[Any, Sequence[int]]]) -> list[Tensor]:
        observations = np.zeros((self.width, *self.view.shape), np.uint8)
        past = np.zeros((self.width, self.view.past_actions), np.int64)
        for row, step in steps.items():
            observations[row], past[row] = step[0], list(step[1])
        return [torch.from_numpy(array).to(self.device) for array in (observations, past)]


class Blind(Policy):
    def __init__(self, view: View) -> None:
        super().__init__(replace(view, history=0, recurrent=False))


class Random(Blind):
    def plan(self, game: Game) -> Plan:
        return self.hold(int(game.random.integers(len(self.view.actions))))


class Tape(Blind):
    """Plays fixed keys by frame number, and nothing once they run out."""

    def __init__(self, view: View, keys: Sequence[int] = ()) -> None:
        super().__init__(view)
        self.keys = list(keys)

    def plan(self, game: Game) -> Plan:
        frame, skip = game.emulator.frame, self.view.frame_skip
        return [(self.keys[frame : frame + skip] + [NOOP] * skip)[:skip]]


def in_float32(device: torch.device) -> torch.autocast:
    """Play is in float32, also within a caller's mixed precision."""
    return torch.autocast(device.type, enabled=False)


def draw(probabilities: np.ndarray, game: Situation) -> int:
    """Sample an index with the game's own generator."""
    values = probabilities.tolist()  # for so few, Python is quicker than NumPy
    ends = list(accumulate(values))
    if not (abs(ends[-1] - 1) < SUM_TOLERANCE and min(values) >= 0):
        raise LfdError(
            f"the policy's output {probabilities.round(3)}: these are not probabilities (their sum "
            f"is {ends[-1]:.3g}); return the argmax of Q-values or the softmax of logits, "
            "or train it again if it has diverged"
        )
    return bisect_right(ends, game.random.random() * ends[-1])


def with_play_settings(
    agent: Agent, players: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Agent, dict[str, dict[str, Any]]]:
    """An agent with the same weights, and for each player the settings that can affect it."""
    check_names(settings, PlaySettings)
    settings = check_types(PlaySettings, {k: x for k, x in settings.items() if x is not None})
    agent = copy(agent)
    agent.config = replace(agent.config, **settings)
    read = {p: agent._play_settings(p) if p in agent.players() else () for p in players}
    for name in settings:
        if not any(name in some for some in read.values()):
            log.warning("%s cannot affect %s, and is left out", flag(name), " or ".join(players))
    return agent, {p: {n: v for n, v in settings.items() if n in read[p]} for p in players}
