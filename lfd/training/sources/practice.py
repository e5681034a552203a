"""Let an agent play on and on, count every frame, and keep what happened."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.agents.online import OnlineConfig
from lfd.batch import Batch, Needs
from lfd.common.errors import log
from lfd.data.config import DataConfig
from lfd.data.returns import transformed
from lfd.play.game import Game
from lfd.play.policies import AgentPolicy, draw
from lfd.play.protocol import MOST_EPISODES, Protocol
from lfd.play.starts import Start, Starts
from lfd.play.vector import VectorGame
from lfd.store import splits
from lfd.store.dataset import Dataset
from lfd.training.ranks import Ranks
from lfd.training.seeds import first_seed

STUCK_FRAMES = 3600
"""A game that has paid nothing for a minute is cut short, so that it wastes no more frames."""
MOST_HUMAN_FRAMES = 400_000
"""Starts come from the best demonstrations that fit, since each is replayed once."""


@dataclass
class Stretch:
    """Successive steps of one game. There is one more state than there are steps."""

    observations: list[np.ndarray] = field(default_factory=list)
    past_actions: list[list[int]] = field(default_factory=list)
    ram: list[bytes] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    discounts: list[float] = field(default_factory=list)

    def look(self, game: Game) -> None:
        self.observations.append(game.observation)
        self.past_actions.append(list(game.past_actions))
        # A game that is over has given its emulator away.
        self.ram.append(self.ram[-1] if game.over else game.emulator.ram())


class Openings:
    """No-op starts, and states of the training demonstrations. Never those of held-out ones."""

    def __init__(self, dataset: Dataset, data: DataConfig, share: float) -> None:
        episodes = dataset.episodes
        usable = episodes["replayable"] & ~episodes["continued"]
        train = splits.best(episodes, data.split(episodes)[0], data.top_percent)
        spans = [span for span in train if usable[span.episode] and share]
        spans.sort(key=lambda span: -episodes.at[span.episode, "score"])
        ends = np.cumsum([span.stop for span in spans])
        self.spans = spans[: max(1, int(np.searchsorted(ends, MOST_HUMAN_FRAMES)))]
        self.share, self._noops = share, Starts(Protocol())
        if self.spans:
            anywhere = Protocol(starts="human", prefix_fraction=(0, 1))
            self._human = Starts(anywhere, dataset, [span.episode for span in self.spans])
        elif share:
            log.warning(
                "%s: no training episode replays exactly, so every game opens with no-ops",
                dataset.path,
            )

    def draw(self, seed: int, random: np.random.Generator) -> Start:
        if not self.spans or random.random() >= self.share:
            return self._noops.make(seed)
        lengths = np.array([span.stop for span in self.spans])
        span = self.spans[random.choice(len(lengths), p=lengths / lengths.sum())]
        return self._human.exact(span.episode, int(random.integers(span.stop)), seed)


class Practice:
    """This rank's games. Use it in `with`. A resumed run begins new ones.

    Args:
        budget: The frames that all ranks may play over all sittings, which they then do exactly.
    """

    def __init__(
        self,
        agent: Agent,
        config: OnlineConfig,
        data: DataConfig,
        dataset: Dataset,
        seed: int,
        budget: int | None,
        ranks: Ranks,
    ) -> None:
        self.agent, self.config, self.data, self.seed = agent, config, data, seed
        self.budget, self.ranks = budget, ranks
        self.openings = Openings(dataset, data, config.human_starts)
        self.frames = 0
        """Of all ranks and sittings, as of the last `play`."""
        self._scores: list[float] = []

    def __enter__(self) -> Self:
        self._earlier, self._played = self.frames, 0
        self._random = np.random.default_rng([self.seed, self.ranks.rank, self.frames])
        self._policy = AgentPolicy(self.agent, next(iter(self.agent.players())), self.config.games)
        protocol = Protocol(sticky=self.config.sticky, stuck_frames=STUCK_FRAMES)
        self._games = VectorGame(self._policy.view, protocol, self.config.games, self._next_start)
        self._games.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._games.__exit__(*error)

    def play(self, until: int, at_least_once: bool, epsilon: float = 0.0) -> dict[Game, Stretch]:
        """Play until all ranks together have about `until` frames, at random with chance ε."""
        self.agent.eval()
        under_way: dict[Game, Stretch] = defaultdict(Stretch)
        while (at_least_once and not under_way) or self._played < self._own(until):
            probabilities = self._policy.probabilities(self._games.games)
            probabilities = (1 - epsilon) * probabilities + epsilon / probabilities.shape[1]
            for place, game in list(self._games.games.items()):
                if not under_way or self._left() > 0:
                    self._step(place, game, probabilities[place], under_way[game])
        self.agent.train()
        self._scores += [g.score for _, g in self._games.finished if g.start.demonstration is None]
        self._games.finished.clear()
        self.frames = self._earlier + self.ranks.sum(self._played)
        return dict(under_way)

    def take_figures(self) -> dict[str, float]:
        """The frames, and this rank's mean score in the games from a reset that have ended."""
        scores, self._scores = self._scores, []
        return {"frames": self.frames} | ({"practice_score": fmean(scores)} if scores else {})

    def _step(self, place: int, game: Game, probabilities: np.ndarray, stretch: Stretch) -> None:
        if not stretch.observations:
            stretch.look(game)
        action, before = draw(probabilities, game), game.frames
        keys = self._policy.hold(action)[0][: int(max(1, min(self._left(), 2**30)))]
        self._played += len(keys)  # before the next game's opening asks what is left
        points = self._games.step({place: keys})[place].reward
        self._played -= len(keys) - (game.frames - before)

        data, scale = self.data, self.agent.stats.reward_scale
        terminal = game.terminated or (data.life_terminal and game.life_lost)
        reward = float(transformed(np.array(points), data.reward, scale))
        reward += data.terminal_bonus * terminal - data.life_cost * game.life_lost
        stretch.actions.append(action)
        stretch.probabilities.append(float(probabilities[action]))
        stretch.rewards.append(reward)
        stretch.discounts.append(0.0 if terminal else data.discount)
        stretch.look(game)

    def _next_start(self, place: int) -> Start:
        seed = first_seed("rollouts", self.seed) + int(self._random.integers(MOST_EPISODES))
        start = self.openings.draw(seed, self._random)
        if start.demonstration is not None:
            return start  # replaying a recording is not new experience
        affordable = max(0, self._left()) / (2 * self.config.games)
        noops = start.keys[: int(min(len(start.keys), affordable))]
        self._played += len(noops)
        return replace(start, keys=noops)

    def _own(self, frames: int) -> int:
        """This rank's part, in this sitting, of so many frames in all."""
        return (frames - self._earlier + self.ranks.rank) // self.ranks.size

    def _left(self) -> float:
        return math.inf if self.budget is None else self._own(self.budget) - self._played


def played_batch(
    observations: Tensor, past_actions: Tensor, actions: Tensor, needs: Needs
) -> Batch:
    """A batch of the agent's own steps, whose returns are not known."""
    zeros = torch.zeros(len(actions), device=actions.device)
    kinds = ("discounted", "short", "final")
    return Batch(
        indices=zeros.long(),
        observations=observations,
        actions=actions,
        labels=actions,
        returns=dict.fromkeys(kinds, zeros),
        known=dict.fromkeys(kinds, zeros.bool()),
        expert_weights=zeros,
        past_actions=past_actions,
        future_actions=actions[:, None].expand(-1, needs.future_actions),
        ahead=(),
        other_labels=actions[:, None].expand(-1, len(needs.label_rules)),
    )
