"""A run's player at the recorder's controls."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lfd.agents.base import Agent
from lfd.atari.actions import fold_table
from lfd.common.errors import LfdError
from lfd.common.ledger import Ledger, merged
from lfd.common.threads import torch_threads
from lfd.episode import switches_of
from lfd.play.game import Game
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import MAX_EPISODES, Protocol
from lfd.play.starts import Starts
from lfd.play.view import Moment, Screen
from lfd.recorder.take import Take
from lfd.results.panel import Insight
from lfd.results.video import inspect
from lfd.runs.run import Run, own_player
from lfd.training.config import first_seed


class Pilot:
    """Builds the agent's observations from the take, so takeovers and rewinds keep them right."""

    def __init__(
        self,
        run: str | Path,
        game: str,
        player: str | None,
        own: type[Agent] | None,
        trust_code: bool = False,
    ) -> None:
        opened = Run(run, trust_code)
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

    def begin(self, folder: Path, frames: Ledger | None = None) -> Take:
        """A new game, which keeps the frames that this player needs."""
        view, ledger = self.view, merged(self.ledger, frames or {})
        self._states.clear()
        return Take(
            view.game, folder, self.memory, view.observation, ledger, **switches_of(vars(view))
        )

    def failures(self, folder: Path) -> Iterator[Take]:
        """A take that opens shortly before each life that the player loses, in game after game.

        The games are new ones, since those of an evaluation must not be trained on.
        """
        self.view.check_lives()
        skipped: dict[str, int] = {}  # games that leave no file are counted by those that follow
        while True:
            seed = first_seed("rollouts", 0) + int(self._random.integers(MAX_EPISODES))
            game = Game(self.view, Protocol(), start := Starts(Protocol()).make(seed))
            kept = False
            while not game.over:
                lost = len(game.lives_lost)
                with torch_threads(1):
                    (plan,) = self.policy.plans({0: game})
                for keys in plan:
                    if not game.over:
                        game.step(keys)
                for cut in self.view.before_failures(game.lives_lost)[lost:]:
                    unseen = {f"corrections:{seed} {lost}": game.frames - cut}
                    take = self.begin(folder, skipped | unseen)
                    take.open([*start.keys.tolist(), *game.pressed[:cut]])
                    yield take
                    kept |= take.path is not None
            skipped |= {} if kept else {f"corrections:{seed}": game.frames}
            if not game.lives_lost:
                raise LfdError("the agent lost no life in a whole game; leave out --failures")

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
