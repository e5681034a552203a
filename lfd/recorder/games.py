"""Turn a player's games into episodes: as they are, or with a teacher's labels or corrections."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lfd.atari.emulator_pool import borrowed
from lfd.atari.replay import replay
from lfd.episode import LOST, Episode
from lfd.play.game import Game
from lfd.play.policies import Plan, Policy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Start

Played = dict[str, Any]


class Collector(Policy):
    """Adds noise to a policy, and keeps the actions after sticking, since those replay."""

    def __init__(self, policy: Policy, noise: float = 0.0) -> None:
        super().__init__(policy.view)
        self.policy, self.noise, self.width = policy, noise, policy.width
        self.networks = policy.networks

    def plans(self, games: Mapping[int, Game]) -> list[Plan]:
        plans = zip(games.values(), self.policy.plans(games), strict=True)
        return [[self._noisy(keys, game.random) for keys in plan] for game, plan in plans]

    def result(self, game: Game) -> Played:
        keys = np.append(game.start.keys, np.frombuffer(game.pressed, np.int8))
        return self.policy.result(game) | {"keys": keys, "spare": 0 if game.pressed else len(keys)}

    def _noisy(self, keys: Sequence[int], random: np.random.Generator) -> Sequence[int]:
        if self.noise and random.random() < self.noise:
            return self.hold(int(random.integers(len(self.view.actions))))[0]
        return keys


@dataclass(frozen=True)
class Games:
    player: Collector
    protocol: Protocol
    origin: Mapping[str, Any]
    """What each episode records of the runs that played it."""
    teacher: Policy | None = None
    failures: bool = False

    def episodes(self, starts: Sequence[Start], game: str) -> Iterator[Episode]:
        for start, played in zip(
            starts, play_group(self.player, self.protocol, starts), strict=True
        ):
            if self.teacher is None:
                yield self._episode(start, played)
            elif self.failures:
                yield from self._corrections(self.teacher, start, played)
            else:
                yield self._labelled(self.teacher, start, played)

    def _labelled(self, teacher: Policy, start: Start, played: Played) -> Episode:
        """DAgger (Ross et al. 2011): the teacher follows the game, and says what it would do."""
        keys, skip = played["keys"][len(start.keys) :], teacher.view.frame_skip
        labels = [LOST] * len(start.keys)
        with borrowed(*teacher.view.setup) as emulator:
            game = Game(
                teacher.view, replace(self.protocol, fire_on_reset=False), start, None, emulator
            )
            for first in range(0, len(keys), skip):
                step = keys[first : first + skip].tolist()
                labels += teacher.plans({0: game})[0][0][: len(step)]
                game.step_with(step, np.zeros(len(step), bool))
        simulated = {"simulated_frames": teacher.result(game).get("simulated_frames")}
        return self._episode(start, played | simulated, np.array(labels, np.int8))

    def _corrections(self, teacher: Policy, start: Start, played: Played) -> Iterator[Episode]:
        """An episode for each lost life: the teacher takes over before it, and plays on past it."""
        view, keys, unpaid = self.player.view, played["keys"], _own_frames(start, played["keys"])
        if not played["lives_lost"]:  # it teaches nothing, but its frames must count
            yield self._episode(start, played, np.full(len(keys), LOST, np.int8))
        rules = replace(self.protocol, takeover=None, max_frames=2 * view.failure_frames)
        cuts = [len(start.keys) + cut for cut in view.before_failures(played["lives_lost"])]
        openings = [replace(start, keys=keys[:cut], recorded_score=None) for cut in cuts]
        for cut, taught in zip(cuts, play_group(Collector(teacher), rules, openings), strict=True):
            labels = np.append(np.full(cut, LOST, np.int8), taught["keys"][cut:])
            episode = self._episode(start, taught, labels)
            name, frames = f"{episode.name} from frame {cut}", unpaid + taught["frames"]
            yield replace(episode, name=name, collected_frames=frames)
            unpaid = 0

    def _episode(self, start: Start, played: Played, labels: np.ndarray | None = None) -> Episode:
        view, write = self.player.view, start.ram_write
        episode = replay(
            f"seed {start.seed}",
            view.game,
            played["keys"],
            ram_write=write if write and write.frame < len(start.keys) else None,
            mode=view.mode,
            difficulty=view.difficulty,
            spare=played["spare"],  # where a blind opening ended the game
        )
        return replace(
            episode,
            actors="agent",
            labels=None if labels is None else labels[: len(episode.actions)],
            # Games that share an opening must not lie on both sides of a split.
            chain=None if start.demonstration is None else f"opening {start.demonstration}",
            collected_frames=_own_frames(start, episode.actions),
            simulated_frames=played.get("simulated_frames"),
            **self.origin,
        )


def _own_frames(start: Start, keys: np.ndarray) -> int:
    """Replaying a recording is no new experience."""
    return len(keys) - (0 if start.demonstration is None else len(start.keys))
