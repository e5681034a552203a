"""Whatever chooses the keys: a run's player, or a reference player."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.agents.players import Player, RecurrentPlayer
from lfd.atari.actions import NOOP
from lfd.common.errors import LfdError
from lfd.play.game import Game
from lfd.play.view import Situation, View

Plan = list[Sequence[int]]
"""One or more steps, each a full-set id for each of its frames."""


class Policy:
    width = 1
    """How many games it plays side by side."""
    networks: Sequence[Agent] = ()
    """Those that it asks, whose weights stand still during a group of games."""

    def __init__(self, view: View) -> None:
        self.view = view

    def plans(self, games: Mapping[int, Game]) -> list[Plan]:
        """What to do next in each of these games, which are keyed by their place in the batch."""
        return [self.plan(game) for game in games.values()]

    def plan(self, game: Game) -> Plan:
        raise NotImplementedError

    def result(self, game: Game) -> dict[str, Any]:
        """What there is to say of a finished game."""
        return game.result()

    def hold(self, *actions: int) -> Plan:
        """A step for each of these places in the allowed set."""
        return [[self.view.actions[action]] * self.view.frame_skip for action in actions]


class AgentPolicy(Policy):
    """Batches are padded to a fixed width, so that a game's batch mates change no rounding."""

    def __init__(self, agent: Agent, player: str, width: int | None = None) -> None:
        recurrent = isinstance(agent.players()[player], RecurrentPlayer)
        super().__init__(View.of(agent.stats, agent._remembered(), recurrent))
        self.agent, self.player, self.device = agent, player, next(agent.parameters()).device
        self.width = width or (16 if self.device.type == "cpu" else 32)
        self.networks = [agent]

    @torch.inference_mode()
    def probabilities(self, games: Mapping[int, Situation]) -> np.ndarray:
        """[width, choices]."""
        player = self.agent.players()[self.player]
        observations, past = self._batch(
            {place: (game.observation, game.past_actions) for place, game in games.items()}
        )
        if isinstance(player, RecurrentPlayer):
            return player.act(self._catch_up(player, games), past).cpu().numpy()
        return player(observations, past).cpu().numpy()

    def plans(self, games: Mapping[int, Situation]) -> list[Plan]:
        return [self.hold(*actions) for actions in self.actions(games)]

    def actions(self, games: Mapping[int, Situation]) -> list[list[int]]:
        """For each game a draw, as the places in the allowed set of one or more steps."""
        probabilities = self.probabilities(games)
        return [
            [*self.agent.expand(draw(probabilities[place], game), game.past_actions)]
            for place, game in games.items()
        ]

    def player_after(self, state: Tensor | None) -> Player:
        """The player for any batch of observations that might follow this recurrent state."""
        player = self.agent.players()[self.player]
        return player.after(state) if isinstance(player, RecurrentPlayer) else player

    def _catch_up(self, player: RecurrentPlayer, games: Mapping[int, Situation]) -> Tensor:
        """Let the player read what it has not. Gives the states [width, ...]."""
        memories = {place: game.memory for place, game in games.items()}
        states = torch.stack([player.initial_state.to(self.device)] * self.width)
        for place, memory in memories.items():
            if memory.state is not None:
                states[place] = memory.state
        for turn in range(max(len(memory.unread) for memory in memories.values())):
            steps = {place: m.unread[turn] for place, m in memories.items() if turn < len(m.unread)}
            updated = player.update(states.clone(), *self._batch(steps))
            for place in steps:
                memory = memories[place]
                memory.state_before, memory.state = memory.state, updated[place].clone()
                states[place] = memory.state
        for memory in memories.values():
            memory.unread.clear()
        return states

    def _batch(self, steps: Mapping[int, tuple[Any, Sequence[int]]]) -> list[Tensor]:
        observations = np.zeros((self.width, *self.view.shape), np.uint8)
        past = np.zeros((self.width, self.view.past_actions), np.int64)
        for place, step in steps.items():
            observations[place], past[place] = step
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


def draw(probabilities: np.ndarray, game: Situation) -> int:
    """A choice, by the game's own generator."""
    ends = probabilities.cumsum(dtype=np.float64)
    if not (0 < ends[-1] < np.inf and probabilities.min() >= 0):
        raise LfdError(f"the player's probabilities are {probabilities}; mend or train it again")
    return int(ends.searchsorted(game.random.random() * ends[-1], side="right"))
