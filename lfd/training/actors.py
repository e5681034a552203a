"""Collect experience: play a given number of frames exactly, on several cores."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from lfd.agents.online import OnlineAgent, Rollout
from lfd.atari.emulator_pool import ReusableEmulator
from lfd.batch import joined
from lfd.common.errors import log
from lfd.common.threads import torch_threads
from lfd.data.config import DataConfig
from lfd.data.table import transformed
from lfd.nets.encoders import set_precision
from lfd.parallel import Remote
from lfd.play.game import Game
from lfd.play.policies import draw
from lfd.play.protocol import MAX_EPISODES, Protocol
from lfd.play.starts import Start, Starts
from lfd.play.view import View
from lfd.store.dataset import Dataset
from lfd.store.splits import Span
from lfd.training.config import first_seed
from lfd.training.machine import has_bfloat16, keep_freed_memory

STUCK_FRAMES, EPISODIC_STUCK_FRAMES = 3600, 1500
"""A game is truncated after this many frames without a reward; the second under `episodic_life`."""
IDLE_FRAMES = 500
"""Under `episodic_life`, each step after so many frames without a reward has a cost, whose
discounted sum is that of a life. Otherwise it can pay to wait, as by never serving the ball.
A game without lives has no such cost."""
SCALE_RATE = 0.001
"""Under `reward_power`, the usual points follow the agent's own. Otherwise a life would grow cheap
beside the prizes of late levels."""
MAX_HUMAN_FRAMES = 400_000
"""Starts come from the best demonstrations up to this total length, since each must be replayed."""


class Openings:
    """Draws the starts of online games: no-op starts, or states of the training demonstrations."""

    def __init__(self, dataset: Dataset, spans: Sequence[Span], share: float) -> None:
        episodes = dataset.episodes
        usable = episodes["replayable"] & ~episodes["continued"] & episodes["human"]
        spans = [span for span in spans if usable[span.episode] and share]
        spans.sort(key=lambda span: -episodes.at[span.episode, "score"])
        ends = np.cumsum([span.stop for span in spans])
        self.spans = spans[: max(1, int(np.searchsorted(ends, MAX_HUMAN_FRAMES)))]
        self.share, self._noops = share, Starts(Protocol())
        if self.spans:
            anywhere = Protocol(starts="human", prefix_fraction=(0, 1))
            self._human = Starts(anywhere, dataset, [span.episode for span in self.spans])
        elif share:
            log.warning(
                "%s: no training demonstration replays exactly, so every game opens with no-ops",
                dataset.path,
            )

    def draw(self, seed: int, human: bool, random: np.random.Generator) -> Start:
        if not (human and self.spans):
            return self._noops.make(seed)
        lengths = np.array([span.stop for span in self.spans])
        span = self.spans[random.choice(len(lengths), p=lengths / lengths.sum())]
        return self._human.exact(span.episode, int(random.integers(span.stop)), seed)


class Actor:
    """Plays several games side by side with a copy of the agent. Games continue across calls."""

    def __init__(
        self, agent: OnlineAgent, openings: Openings, data: DataConfig, games: int, seed: list[int]
    ) -> None:
        keep_freed_memory()
        self.agent, self.openings, self.data = agent, openings, data
        self.view = View.of(agent.stats, agent._remembered())
        stuck = EPISODIC_STUCK_FRAMES if agent.episodic_life else STUCK_FRAMES
        self.protocol = Protocol(sticky=agent.config.sticky, stuck_frames=stuck)
        self.emulators = [ReusableEmulator(*self.view.setup) for _ in range(games)]
        self.games: dict[int, Game] = {}
        self.scale_rate = SCALE_RATE * agent.config.games / games  # the actors' scales are averaged
        self.random, self.first_seed = np.random.default_rng(seed), first_seed("rollouts", seed[0])

    @torch.inference_mode()
    def play(
        self, weights: dict[str, np.ndarray], frames: int, epsilon: float, scale: float
    ) -> dict[str, Any]:
        """Play `frames` frames, at random with probability ε. Returns a `Rollout`'s columns, the
        scores of the finished games that began at a reset, and the rewards' new `scale`."""
        state = {name: torch.from_numpy(values) for name, values in weights.items()}
        self.agent.acting_network().load_state_dict(state)
        self._left, self._scores, self._scale = frames, list[float](), scale
        self._segments: dict[Game, list[tuple]] = defaultdict(list)
        with torch_threads(1):
            while self._left > 0:
                games = [self._game(index) for index in range(len(self.emulators))]
                for game, probabilities, prior in zip(games, *self._explore(games), strict=True):
                    if self._left > 0:
                        mixed = (1 - epsilon) * probabilities + epsilon / len(probabilities)
                        self._step(game, mixed, prior)
            self._close([game for game in self._segments if not game.over])
        rows = [row for segment in self._segments.values() for row in segment]
        types = "u1", "u1", "u1", "f4", "i8", "f4", "f4", "f4", "?"
        columns = [
            np.array(x, kind) for x, kind in zip(zip(*rows, strict=True), types, strict=True)
        ]
        return {"columns": columns, "scores": self._scores, "scale": self._scale}

    def _explore(self, games: Sequence[Game]) -> list[np.ndarray]:
        observations = torch.from_numpy(np.array([game.observation for game in games]))
        past = torch.from_numpy(np.array([game.past_actions for game in games], np.int64))
        return [each.numpy() for each in self.agent.explore(observations, past)]

    def _step(self, game: Game, probabilities: np.ndarray, prior: np.ndarray) -> None:
        segment, (frame, *rest) = self._segments[game], self._state(game, prior)
        if not segment:
            segment += [(older, *rest, 0, 1, 0, 0, False) for older in game.observation[:-1]]
        action, before, data = draw(probabilities, game), game.frames, self.data
        points = game.step([self.view.actions[action]] * min(self.view.frame_skip, self._left))
        self._left -= game.frames - before
        stuck = game.idle_frames >= self.protocol.stuck_frames
        lost = game.life_lost or (self.agent.episodic_life and stuck)
        terminal = game.terminated or (lost and (data.life_terminal or self.agent.episodic_life))
        reward = self._reward(points) + data.terminal_bonus * terminal - data.life_cost * lost
        if self.agent.episodic_life and game.lives and game.idle_frames > IDLE_FRAMES:
            reward -= (1 - data.discount) * data.life_cost
        discount = 0 if terminal else data.discount
        segment.append((frame, *rest, action, probabilities[action], reward, discount, True))
        if game.over:
            self._close([game])
            self._scores += [game.score] if game.start.demonstration is None else []

    def _reward(self, points: float) -> float:
        power, kind = self.agent.reward_power, self.data.reward
        if points and power and kind == "relative":  # its scale is the mean of ln(1 + |points|)
            self._scale += self.scale_rate * (math.log1p(abs(points)) - self._scale)
            return math.copysign((abs(points) / math.expm1(self._scale)) ** power, points)
        return points and float(transformed(np.array(points), kind, self._scale))

    def _close(self, games: Sequence[Game]) -> None:
        """End each game's segment with the state reached, which its last steps bootstrap from."""
        for game, prior in zip(games, self._explore(games)[1] if games else [], strict=True):
            self._segments[game].append((*self._state(game, prior), 0, 1, 0, 0, False))

    def _state(self, game: Game, prior: np.ndarray) -> tuple:
        return game.observation[-1], bytearray(game.past_actions), game.emulator.ale.getRAM(), prior

    def _game(self, index: int) -> Game:
        while index not in self.games or self.games[index].over:  # an opening can end a game
            seed = self.first_seed + int(self.random.integers(MAX_EPISODES))
            human = self.random.random() < self.openings.share
            start = self.openings.draw(seed, human, self.random)
            if start.demonstration is None:  # replaying a recording is no new experience
                start = replace(start, keys=start.keys[: self._left // (2 * len(self.emulators))])
                self._left -= len(start.keys)
            self.games[index] = Game(self.view, self.protocol, start, None, self.emulators[index])
        return self.games[index]


class Actors(ExitStack):
    """A rank's actors, as a context manager. With `processes`, they play as the caller learns."""

    def __init__(
        self,
        agent: OnlineAgent,
        openings: Openings,
        data: DataConfig,
        processes: int,
        seed: list[int],
    ) -> None:
        super().__init__()
        self.agent, self.games = agent, shares(agent.config.games, max(1, processes))
        own = deepcopy(agent).cpu().eval().requires_grad_(False)
        if not has_bfloat16(torch.device("cpu")):
            set_precision(own, in_bfloat16=False)
        makers = [
            partial(Actor, own, openings, data, games, [*seed, index])
            for index, games in enumerate(self.games)
        ]
        self.local = None if processes else makers[0]()
        self.remotes = [self.enter_context(Remote(make)) for make in makers if processes]
        self._pending: list[Any] = []
        self.scores: list[float] = []

    def start(self, frames: int, epsilon: float, scale: float) -> None:
        """Begin to play, with the agent's present weights."""
        state = self.agent.acting_network().state_dict()
        weights = {name: tensor.numpy(force=True) for name, tensor in state.items()}
        if self.local:
            self._pending = [partial(dict, self.local.play(weights, frames, epsilon, scale))]
        # Each actor gets whole steps, in proportion to its number of games.
        skip, ends = self.agent.stats.frame_skip, np.cumsum([0, *self.games])
        edges = [min(frames, skip * math.ceil(frames * end / ends[-1] / skip)) for end in ends]
        for remote, own in zip(self.remotes, np.diff(edges).tolist(), strict=False):
            if own:
                self._pending += [remote.submit("play", weights, own, epsilon, scale).result]

    def wait(self) -> tuple[Rollout, float]:
        """Wait for the rollout of the last `start`, and the rewards' new scale."""
        results, self._pending = [result() for result in self._pending], []
        self.scores += [score for result in results for score in result["scores"]]
        parts = [Rollout(*map(torch.from_numpy, each["columns"])) for each in results]
        return joined(*parts), fmean(each["scale"] for each in results)


def shares(total: int, count: int) -> list[int]:
    """Split `total` into `count` integers that differ by at most 1."""
    return [(total + index) // count for index in range(count)]
