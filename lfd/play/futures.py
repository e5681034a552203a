"""Play a game on in copies of the emulator, and say what each future is worth."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from ale_py import ALEState

from lfd.atari.emulator_pool import borrowed
from lfd.play.game import Game
from lfd.play.policies import AgentPolicy

HORIZON_FRAMES = 256
"""Long, since many games count a lost life some two seconds after the fatal move."""
BARREN_FRAMES = 128
SNAPSHOT_STEPS = 4
DISCOUNT, DANGER_DISCOUNT = 0.995, 0.9925
"""For each frame. A distant death weighs less still, since there is time to avoid it."""

# Worths are in units of the game's own typical reward, so no game needs a setting.
LIFE = 60.0
LOST_POINT = 8.0
VALUE = 2.0
"""For a standard deviation of the returns that the run's critic learnt."""
NOVELTY = 0.02
"""Where no reward is in sight: for a byte of RAM that holds what it has not since the last one."""
KEY_CHANGE = 0.05
"""Only a change of keys can stick, so of two plans the calmer is the surer."""
ADDRESSES = np.arange(128)


@dataclass
class Future:
    """One way that a game might go on."""

    game: Game
    """A fork, `steps` on from the present."""
    state: ALEState | None
    """The emulator's, as of the last snapshot."""
    actions: list[int]
    """From the present on. Where they run out, the policy plays, and its actions are added."""
    steps: int = 0
    worth: float = 0.0
    danger: int | None = None
    """The first step that loses a life or points."""
    loss: float = 0.0
    """What those have taken off its worth."""
    dead: bool = False
    risk: float = 0.0
    """How much more the same actions lose on average, counting other sticky draws too."""
    risky_step: int | None = None
    ram: bytes = b""
    """As of the last snapshot."""
    snapshots: tuple["Future", ...] = ()
    """Copies from along the way, the present first."""

    @property
    def trouble(self) -> int | None:
        """The first step with a loss, under any draws."""
        return self.danger if self.risky_step is None else self.risky_step

    def ram_at(self, steps: int) -> tuple[int, bytes]:
        """The first snapshot's from that step on, with its own step."""
        return next(((s.steps, s.ram) for s in self.snapshots if s.steps >= steps), (0, b""))

    def branch(self, actions: Sequence[int], shared_steps: int) -> "Future":
        """A future under the same sticky draws, which need not play the shared steps again."""
        kept = tuple(s for s in self.snapshots if s.steps <= max(0, shared_steps))
        return replace(kept[-1], game=kept[-1].game.fork(), actions=[*actions], snapshots=kept)


