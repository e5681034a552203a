"""Many games side by side: the one loop under evaluation, collecting and learning from play."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from lfd.atari.emulator_pool import borrowed
from lfd.play.game import Game, Watcher
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import View


@dataclass(frozen=True)
class Step:
    game: Game
    """If it is over, it has left its row, and still shows its last observation and result."""
    reward: float


class VectorGame:
    """`width` rows, each of which begins its next game as soon as one ends. Use it in `with`.

    Args:
        next_start: Gives a row's next start, or None to leave it empty.
        watch: Gives each episode its watcher.
    """

    def __init__(
        self,
        view: View,
        protocol: Protocol,
        width: int,
        next_start: Callable[[int], Start | None],
        watch: Callable[[Start], AbstractContextManager[Watcher]] | None = None,
    ) -> None:
        self.view, self.protocol, self.width = view, protocol, width
        self.games: dict[int, Game] = {}
        """Those under way, by row."""
        self.finished: list[tuple[int, Game]] = []
        """Each with its row, in the order that they ended. Clear it as you please."""
        self._next_start, self._watch = next_start, watch
        self._held = [ExitStack() for _ in range(width)]

    def __enter__(self) -> "VectorGame":
        with ExitStack() as stack:
            for row, held in enumerate(self._held):
                stack.enter_context(held)
                self._fill(row)
            self._all_held = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._all_held.__exit__(*error)

    def step(self, keys: Mapping[int, Sequence[int]]) -> dict[int, Step]:
        """Play a step in these rows, given a full-set id for each of its frames."""
        steps = {}
        for row, some in keys.items():
            game = self.games[row]
            steps[row] = Step(game, game.step(some))
            if game.over:
                self._fill(row)
        return steps

    def _fill(self, row: int) -> None:
        held = self._held[row]
        while row not in self.games or self.games[row].over:  # an opening can end a game
            if row in self.games:
                self.finished.append((row, self.games[row]))
                held.close()
            if (start := self._next_start(row)) is None:
                self.games.pop(row, None)
                return
            watcher = held.enter_context(self._watch(start)) if self._watch else None
            emulator = held.enter_context(borrowed(*self.view.setup))
            self.games[row] = Game(self.view, self.protocol, start, watcher, emulator)
