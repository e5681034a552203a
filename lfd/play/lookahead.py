"""A player that tries futures in the emulator before it moves.

It keeps one plan, and improves it by variants that are tried under the same sticky draws (rolling
horizon evolution; Perez et al. 2013). Where the plan loses a life, it backs up from there.
"""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ale_py import ALEState

from lfd.atari.emulator_pool import borrowed
from lfd.play.game import Game
from lfd.play.policies import AgentPolicy, Plan, Policy

HORIZON_FRAMES = 256
"""Long, since many games take a life some two seconds after the fatal move."""
REWARDLESS_FRAMES = 128
SNAPSHOT_STEPS = 4
DISCOUNT, DANGER_DISCOUNT = 0.995, 0.9925
"""For each frame. A distant death weighs less still, since there is time to avoid it."""

# A future's utility is in units of the game's own typical reward, so no game needs a setting.
LIFE = 60.0
LOST_POINT = 8.0
VALUE = 2.0
"""The weight of the critic's value at the horizon, in standard deviations of the returns."""
NOVELTY = 0.02
"""Count-based novelty bonus on RAM bytes, used when no rollout finds a reward."""
CHANGE_COST = 0.05
"""The cost of a change of action. Sticky actions delay only changes, so fewer are safer."""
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
    utility: float = 0.0
    danger: int | None = None
    """The first step that loses a life or points."""
    loss: float = 0.0
    """The part of `utility` that lost lives and points have cost."""
    dead: bool = False
    risk: float = 0.0
    """How much more the same actions lose on average, counting other sticky draws too."""
    risky_step: int | None = None
    ram: bytes = b""
    """As of the last snapshot."""
    snapshots: tuple["Future", ...] = ()
    """Copies from along the way, the present first."""

    @property
    def first_loss(self) -> int | None:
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
        self.rewardless_frames, self._reward_seen = 0, game.frames
        """Real frames since any future found a reward."""
        self._by_width = {policy.width: policy}
        self._has_critic = bool(self._values([game]))

    @property
    def rewardless(self) -> bool:
        return self.rewardless_frames >= REWARDLESS_FRAMES

    def present(self) -> Future:
        """A future to branch from. A recurrent player should have read the present step."""
        game = self.game
        if game.score != self._score:
            self._visits[:], self._score = 0, game.score
        self._visits[ADDRESSES, game.emulator.ale.getRAM()] += 1
        self._unit = self._reward_sizes / self._rewards if self._rewards else 1.0
        self.rewardless_frames = game.frames - self._reward_seen
        root = Future(game.fork(), game.emulator.save(), [], ram=game.emulator.ram())
        return replace(root, snapshots=(root,))

    def draw_sticks(self, probability: float) -> np.ndarray:
        """bool [horizon, frames of a step], from the player's generator and not the episode's."""
        shape = self.horizon, self.game.view.frame_skip
        return self.game.random.random(shape) < probability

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
        alive = [future for future in futures if not (future.dead or future.game.over)]
        if self._has_critic and alive and not steps:
            for future, value in zip(alive, self._values([f.game for f in alive]), strict=True):
                future.utility += VALUE * DISCOUNT**HORIZON_FRAMES * value

    def _runs(self, future: Future, steps: int | None = None) -> bool:
        return future.steps < min(self.horizon, steps or self.horizon) and not (
            future.dead or future.game.over
        )

    def _ask_policy(self, futures: Sequence[Future]) -> None:
        if not (width := len(futures)):
            return
        if width not in self._by_width:
            self._by_width[width] = AgentPolicy(self.policy.agent, self.policy.player, width)
        games = {row: future.game for row, future in enumerate(futures)}
        for future, actions in zip(futures, self._by_width[width].actions(games), strict=True):
            future.actions += actions

    def _step(self, future: Future, sticks: np.ndarray) -> None:
        game, view, before = future.game, future.game.view, future.game.frames
        # Observations are costly, so only those that a network will see are made.
        look = self.shared_steps(self.horizon, future.actions) <= future.steps
        keys = [view.actions[future.actions[future.steps]]] * view.frame_skip
        changes = keys[0] != game.held and not self.rewardless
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
        future.utility += DISCOUNT**frames * (size * (reward > 0) - CHANGE_COST * changes) - loss
        future.loss += loss
        if loss and future.danger is None:
            future.danger = future.steps
        future.steps += 1
        if future.steps % SNAPSHOT_STEPS == 0 and self._runs(future):
            ram = game.emulator.ale.getRAM()
            if self.rewardless:
                novelty = ((1 + self._visits[ADDRESSES, ram]) ** -0.5).sum()
                future.utility += NOVELTY * DISCOUNT**frames * float(novelty)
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