class Simulator:
    """Plays one game's futures, and counts their frames. It never touches the game's emulator."""

    def __init__(self, policy: AgentPolicy, game: Game) -> None:
        self.policy, self.game, self.frames = policy, game, 0
        self.horizon = math.ceil(HORIZON_FRAMES / game.view.frame_skip)
        """In steps."""
        self._reward_sizes, self._rewards, self._unit = 0.0, 0, 1.0
        self._visits, self._score = np.zeros((len(ADDRESSES), 256), np.float32), game.score
        self.barren_frames, self._reward_seen = 0, game.frames
        """Since any future last met a reward."""
        self._by_width = {policy.width: policy}
        self._has_critic = bool(self._values([game]))

    @property
    def barren(self) -> bool:
        return self.barren_frames >= BARREN_FRAMES

    def present(self) -> Future:
        """A future to branch from. A recurrent player should have read the present step."""
        game = self.game
        if game.score != self._score:
            self._visits[:], self._score = 0, game.score
        self._visits[ADDRESSES, game.emulator.ale.getRAM()] += 1
        self._unit = self._reward_sizes / self._rewards if self._rewards else 1.0
        self.barren_frames = game.frames - self._reward_seen
        root = Future(game.fork(), game.emulator.save(), [], ram=game.emulator.ram())
        return replace(root, snapshots=(root,))

    def draw_sticks(self, chance: float) -> np.ndarray:
        """bool [horizon, frames of a step], from the player's generator and not the episode's."""
        shape = self.horizon, self.game.view.frame_skip
        return self.game.random.random(shape) < chance

    def shared_steps(self, cut: int, actions: Sequence[int]) -> int:
        """How many of the steps before `cut` a branch can skip and still fill its frame stack."""
        blind = len(actions) >= self.horizon and not self._has_critic
        if self.game.view.recurrent and not blind:
            return 0  # its memory must read every step
        seen = self.game.view.steps_seen
        return cut if blind else min(cut, min(len(actions), self.horizon) - seen)

    def play(
        self,
        futures: Sequence[Future],
        sticks: np.ndarray,
        steps: int | None = None,
        known: tuple[int, bytes] | None = None,
    ) -> None:
        """To the horizon or `steps`, a lost life, the game's end, or a `known` step and RAM."""
        with ExitStack() as stack:
            for future in futures:
                future.game.emulator = stack.enter_context(borrowed(*self.game.view.setup))
                future.game.emulator.restore(future.state)
            while running := [
                f for f in futures if self._runs(f, steps) and (f.steps, f.ram) != known
            ]:
                self._ask_policy([f for f in running if f.steps == len(f.actions)])
                for future in running:
                    self._step(future, sticks[future.steps])
        if (
            self._has_critic
            and not steps
            and (alive := [f for f in futures if not (f.dead or f.game.over)])
        ):
            for future, value in zip(alive, self._values([f.game for f in alive]), strict=True):
                future.worth += VALUE * DISCOUNT**HORIZON_FRAMES * value

    def _runs(self, future: Future, steps: int | None = None) -> bool:
        return future.steps < min(self.horizon, steps or self.horizon) and not (
            future.dead or future.game.over
        )

    def _ask_policy(self, futures: Sequence[Future]) -> None:
        if not (width := len(futures)):
            return
        if width not in self._by_width:
            self._by_width[width] = AgentPolicy(self.policy.agent, self.policy.player, width)
        games = {place: future.game for place, future in enumerate(futures)}
        for future, actions in zip(futures, self._by_width[width].actions(games), strict=True):
            future.actions += actions

    def _step(self, future: Future, sticks: np.ndarray) -> None:
        game, view, before = future.game, future.game.view, future.game.frames
        # Pictures cost nearly as much as frames, so only those that a network will see are made.
        look = self.shared_steps(self.horizon, future.actions) <= future.steps
        keys = [view.actions[future.actions[future.steps]]] * view.frame_skip
        changes = keys[0] != game.held and not self.barren
        reward = game.step_with(keys, sticks, look)
        self.frames += game.frames - before
        frames = future.steps * view.frame_skip
        size = math.sqrt(abs(reward))  # the root keeps a rare prize from outweighing a life
        if reward:
            self._reward_sizes, self._rewards = self._reward_sizes + size, self._rewards + 1
            self._reward_seen = self.game.frames
        size /= self._unit
        future.dead = game.life_lost or (game.terminated and reward <= 0)
        loss = DANGER_DISCOUNT**frames * (LIFE * future.dead + LOST_POINT * size * (reward < 0))
        future.worth += DISCOUNT**frames * (size * (reward > 0) - KEY_CHANGE * changes) - loss
        future.loss += loss
        if loss and future.danger is None:
            future.danger = future.steps
        future.steps += 1
        if future.steps % SNAPSHOT_STEPS == 0 and self._runs(future):
            ram = game.emulator.ale.getRAM()
            if self.barren:
                novelty = ((1 + self._visits[ADDRESSES, ram]) ** -0.5).sum()
                future.worth += NOVELTY * DISCOUNT**frames * float(novelty)
            future.state, future.ram = game.emulator.save(), ram.tobytes()
            future.snapshots += (replace(future, game=game.fork(), snapshots=()),)

    @torch.inference_mode()
    def _values(self, games: Sequence[Game]) -> list[float]:
        """In standard deviations of the returns; empty if the run has no such critic."""
        agent, device = self.policy.agent, self.policy.device
        observations = torch.from_numpy(np.array([game.observation for game in games]))
        past = torch.tensor([[*game.past_actions] for game in games], dtype=torch.int64)
        for value in agent.values(observations.to(device), past.to(device)).values():
            if value.kind == "discounted" and agent.stats.return_variance:
                return (value.mean / math.sqrt(agent.stats.return_variance)).tolist()
        return []
