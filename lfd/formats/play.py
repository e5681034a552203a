"""The steps and episodes in a user's table of play, in which only `action` is required."""

import re
from itertools import pairwise, permutations

import numpy as np

from lfd.atari.actions import ACTION_NAMES
from lfd.common.errors import LfdError
from lfd.episode import ACTORS, LOST
from lfd.formats import checks
from lfd.formats.base import SourceOptions, action_ids, check_limit
from lfd.formats.checks import NAMED, ReplayCheck
from lfd.formats.columns import FLAGS, Table, episode_label
from lfd.formats.text import UNKNOWN, squashed, to_number

ACTIONS = {
    "".join(order).lower() or "noop": number
    for number, name in enumerate(ACTION_NAMES)
    for order in permutations(re.findall("UP|DOWN|LEFT|RIGHT|FIRE", name))
}
DREAMER = {"image", "action", "reward", "is_first", "is_last", "is_terminal"}
"""The columns of DreamerV3's episodes, whose rewards lie on the row that they led to."""
AUTORESET = "%s: the row after each game's end is a vector environment's autoreset, and no step"


def parse_action(cell: str) -> float:
    """A number as it stands, NAMED + the id of a name, or LOST."""
    if (word := squashed(cell).removeprefix("playera")) in ACTIONS and cell.isascii():
        return NAMED + ACTIONS[word]
    if cell.lower() in UNKNOWN:
        return LOST
    if word[:1].isdigit() and (number := to_number(cell)) in range(len(ACTION_NAMES)):
        return number
    raise ValueError(f"{cell[:40]!r} is neither 0 to 17 nor a name such as NOOP or UPFIRE")


def _parse_actor(cell: str) -> str:
    if cell.lower() not in ACTORS:
        raise ValueError(f"{cell[:40]!r} is not one of {', '.join(ACTORS)}")
    return cell.lower()


class Play:
    """A table's values, and the episodes that they make."""

    def __init__(self, table: Table, game: str, given: SourceOptions) -> None:
        self.table, self.name, self.game, self.given = table, table.name, game, given
        defaults = given.or_else(action_set="full", frame_skip=1, pooling="none")
        self.options = checks.with_switches(self.name, game, defaults)
        self.skip = given.frame_skip or 1
        self.numbers = table.parsed("action", parse_action).astype(int)
        if (actions := checks.full_ids(game, self.numbers, self.options)) is None:
            size = len(action_ids(game, "minimal"))
            row = int(np.argmax((self.numbers >= size) & (self.numbers < NAMED)))
            cause = f"action {self.numbers[row]} is not in the minimal set (0-{size - 1})"
            raise table.fault(row, cause, "check --game and --action-set")
        self.actions, self.lives = actions, table.parsed("lives")
        self.gaze = np.stack([table.parsed("gaze_x"), table.parsed("gaze_y")], axis=1)
        self.actors = table.parsed("actor", _parse_actor) if "actor" in table.headings else None
        self.counters = {role: table.parsed(role) for role in ("step", "frame")}
        terminated, done, truncated, last, start = (table.parsed(flag) > 0 for flag in FLAGS)
        # Gym's `done` is true of either kind of end.
        self.terminated = terminated if "terminated" in table.headings else done & ~truncated
        self.spans = self._episodes((terminated | done | truncated | last)[:-1] | start[1:])
        self.late = "prior_reward" in table.headings
        self.rewards = table.parsed("prior_reward" if self.late else "reward")
        if DREAMER.issubset(table.layout.headings) and "reward" not in table.stated:
            self.late |= not self.rewards[start].any()
        if self.late:  # an episode's last row is then only its last frame and reward
            self.rewards, self.terminated = np.roll(self.rewards, -1), np.roll(self.terminated, -1)
            self.spans = {key: rows[:-1] for key, rows in self.spans.items()}

    def _episodes(self, ends: np.ndarray) -> dict[str, range]:
        """Each episode's rows: by the episode column, else by the flags, else the file."""
        table, starts = self.table, np.flatnonzero(ends) + 1
        if "episode" not in table.headings:
            edges = pairwise([0, *starts.tolist(), table.rows])
            return {str(number): range(*rows) for number, rows in enumerate(edges)}
        labels, spans = table.parsed("episode", episode_label), {}
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(labels)]):
            if (label := str(labels[start])) in spans:
                raise table.fault(start, f"episode {label} returns", "sort the rows by episode")
            if label.isdigit() != labels[0].isdigit():  # a spoilt cell would split its episode
                raise table.fault(start, f"episodes {labels[0]} and {label} mix numbers and text")
            spans[label] = range(start, stop)
        if len(inside := np.setdiff1d(starts, changes)) and not self.given.episodic_life:
            advice = "give --column episode=none if the flags part the games, else FLAG=none"
            raise table.fault(inside[0] - 1, "an end or start flag lies inside an episode", advice)
        return spans

    def named(self) -> list[tuple[str, range]]:
        is_one = len(self.spans) == 1
        return [(self.name + f"#{key}" * (not is_one), rows) for key, rows in self.spans.items()]

    def check_rows(self, name: str, rows: range, frames_a_row: int = 1) -> None:
        """A gap or a restart in a counter would silently shift every later action."""
        check_limit(name, "steps", len(rows) * frames_a_row)
        for role, counter in self.counters.items():
            rises = np.diff(counter[rows])
            # Frames may be counted as the emulator does, or as rows.
            stride = self.skip if role == "frame" and self.skip in rises[:1] else 1
            if len(bad := np.flatnonzero(np.abs(rises - stride) > 0)):
                row = rows[bad[0] + 1]
                cause = f"{role} {counter[row]:g} follows {counter[row - 1]:g}"
                advice = "restore the rows' order, add an episode column, or give --frame-skip"
                raise self.table.fault(row, cause, advice)

    def check(self, rows: range) -> ReplayCheck:
        return ReplayCheck(self.game, self.options, self.numbers[rows], self.rewards[rows])

    def refuse_misreading(self, check: ReplayCheck) -> None:
        """Raise if the first episode shows that a flag is wrong or missing."""
        check.refuse_misreading(self.name, self.given)
        if not self.given.action_set:
            check.refuse_unclear_action_set(self.name)
        if self.table.layout.lengths is not None and not (self.given.frame_skip or check.matches()):
            advice = f"give --frame-skip, or for the usual Atari wrappers {checks.WRAPPER_FLAGS}"
            raise LfdError(f"{self.name}: does not say how many frames a step lasts; {advice}")

    def may_be_autoreset(self, row: int) -> bool:
        return row > 0 and not (abs(self.rewards[row]) > 0 or self.terminated[row] or self.late)
