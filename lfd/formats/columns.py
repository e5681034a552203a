"""What the columns of a user's table mean, in a table of play or of sampling weights."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from lfd.common.errors import LfdError, log, reading, unknown
from lfd.formats.base import warn_unused
from lfd.formats.files import IMAGES
from lfd.formats.layouts import Text, open_layout
from lfd.formats.text import NoHeaderError, decimal_mark, squashed, to_number

EPISODE = (
    "episode episodeid | episodeindex episodeidx episodenumber episodenum ep epid "
    "trajectory trajectoryid traj trajid"
)
FLAGS = ("terminated", "done", "truncated", "last", "start")
PLAY = {
    "action": "action | act actiont actionid actionindex actionidx actionname discreteaction",
    "reward": "reward | rew r rewardt nextreward rawreward unclippedreward",
    "prior_reward": "",
    "episode": EPISODE,
    "step": "step timestep",
    "terminated": "terminated terminal termination | isterminal isterminated term gameover "
    "nextterminated",
    "done": "done | isdone nextdone",
    "truncated": "truncated truncation timeout | istruncated trunc timelimittruncated "
    "nexttruncated",
    "last": "| islast episodeend isepisodeend",
    "start": "| episodestart isepisodestart isfirst isstart first start newepisode",
    "lives": "lives | alelives",
    "gaze_x": "gazex",
    "gaze_y": "gazey",
    "actor": "actor",
    "picture": "picture image screen observation obs | frames state ob obst observationt statet "
    "imageobservation observationimage pixel rgb img screenshot picturepath imagepath imgpath "
    "framepath obspath framefile imagefile filename file path",
    "frame": "frame",
}
"""Each role's spellings, best first; the first role is required. A spelling may be plural.
One after the bar may also mean something else, so it counts only if its values fit."""
NO_DATA = re.compile(r"|Unnamed: \d+|__index_level_\d+__|allow_pickle")  # from pandas and NumPy


def parse_columns(words: Sequence[str]) -> dict[str, str]:
    """The values of `--column`, by role."""
    stated = {}
    for word in words:
        role, _, heading = word.partition("=")
        role = "picture" if role in ("observation", "image") else role
        if not heading or role in stated:
            raise LfdError(f"--column is {word!r}; give each role once, as ROLE=NAME or ROLE=none")
        if role not in PLAY:
            raise unknown("role", role, PLAY)
        stated[role] = heading
    return stated


class Table:
    """A table's columns by role. `stated` has the user's headings, which overrule `spellings`."""

    def __init__(
        self,
        files: Sequence[Path],
        name: str,
        stated: Mapping[str, str] | None = None,
        spellings: Mapping[str, str] = PLAY,
    ) -> None:
        self.name, self.stated, required = name, dict(stated or {}), next(iter(spellings))
        self._words = {
            word: (role, index == 0)
            for role, words in spellings.items()
            for index, side in enumerate(words.split("|"))
            for word in ([] if role in self.stated else side.split())
        }
        self.layout = open_layout(files, name, required, self.role_of)
        found = self.layout.headings
        for role in (required, *(r for r, heading in self.stated.items() if heading != "none")):
            if role not in map(self.role_of, found):
                raise NoHeaderError(
                    f"{name}: has no {self.stated.get(role, role)} column, only {found[:9]}; "
                    f"add one, or name it with --column {role}=NAME"
                )
        self.headings: dict[str, str] = {}
        self.arrays: list[str] = []
        """The headings that may hold frames, best first."""
        self._columns: dict[str, tuple[np.ndarray, list[str]]] = {}
        self._order, self.rows = [*spellings], 0

    def _word(self, heading: str) -> str:
        word = squashed(heading)
        return word if word in self._words else word.removesuffix("s")

    def role_of(self, heading: str) -> str | None:
        named = [role for role, name in self.stated.items() if name == heading != "none"]
        return named[0] if named else self._words.get(self._word(heading), (None,))[0]

    def is_certain(self, heading: str) -> bool:
        return heading in self.stated.values() or self._words[self._word(heading)][1]

    @property
    def has_edges(self) -> bool:
        """Whether a column may part it into episodes."""
        return bool({"episode", *FLAGS} & set(map(self.role_of, self.layout.headings)))

    def read(self) -> "Table":
        if isinstance(self.layout, Text):
            self.layout.table.check_length("rows" if self.has_edges else "steps")
        ranks = {word: rank for rank, word in enumerate(self._words)}
        known = [(role, h) for h in self.layout.headings if (role := self.role_of(h))]
        known.sort(key=lambda x: (self._order.index(x[0]), ranks.get(self._word(x[1]), -1)))
        for role, heading in known:
            rivals = [h for r, h in known if (r, self._word(h)) == (role, self._word(heading))]
            if len(rivals) > 1 and self.is_certain(heading):
                raise self._ambiguous(role, *rivals[:2])
            try:
                values = self._values(role, heading)
            except LfdError:
                if self.is_certain(heading) or not self.headings:
                    raise
            else:
                if values is not None:
                    self._offer(role, heading, values)
        if not self.rows:
            raise LfdError(f"{self.name}: has no rows; restore or remove it")
        if (lengths := self.layout.lengths) is not None:
            self._offer("episode", "", np.repeat(np.arange(len(lengths)), lengths))
        return self

    def _values(self, role: str, heading: str) -> np.ndarray | None:
        """One for each row, or None for a column that is read elsewhere."""
        lengths = self.layout.lengths
        if role == "episode" and lengths is not None:
            return None
        if (values := self.layout.values(heading)) is None and role in ("picture", "frame"):
            self.arrays.append(heading)
            return None
        if values is None:
            raise LfdError(
                f"{self.name}: {heading} is not one value a step; give one-hot rows as numbers, "
                "and each of a vector's environments its own file"
            )
        self.rows = self.rows if self.headings else len(values)
        lengths = np.array([self.rows]) if lengths is None else lengths
        if len(values) == self.rows:
            return values
        if len(values) == len(lengths) and role in ("actor", "episode"):
            return np.repeat(values, lengths)
        if len(values) == len(lengths) and role in ("terminated", "done", "truncated"):
            flags = np.full(self.rows, "0", object)
            flags[lengths.cumsum() - 1] = values.astype(str)
            return flags
        raise LfdError(f"{self.name}: has {len(values)} {heading} for {self.rows} rows; mend them")

    def _offer(self, role: str, heading: str, values: np.ndarray) -> None:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)  # each is parsed once
        cells = [cell.strip() for cell in distinct.astype(str).tolist()]
        if role == "frame" and cells and cells[0].lower().endswith(IMAGES):
            role = "picture"
        if heading and self.headings and not self.is_certain(heading):
            if not self._fits(role, codes, cells):
                return
            if role in self.headings and self._word(heading).startswith("next"):
                # TorchRL keeps a step's outcome under `next`, and leaves the plain column at 0.
                plain = np.nan_to_num(self.parsed(role))
                later = np.nan_to_num([*map(to_number, cells)])[codes]
                if plain.any() and not np.array_equal(plain, later):
                    raise self._ambiguous(role, self.headings[role], heading)
                self.drop(role)
        if role not in self.headings:
            self.headings[role], self._columns[role] = heading, (codes, cells)

    def _fits(self, role: str, codes: np.ndarray, cells: list[str]) -> bool:
        if role == "picture":
            return all(cell.lower().endswith(IMAGES) for cell in cells)
        with suppress(ValueError):
            if role == "episode":  # whose rows lie together
                return int(np.count_nonzero(np.diff(codes))) < len({*map(episode_label, cells)})
            numbers = np.nan_to_num([to_number(cell, decimal=",") for cell in cells])
            is_flag = np.isin(numbers, (0, 1)).all() and (len(codes) < 3 or 0 in numbers)
            return role not in FLAGS or bool(is_flag)
        return False

    def _ambiguous(self, role: str, one: str, other: str) -> LfdError:
        advice = f"remove one, or choose with --column {role}=NAME"
        return LfdError(f"{self.name}: two columns mean {role}, {one} and {other}; {advice}")

    def drop(self, role: str) -> None:
        self.headings.pop(role, None)

    def unused(self) -> list[str]:
        used = self.headings.values()
        return [h for h in self.layout.headings if h not in used and not NO_DATA.fullmatch(h)]

    def fault(self, row: int, cause: str, advice: str = "mend the row") -> LfdError:
        return LfdError(f"{self.name} {self.layout.locate(row)}: {cause}; {advice}")

    def parsed(self, role: str, parse: Callable[[str], object] | None = None) -> np.ndarray:
        """A column's values; numbers by default, with NaN where the cell or the column is empty."""
        if role not in self.headings:
            return np.full(self.rows, math.nan)
        (codes, cells), values = self._columns[role], []
        marks = self.layout.point_may_group, decimal_mark(cells)
        for code, cell in enumerate(cells):
            try:
                values.append(parse(cell) if parse else to_number(cell, *marks))
            except ValueError as error:
                raise self.fault(int(np.argmax(codes == code)), f"{role} {error}") from None
        return np.array(values)[codes]


