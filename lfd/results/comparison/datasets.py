"""The datasets of a comparison. Results know them by fingerprint, and people by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError
from lfd.results.scored import Scored, dataset_names, training_dataset
from lfd.store.dataset import Dataset

UNKNOWN = "DATASET"
"""In advice, for a dataset that is no run's own and was not named."""


class Datasets:
    def __init__(self, scored: Sequence[Scored], named: str | Path | None) -> None:
        given = [] if named is None else [Dataset(named)]
        if given and given[0].game not in {each.game for each in scored}:
            raise LfdError(
                f"{named}: holds {given[0].game}, which none of the runs plays; leave out --dataset"
            )
        self.named = {data.game: data for data in given}
        runs = [each.run for each in scored if each.run]
        found = filter(None, [*(training_dataset(run) for run in runs), *given])
        self._found = {data.fingerprint: data for data in found}
        self._paths = {
            r.config["dataset"]["fingerprint"]: r.config["dataset"]["path"] for r in runs
        }
        self._paths |= {fingerprint: str(data.path) for fingerprint, data in self._found.items()}
        self._names = dataset_names(self._paths)

    def open(self, fingerprint: str | None) -> Dataset | None:
        return self._found.get(fingerprint or "")

    def name(self, fingerprint: str | None) -> str:
        return self._names.get(fingerprint or "", "one that no run was trained on")

    def path(self, fingerprint: str | None) -> str:
        return str(data.path) if (data := self.open(fingerprint)) else UNKNOWN

    def for_starts(
        self, scored: Scored, rules: Mapping[str, Any], fingerprint: str | None
    ) -> str | None:
        """The --dataset that an evaluation needs to have these starts, if it needs one."""
        if rules["starts"] not in ("human", "open-loop"):
            return None
        own = scored.run and training_dataset(scored.run)
        if named := self.named.get(scored.game):
            fingerprint = named.fingerprint
        if own and fingerprint in (None, own.fingerprint):
            return None
        return self.path(fingerprint)