BUDGET = 100
"""Simulated frames that each real frame earns, by default. It spends no more than it has earned."""
RESERVE_FRAMES = 30_000
"""Simulated frames that are saved for moments of danger."""
DECISION_FRAMES = 16
VARIANTS = 4
CALM_ROUNDS, MAX_ROUNDS = 2, 48
POLICY_SHARE, REWARDLESS_POLICY_SHARE = 0.05, 0.5
"""The share of variants that follow the policy. The others need no network, and take a fifth of
the time, but rarely find a distant reward."""
MAX_HOLD_FRAMES = 64
NEAR_FRAMES = 32
"""The plan's first frames, which must also be safe under other sticky draws."""


class Lookahead(Policy):
    def __init__(self, policy: AgentPolicy, budget: int = BUDGET) -> None:
        super().__init__(policy.view)
        self.budget = budget
        self.policy = AgentPolicy(policy.agent, policy.player, width=1)
        self.networks = policy.networks

    def plan(self, game: Game) -> Plan:
        if game.memory.search is None:
            game.memory.search = Search(self.policy, game, self.budget)
        return self.hold(game.memory.search.decide())

    def result(self, game: Game) -> dict[str, Any]:
        search = game.memory.search
        return game.result() | {"simulated_frames": search.simulator.frames if search else 0}


