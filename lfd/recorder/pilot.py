"""A run's player at the recorder's controls."""

from collections import deque
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lfd.agents.base import Agent
from lfd.atari.actions import fold_table
from lfd.common.errors import LfdError
from lfd.common.threads import torch_threads
from lfd.episode import switches_of
from lfd.play.policies import AgentPolicy
from lfd.play.view import Moment, Screen
from lfd.recorder.take import Take
from lfd.results.panel import Insight
from lfd.results.video import inspect
from lfd.runs.run import Run, own_player


class Pilot:
    """Builds the agent's observations from the take, so takeovers and rewinds keep them right."""

    def __init__(
        self, run: str | Path, game: str, player: str | None, own: type[Agent] | None
    ) -> None:
        opened = Run(run)
        agent, self.ledger = opened.agent(own), opened.ledger
        if agent.stats.game != game:
            raise LfdError(f"{run}: plays {agent.stats.game}, not {game}; record that game instead")
        self.policy = AgentPolicy(agent, own_player(agent, player), width=1)
        self.view = self.policy.view
        self.memory = (self.view.steps_seen - 1) * self.view.frame_skip + 2
        """How many screens an observation spans."""
        self._fold = fold_table(self.view.actions).tolist()
        self._random = np.random.default_rng()
        self._plan: deque[int] = deque()
        self._states: list[tuple[int, Any]] = []
        """A recurrent player's states by frame, so that a rewind also restores its memory."""

    def begin(self, folder: Path) -> Take:
        """A new game, which keeps the frames that this player needs."""
        view, switches = self.view, switches_of(vars(self.view))
        return Take(view.game, folder, self.memory, view.observation, self.ledger, **switches)

    def key(self, take: Take) -> int:
        """The full-set action for the next frame."""
        if not self._plan:
            with torch_threads(1):
                self._plan.extend(chain(*self.policy.plans({0: self._read(take)})[0]))
        return self._plan.popleft()

    def interrupt(self) -> None:
        self._plan.clear()

    def insight(self, take: Take) -> Insight:
        with torch_threads(1):
            # Boxes round the sprites would be in a person's way.
            return replace(inspect(self.policy, self._read(take)), sprites=None)

    def moment(self, take: Take) -> Moment:
        skip, screens, steps = self.view.frame_skip, take.screens, take.steps
        screen = Screen(self.view)
        seen = [screen.see(screens[end - 1], screens[end]) for end in range(1, self.memory, skip)]
        frames = range(len(steps) - self.view.past_actions * skip, len(steps), skip)
        past = [self._fold[steps[frame][0]] if frame >= 0 else 0 for frame in frames]
        state = next((s for f, s in reversed(self._states) if f <= len(steps) - skip), None)
        return Moment.after(state, np.stack(seen[-self.view.history :]), past, self._random)

    def _read(self, take: Take) -> Moment:
        """The window asks for an insight at each step, so a recurrent player misses none."""
        frame = len(take.steps)
        while self._states and self._states[-1][0] >= frame:
            self._states.pop()
        moment = self.moment(take)
        if self.view.recurrent:
            self.policy.probabilities({0: moment})
            self._states.append((frame, moment.memory.state))
        return moment
