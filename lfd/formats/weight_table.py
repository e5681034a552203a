"""A user's table of sampling weights: a row for each episode, or for each step."""

import re
from pathlib import Path

import numpy as np

from lfd.common.errors import LfdError, log, reading
from lfd.formats.columns import Table
from lfd.formats.facts import name_unused
from lfd.formats.headings import EPISODE, STEP, Headings, spelling
from lfd.formats.text import decimal_mark


class WeightTable:
    """`lengths` has the steps of each of the dataset's episodes."""

    def __init__(self, file: Path, column: str, lengths: np.ndarray) -> None:
        # The weights may be the values of a key itself, as in `FILE:step`.
        keys = {"episode": EPISODE, "step": f"| {STEP} stepindex stepidx stepnumber steps"}
        self.column = Headings(keys).column_of(column) or column
        spellings = keys | {self.column: keys.get(self.column, spelling(column))}
        known = Headings(spellings, exact=("episode", column))
        with reading(
            file, f"give it a row for each episode or step, and columns episode, {column}"
        ):
            self.table = table = Table(file, str(file), known)
        if self.column not in table.columns:
            raise LfdError(
                f"{file}: has no {column} column, only {table.headings[:9]}; "
                f"name one, as in {file}:COLUMN"
            )
        self._settle_the_point()
        self.values, self.episodes = table.parsed(self.column), self._numbers("episode")
        self.lengths, self.by_step = lengths, self._is_by_step()
        if not self.by_step and self.column != "step":
            table.columns.pop("step", None)
        name_unused(str(file), table.unused())
        self.steps = self._numbers("step") if self.by_step else np.zeros_like(self.episodes)
        self._count_from_zero()

    def _settle_the_point(self) -> None:
        """Weights are mostly small, so `1.250` is a decimal unless the column shows otherwise."""
        table, cells = self.table, self.table.columns[self.column].cells
        if table.point_may_group and not decimal_mark(cells):
            table.point_may_group = False
            if cell := next((c for c in cells if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", c)), None):
                log.warning("%s: the point in %s is read as a decimal one", table.name, cell)

    def _is_by_step(self) -> bool:
        """Where each episode has one row, a column such as `steps` is how many it has."""
        if "step" not in self.table.columns:
            return False
        is_plain = spelling(self.table.columns["step"].heading) == "step"
        return is_plain or len(np.unique(self.episodes)) < len(self.episodes)

    def _numbers(self, column: str) -> np.ndarray:
        numbers = self.table.parsed(column)
        numbers[np.isnan(numbers)] = -1  # as in a row of totals, which matches nothing
        if len(bad := np.flatnonzero(~((numbers % 1 == 0) & (np.abs(numbers) < 2**31)))):
            raise self.table.fault(bad[0], f"{column} is {numbers[bad[0]]}, not a whole number")
        return numbers.astype(np.int64)

    def _count_from_zero(self) -> None:
        """A table counts from 1 if it has no 0, and has the number after the last."""
        name, count = self.table.name, len(self.lengths)
        if 0 not in self.episodes and 1 in self.episodes and self.episodes.max() == count:
            log.warning("%s: its episodes run from 1 to %d, so 1 is read as lfd's 0", name, count)
            self.episodes -= 1
        if (
            0 not in self.steps
            and 1 in self.steps
            and (self.steps - self._lengths_of_rows()).max() == 0
        ):
            log.warning("%s: its steps are numbered from 1, so 1 is read as lfd's 0", name)
            self.steps -= 1

    def _lengths_of_rows(self) -> np.ndarray:
        exists = (self.episodes >= 0) & (self.episodes < len(self.lengths))
        return np.where(exists, self.lengths[self.episodes * exists], 0)

    def _place(self, episode: int, step: int) -> str:
        return f"episode {episode}" + f", step {step}" * self.by_step

    def weights(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The weight of each of these samples."""
        table, sizes = self.table, self.lengths if self.by_step else np.ones_like(self.lengths)
        matches = (self.steps >= 0) & (self.steps < self._lengths_of_rows())
        if len(stray := np.flatnonzero(~matches)):
            episode, step = self.episodes[stray[0]], self.steps[stray[0]]
            place = self._place(episode, step) if min(episode, step) >= 0 else "the row"
            cause = f"{place} matches nothing in the dataset (1 of {len(stray)} such rows)"
            advice = f"lfd counts from 0, and its episodes are 0 to {len(sizes) - 1}"
            log.warning("%s", table.fault(stray[0], cause, advice))
        starts, rows = sizes.cumsum() - sizes, np.flatnonzero(matches)
        slots, row_of = starts[self.episodes[rows]] + self.steps[rows], np.full(sizes.sum(), -1)
        row_of[slots] = rows
        if len(twice := rows[row_of[slots] != rows]):
            place = self._place(self.episodes[twice[0]], self.steps[twice[0]])
            raise table.fault(twice[0], f"{place} comes again later", "keep one row")
        chosen = row_of[starts[episodes] + steps * self.by_step]
        if len(bad := np.flatnonzero(chosen < 0)):
            place = self._place(episodes[bad[0]], steps[bad[0]])
            raise LfdError(f"{table.name}: has no row for {place}; add one. lfd counts from 0")
        weights = self.values[chosen]
        if len(bad := chosen[~(weights >= 0)]):
            cause = f"is {self.values[bad[0]]}".replace("nan", "missing")
            raise table.fault(bad[0], f"{self.column} {cause}", "use 0 or more")
        return weights