class Search:
    """The planner of one game."""

    def __init__(self, policy: AgentPolicy, game: Game, budget: int = BUDGET) -> None:
        self.policy, self.game, self.random, self.budget = policy, game, game.random, budget
        self.simulator = Simulator(policy, game)
        self.plan: list[int] = []
        self._planned_action, self._due_frame = game.held, 0
        self._lead_times = deque([self.simulator.horizon // 2], maxlen=32)
        """How many steps before a loss each of the latest rescues began."""

    def decide(self) -> int:
        """The next step's action. The plan is searched anew every few steps, or if a key stuck."""
        game, view = self.game, self.game.view
        if view.recurrent:
            self.policy.probabilities({0: game})
        stuck = set(game.pressed[-view.frame_skip :]) != {self._planned_action}
        if (stuck or game.frames >= self._due_frame or not self.plan) and self._affords(1):
            self.plan, self._due_frame = self._search(), game.frames + DECISION_FRAMES
        self.plan = self.plan or self.policy.actions({0: game})[0]
        self._planned_action = view.actions[self.plan[0]]
        return self.plan.pop(0)

    def _search(self) -> list[int]:
        simulator, credit, rounds = self.simulator, self._credit(), 0
        # Plan for the likeliest case, in which actions do not stick, so that a plan usually still
        # holds at the next decision. `_check` tries the other cases.
        sticks = simulator.draw_sticks(2 * self.game.protocol.sticky - 1)
        best = simulator.present().branch(self.plan, 0)
        simulator.play([best], sticks)
        self._check(best, sticks)
        while self._needs_a_round(best, rounds, credit):
            cuts = [self._cut(best) for _ in range(VARIANTS)]
            variants = [self._variant(best, cut) for cut in cuts]
            simulator.play(variants, sticks)
            old, rounds = best, rounds + 1
            ranked = sorted(zip(cuts, variants, strict=True), key=lambda x: -x[1].utility)
            for cut, variant in ranked:
                if variant.utility <= best.utility - best.risk:
                    break
                if cut < (self._checked_steps() if old.risk else self._steps(NEAR_FRAMES)):
                    self._check(variant, sticks, to_beat=best.utility - best.risk)
                else:
                    variant.risk, variant.risky_step = old.risk, old.risky_step
                if old.danger is not None and variant.danger is None:
                    self._lead_times.append(old.danger - cut)
                best = max(best, variant, key=lambda future: future.utility - future.risk)
        return best.actions[: simulator.horizon]

    def _check(self, future: Future, sticks: np.ndarray, to_beat: float = -math.inf) -> None:
        """Add the risk under other sticky draws: the best future may have had lucky timing."""
        near, checks = self._steps(NEAR_FRAMES), self._late_changes(future, sticks)
        # Take more risks after long without a reward, or standing still would always win.
        caution = 0.5 ** (self.simulator.rewardless_frames // REWARDLESS_FRAMES)
        for check in checks if self._affords(len(checks)) else ():
            if future.utility - future.risk <= to_beat:
                return
            again = future.branch(future.actions + [0] * self.simulator.horizon, 0)
            self.simulator.play([again], check, self._checked_steps(), future.ram_at(near))
            if again.danger is not None and again.loss > future.loss:
                future.risk += (again.loss - future.loss) * self.game.protocol.sticky * caution
                if future.risky_step is None or again.danger < future.risky_step:
                    future.risky_step = again.danger

    def _late_changes(self, future: Future, sticks: np.ndarray) -> list[np.ndarray]:
        """Draws in which every other near change of keys is late, or all are, by varying frames.

        So a move falls short in one, overshoots in another, and comes late in the third.
        """
        if not (sticky := self.game.protocol.sticky):
            return []
        near = future.actions[: self._steps(NEAR_FRAMES)]
        held = [self.game.held, *(self.game.view.actions[action] for action in near)]
        changes = np.flatnonzero(np.diff(held))
        checks, subsets = [], (changes[::2], changes[1::2], changes)
        for late in subsets if len(changes) > 1 else subsets[: len(changes)]:
            check = sticks.copy()
            check[late] = self.simulator.draw_sticks(sticky)[late]
            check[late, 0] = True
            checks.append(check)
        return checks

    def _checked_steps(self) -> int:
        """The steps within which an early mistake shows. Later losses can still be avoided."""
        return self._steps(NEAR_FRAMES) + self._lead_time()

    def _lead_time(self) -> int:
        """A low quantile of the steps before a loss at which a change has avoided it."""
        return sorted(self._lead_times)[len(self._lead_times) // 12]

    def _needs_a_round(self, best: Future, rounds: int, credit: int) -> bool:
        """Whether to try more variants. The nearer a danger, the more saved frames are spent."""
        if rounds >= MAX_ROUNDS or not self._affords(VARIANTS):
            return False
        reserve = min(RESERVE_FRAMES, self.budget * self.game.frames // 4)
        calm_rounds = 1 if self.simulator.rewardless else CALM_ROUNDS
        if rounds < calm_rounds and self._credit() > reserve:
            return True
        if (first_loss := best.first_loss) is None:
            return False
        spare_frames = max(0, first_loss - self._checked_steps()) * self.game.view.frame_skip
        savings = credit - reserve / 2 if spare_frames else credit
        return credit - self._credit() < savings / 2 ** (1.5 + spare_frames / DECISION_FRAMES)

    def _cut(self, best: Future) -> int:
        """Where a variant leaves the plan: mostly early, and in time to avoid a loss."""
        latest = best.steps if best.first_loss is None else best.first_loss - self._lead_time() // 2
        return int(max(0, latest) * self.random.random() ** 2)

    def _variant(self, best: Future, cut: int) -> Future:
        """After the cut: the policy, at once or after a detour; a detour alone; or random keys."""
        share = REWARDLESS_POLICY_SHARE if self.simulator.rewardless else POLICY_SHARE
        actions, by_policy = best.actions[:cut], self.random.random() < share
        either, horizon = self.random.random(2) < 0.5, self.simulator.horizon
        if either[0]:
            actions += self._hold()
            if not by_policy:  # the plan goes on at its own time, or late
                actions += best.actions[len(actions) if either[1] else cut :]
        while not by_policy and len(actions) < horizon:
            actions += self._hold()
        return best.branch(actions, self.simulator.shared_steps(cut, actions))

    def _hold(self) -> Sequence[int]:
        """A random action, for a log-uniform time."""
        steps = int((self._steps(MAX_HOLD_FRAMES) + 1) ** self.random.random())
        return [int(self.random.integers(len(self.game.view.actions)))] * steps

    def _steps(self, frames: int) -> int:
        return max(1, frames // self.game.view.frame_skip)

    def _credit(self) -> int:
        return self.budget * self.game.frames - self.simulator.frames

    def _affords(self, futures: int) -> bool:
        return self._credit() >= futures * self.simulator.horizon * self.game.view.frame_skip
