"""A user's table of play as values, and where its episodes lie."""

from itertools import pairwise

import numpy as np

from lfd.atari.actions import held
from lfd.atari.emulator import minimal_actions
from lfd.common.errors import log
from lfd.episode import LOST
from lfd.formats.base import NAMED, SourceOptions, full_ids
from lfd.formats.columns import Table
from lfd.formats.headings import FLAGS
from lfd.formats.witness import Reading, console


class Steps:
    """`options` have their defaults filled in."""

    def __init__(self, table: Table, game: str, options: SourceOptions) -> None:
        self.table, self.game, self.options = table, game, options
        self.reading = Reading.of(options)
        self.numbers = np.nan_to_num(table.parsed("action", table.action), nan=LOST).astype(int)
        self.actions = self._actions()
        self.rewards, self.lives = table.parsed("reward"), table.parsed("lives")
        terminated, done, truncated, last, start = (table.parsed(flag) > 0 for flag in FLAGS)
        # Gym's `done` is true of either kind of end.
        self.terminated = terminated if "terminated" in table.columns else done & ~truncated
        self.ends = terminated | done | truncated | last | np.append(start[1:], False)
        self.counters = {column: table.parsed(column) for column in ("step", "frame")}
        self.gaze = np.stack([table.parsed("gaze_x"), table.parsed("gaze_y")], axis=1)
        self.actors = table.parsed("actor", table.actor) if "actor" in table.columns else None

    def _actions(self) -> np.ndarray:
        if (actions := full_ids(self.game, self.numbers, self.reading.action_set)) is not None:
            return actions
        size = len(minimal_actions(self.game))
        row = int(np.argmax((self.numbers >= size) & (self.numbers < NAMED)))
        raise self.table.fault(
            row,
            f"action {self.numbers[row]} is not in the minimal set (0-{size - 1})",
            "check --game and --action-set",
        )

    def episodes(self) -> dict[str, slice]:
        """Each episode's rows: by the episode column, else by the flags, else the file."""
        ends = np.flatnonzero(self.ends[:-1]) + 1
        if "episode" not in self.table.columns:
            edges = [0, *ends.tolist(), len(self.actions)]
            return {str(number): slice(*rows) for number, rows in enumerate(pairwise(edges))}
        labels, spans = self.table.parsed("episode", self.table.label), {}
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(labels)]):
            if (label := str(labels[start])) in spans:
                raise self.table.fault(
                    start, f"episode {label} returns", "sort the rows by episode"
                )
            if label.isdigit() != labels[0].isdigit():  # a spoilt cell would split its episode
                raise self.table.fault(
                    start, f"episodes {labels[0]} and {label} mix numbers and text"
                )
            spans[label] = slice(start, stop)
        if len(inside := np.setdiff1d(ends, changes)):
            cause = f"an end or start flag inside an episode is not used (1 of {len(inside)})"
            advice = "remove the episode column if the flags part the games"
            log.warning("%s", self.table.fault(inside[0] - 1, cause, advice))
        return spans

    def whole_games(self, spans: dict[str, slice]) -> dict[str, slice]:
        """Join each episode that ends at a lost life to the next, as a replay shows them."""
        games, label, emulator = dict[str, slice](), None, console(self.game).emulator
        for own_label, rows in spans.items():
            if label is None:
                console(self.game).start(self.reading.mode, self.reading.difficulty)
                label, start = own_label, rows.start
            for key in held(self.actions[rows]).tolist():
                lives = emulator.lives
                for _ in range(self.reading.frame_skip):
                    emulator.act(key)
            games[label] = slice(start, rows.stop)
            if emulator.game_over or emulator.lives >= lives:
                label = None
        return games

    def may_be_autoreset(self, row: int) -> bool:
        """Whether a vector environment may have logged this row between two games."""
        return row > 0 and not abs(self.rewards[row]) > 0 and not self.terminated[row]

    def check_order(self, rows: slice) -> None:
        """A gap or a restart in a counter would silently shift every later action."""
        skip = self.reading.frame_skip
        for column, counter in self.counters.items():
            rises = np.diff(counter[rows])
            # Frames may be counted as the emulator does, or as rows.
            stride = skip if column == "frame" and skip in rises[:1] else 1
            if len(bad := np.flatnonzero(np.abs(rises - stride) > 0)):
                row = rows.start + bad[0] + 1
                raise self.table.fault(
                    row,
                    f"{column} {counter[row]:g} follows {counter[row - 1]:g}",
                    "restore the rows and their order, add an episode column, or give --frame-skip",
                )
