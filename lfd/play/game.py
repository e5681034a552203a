"""One episode in the emulator: its opening, then an agent's steps."""

import typing
from collections import deque
from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np

from lfd.atari.actions import FIRE, NOOP, fold_table
from lfd.atari.emulator import Emulator
from lfd.atari.emulator_pool import ReusableEmulator
from lfd.atari.screen import read
from lfd.common.errors import LfdError
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import Memory, Moment, Screen, View
from lfd.sprites.model import BOTTOM, LEFT, RIGHT, TOP

_fold_table = cache(fold_table)


class Watcher(typing.Protocol):
    """Follows a game, and changes nothing in it."""

    def deciding(self, game: "Game") -> None:
        """The player has just chosen, and not yet moved."""

    def played(self, emulator: Emulator, key: int, reward: int) -> None:
        """A frame has passed, of the opening or of the player's."""


class Game:
    """One episode. It can be pickled at any step; the copy reaches its state by a replay."""

    def __init__(
        self,
        view: View,
        protocol: Protocol,
        start: Start,
        watcher: Watcher | None = None,
        emulator: ReusableEmulator | None = None,
    ) -> None:
        self.view, self.protocol, self.start, self.watcher = view, protocol, start, watcher
        self.reseed(start.seed)
        self._fold = _fold_table(view.actions).tolist()
        self.emulator = emulator or ReusableEmulator(*view.setup)
        self.memory = Memory()
        self.past_actions = deque([0] * view.past_actions, maxlen=view.past_actions)
        self._stack: deque[np.ndarray] = deque(maxlen=view.history)
        self._screen = Screen(view)
        self.opening_score = self._open(start.keys.tolist())
        self.pressed = bytearray()
        """The keys that were really down on each of the player's frames."""
        self.score, self.frames, self.idle_frames = 0.0, 0, 0
        self.lives, self.terminated = self.emulator.lives, self.emulator.game_over
        self.life_lost = False
        """Whether the last step lost one."""
        self.lives_lost: list[int] = []
        """For each: the player's frames, at the end of the step that lost it."""
        self._lost_at: list[list[float]] = []
        self._trail = deque([*self._stack][-1:], view.life_lag // view.frame_skip + 2)
        """The last steps' frames, back to before a fatal move."""
        self.held = int(start.keys[-1]) if len(start.keys) else NOOP
        self._fire_due = protocol.fire_on_reset and start.demonstration is None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"emulator": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.emulator = emulator = ReusableEmulator(*self.view.setup)
        emulator.ram_write = self.start.ram_write
        emulator.fast_forward(self.start.keys)
        emulator.ram_write = None
        for key in self.pressed:
            emulator.act(key)

    @property
    def observation(self) -> np.ndarray:
        """uint8, of the view's shape: the same bytes as in training."""
        return np.array(self._stack)

    @property
    def truncated(self) -> bool:
        return self._frames_left() <= 0 and not self.terminated

    @property
    def over(self) -> bool:
        return self._frames_left() <= 0 or self.terminated

    def reseed(self, seed: int) -> None:
        """Each episode owns its generators, so that no other episode can change its draws."""
        self.random = player_random(seed)
        self._sticky_random = np.random.default_rng([seed, 2])

    def step(self, keys: Sequence[int]) -> float:
        """Play a step's frames, given a full-set id for each, and give their reward."""
        return self.step_with(keys, self._sticky_random.random(len(keys)) < self.protocol.sticky)

    def result(self) -> dict[str, Any]:
        human = self.start.demonstration is not None
        counted = self.opening_score if self.protocol.include_prefix or not human else 0
        result: dict[str, Any] = {
            "seed": self.start.seed,
            "score": self.score + counted,
            "frames": self.frames,
            "truncated": self.truncated,
            "lives_lost": [*self.lives_lost],
        }
        if self._lost_at:
            result["lives_lost_at"] = [*self._lost_at]
        if human:
            result["demonstration"] = self.start.demonstration
            result["human_frames"] = len(self.start.keys)
            result["human_score"] = self.opening_score
        if takeover := self.start.takeover:
            result["human_fraction"] = takeover.fraction
            result["human_further_score"] = takeover.further_score
        return result

    def fork(self) -> "Game":
        """A copy to try futures in, once it has an emulator of its own in the same state.

        It lacks the episode's sticky draws, so it can only `step_with` others.
        """
        fork = Game.__new__(Game)
        vars(fork).update(vars(self), watcher=None, emulator=None, _sticky_random=None)
        fork._stack, fork.past_actions = self._stack.copy(), self.past_actions.copy()
        fork._screen, fork._trail = copy(self._screen), deque(maxlen=0)
        fork.lives_lost, fork._lost_at = [], []
        fork.memory, fork.pressed = Memory([*self.memory.unread], self.memory.state), bytearray()
        return fork

    def step_with(self, keys: Sequence[int], sticks: np.ndarray, look: bool = True) -> float:
        """`sticks` marks the frames that repeat the last action. `look=False` skips the screen."""
        keys = [FIRE] * len(keys) if self._fire_due else keys
        self.past_actions.append(self._fold[keys[0]])
        pressed = []
        for key, stuck in zip(keys, sticks.tolist(), strict=True):
            self.held = self.held if stuck else key
            pressed.append(self.held)
        frame, lives = self.emulator.frame, self.lives
        reward = self._play(pressed[: self._frames_left()], look)
        played = self.emulator.frame - frame
        self.pressed.extend(pressed[:played])
        self.score, self.frames = self.score + reward, self.frames + played
        self.idle_frames = 0 if reward else self.idle_frames + played
        self.lives, self.terminated = self.emulator.lives, self.emulator.game_over
        self.life_lost = self.lives < lives
        if self.life_lost:
            self.lives_lost.append(self.frames)
            if self._trail and (model := self.view.sprite_model) and model.avatar:
                sides = self._trail[0][0, [[LEFT, RIGHT], [TOP, BOTTOM]]]
                self._lost_at.append(sides.mean(1).tolist())
        if self._stack:
            self._trail.append(self._stack[-1])
        self._fire_due = self.protocol.fire_on_reset and (
            self.life_lost or (self._fire_due and FIRE not in pressed)
        )
        return reward

    def _frames_left(self) -> int:
        limit = (self.start.takeover or self.protocol).max_frames
        return min(limit - self.frames, self.protocol.stuck_frames - self.idle_frames)

    def _open(self, keys: list[int]) -> float:
        """Play the opening without sticky actions, in steps that end at the handover."""
        view, start, skip = self.view, self.start, self.view.frame_skip
        unseen = 0 if view.recurrent else max(0, len(keys) - view.steps_seen * skip)
        skipped = unseen if start.recorded_score is not None and not self.watcher else 0
        self.emulator.ram_write = start.ram_write
        score = self.emulator.fast_forward(start.keys[:skipped])
        if not unseen and view.history:
            self._see(before=None, times=view.history)
        ends = range(len(keys) % skip or skip, len(keys) + 1, skip)
        for end in ends[-(view.past_actions + view.steps_seen + 1) :] if skipped else ends:
            if end >= skip:
                self.past_actions.append(self._fold[keys[end - skip]])
            if end > skipped:
                score += self._play(keys[max(0, end - skip) : end], look=end > unseen)
        self.emulator.ram_write = None  # it belongs to the recording, not to the agent's play
        if start.recorded_score not in (None, score):
            raise LfdError(
                f"demonstration {start.demonstration}: its first {len(keys)} frames earn "
                f"{score:g} here, not the recorded {start.recorded_score:g}; the ROM or "
                "ale-py has changed, so preprocess it again"
            )
        return score

    def _play(self, keys: Sequence[int], look: bool) -> float:
        emulator, look = self.emulator, look and self.view.history > 0
        act = self._act_watched if self.watcher else emulator.act
        reward = sum(map(act, keys[:-1]))
        pools = look and self.view.pooling != "none"
        before = read(emulator, self.view.observation) if pools else None
        reward += act(keys[-1])
        if look:
            self._see(before)
        return float(reward)

    def _see(self, before: np.ndarray | None, times: int = 1) -> None:
        after = read(self.emulator, self.view.observation)
        self._stack += [self._screen.see(before, after)] * times
        if self.view.recurrent:
            self.memory.unread.append(([*self._stack], [*self.past_actions]))

    def _act_watched(self, key: int) -> int:
        over, reward = self.emulator.game_over, self.emulator.act(key)
        if self.watcher and not over:
            self.watcher.played(self.emulator, key, reward)
        return reward


Situation = Game | Moment
"""What a player decides on."""


def player_random(seed: int) -> np.random.Generator:
    """The generator of a player's draws in the episode of this seed."""
    return np.random.default_rng([seed, 1])