def episode_label(cell: str) -> str:
    """Makes `3` and `3.0` one episode."""
    try:
        number = to_number(cell)
    except ValueError:
        return cell[:200]
    if math.isnan(number):
        raise ValueError("is empty")
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else cell[:200]


class WeightTable:
    """A row for each episode, or for each step. `lengths` has the steps of each episode."""

    def __init__(self, file: Path, column: str, lengths: np.ndarray) -> None:
        keys = {"episode": EPISODE, "step": "| step timestep stepindex stepidx stepnumber steps"}
        with reading(file, f"give it the columns episode and {column}"):
            role = next((key for key in keys if key == column), "weight")
            loose = keys | {"weight": f"| {squashed(column)}"}
            table = Table([file], str(file), None, loose)
            names = table.layout.headings
            if not (alike := [heading for heading in names if table.role_of(heading) == role]):
                raise LfdError(f"{file}: has no {column} column, only {names[:9]}; use FILE:COLUMN")
            stated = {role: column if column in names else alike[0]}
            self.table = table = Table([file], str(file), stated, loose).read()
        self.values, episodes = table.parsed(role), self._integers("episode")
        # Where each episode has one row, a column such as `steps` is how many it has.
        is_plain = squashed(table.headings.get("step", "")) == "step"
        self.by_step = "step" in table.headings and (is_plain or len({*episodes}) < len(episodes))
        if not self.by_step and role != "step":
            table.drop("step")
        warn_unused(str(file), table.unused())
        steps = self._integers("step") if self.by_step else np.zeros_like(episodes)
        # A table counts from 1 if it has no 0, and has the number after the last.
        if 0 not in episodes and 1 in episodes and episodes.max() == len(lengths):
            log.warning("%s: its episodes run from 1 to %d, so 1 is read as 0", file, len(lengths))
            episodes -= 1
        sizes = pd.Series(lengths).reindex(episodes, fill_value=0).to_numpy()
        if 0 not in steps and 1 in steps and (steps - sizes).max() == 0:
            log.warning("%s: its steps are numbered from 1, so 1 is read as 0", file)
            steps -= 1
        matches = (steps >= 0) & (steps < sizes)
        if len(stray := np.flatnonzero(~matches)):
            cause = f"matches nothing in the dataset (1 of {len(stray)} such rows)"
            log.warning("%s", table.fault(stray[0], cause, "lfd counts from 0"))
        self.rows = pd.Series(range(table.rows), [episodes, steps])[matches]
        if len(twice := self.rows[self.rows.index.duplicated("last")]):
            raise table.fault(twice.iloc[0], f"{self._name(*twice.index[0])} comes again later")

    def _integers(self, role: str) -> np.ndarray:
        numbers = np.nan_to_num(self.table.parsed(role), nan=-1)  # as in a row of totals
        if len(bad := np.flatnonzero(~((numbers % 1 == 0) & (np.abs(numbers) < 2**31)))):
            raise self.table.fault(bad[0], f"{role} is {numbers[bad[0]]}, not a whole number")
        return numbers.astype(np.int64)

    def _name(self, episode: int, step: int) -> str:
        return f"episode {episode}" + f", step {step}" * self.by_step

    def weights(self, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The weight of each of these samples."""
        wanted = pd.MultiIndex.from_arrays([episodes, steps * self.by_step])
        rows = self.rows.reindex(wanted, fill_value=-1).to_numpy()
        if len(bad := np.flatnonzero(rows < 0)):
            missing = self._name(*wanted[bad[0]])
            raise LfdError(f"{self.table.name}: has no row for {missing}; lfd counts from 0")
        if len(bad := rows[~(self.values[rows] >= 0)]):
            cause = f"weight is {self.values[bad[0]]}".replace("nan", "missing")
            raise self.table.fault(bad[0], cause, "use 0 or more")
        return self.values[rows]
