"""Open what the user named: runs, folders of runs, `RUN:PLAYER`, and outside results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lfd.common.errors import LfdError
from lfd.common.files import is_record, json_checksum
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.scored import Scored, Source, saved_in
from lfd.results.scores import REFERENCES, player_label
from lfd.runs.config import CONFIG, EVALUATIONS
from lfd.runs.run import Run

RULES = tuple(Protocol().describe())


@dataclass(frozen=True, eq=False)
class Entry:
    """A run or an outside policy, and its results under one protocol."""

    scored: Scored
    players: dict[str, dict[str, Any]]
    """By `player_label`."""

    @property
    def game(self) -> str:
        return self.scored.game

    @property
    def protocol(self) -> dict[str, Any]:
        return next(iter(self.players.values()))["protocol"]

    @property
    def rules(self) -> dict[str, Any]:
        """The part of the protocol that is the same in every game."""
        return {name: self.protocol[name] for name in RULES}

    @property
    def origin(self) -> dict[str, Any]:
        """The part that runs of one game must share, such as the dataset of the starts."""
        first = next(iter(self.players.values()))
        return switches_of(first) | ({"dataset": x} if (x := self.protocol.get("dataset")) else {})


@dataclass(frozen=True)
class Choice:
    """A run or an outside policy as it was named."""

    scored: Scored
    player: str | None
    optional: bool = False
    """Without a score it is left out, as suits a run that was found in a folder."""

    def takes(self, result: Mapping[str, Any]) -> bool:
        if self.player is None:
            return result["player"] not in REFERENCES
        return self.player in (result["player"], player_label(result))

    @cached_property
    def entries(self) -> list[Entry]:
        """One for each protocol under which the chosen player has a score."""
        protocols: dict[str, dict[str, Any]] = {}
        for result in sorted(self.scored.results, key=player_label):
            players = protocols.setdefault(json_checksum(result["protocol"]), {})
            players[player_label(result)] = result
        return [
            Entry(self.scored, players)
            for players in protocols.values()
            if any(map(self.takes, players.values()))
        ]


class Opener:
    """Opens each thing once, however often and in whatever spelling it is named."""

    def __init__(self) -> None:
        self.opened: dict[object, Scored] = {}

    def choices(self, source: Source) -> list[Choice]:
        if isinstance(source, Mapping):
            return [self._outside(Scored.of_result(source, len(self.opened) + 1), None)]
        path, player = _split(source)
        if path.is_file():
            return [self._outside(Scored.of_result(path), player)]
        saved = [] if (path / CONFIG).exists() else saved_in(path)
        choices = [self._outside(scored, player, optional=True) for scored in saved]
        for folder in _run_folders(path) or ([] if saved else [path]):
            if folder.resolve() not in self.opened:
                self.opened[folder.resolve()] = Scored.of_run(Run(folder))
            choices.append(Choice(self.opened[folder.resolve()], player, folder != path))
        return choices

    def _outside(self, scored: Scored, player: str | None, optional: bool = False) -> Choice:
        key = json_checksum([scored.agent, scored.results])
        if {result["player"] for result in scored.results} <= {*REFERENCES}:
            player = player or scored.results[0]["player"]
        return Choice(self.opened.setdefault(key, scored), player, optional)


def _split(source: str | Path) -> tuple[Path, str | None]:
    """`RUN:PLAYER`, unless the colon belongs to the path."""
    path, colon, player = str(source).rpartition(":")
    if not colon or Path(source).exists() or not (path and Path(path).exists()):
        return Path(source), None
    if not player:
        raise LfdError(f"{source}: no player follows the colon; name one, or leave the colon out")
    return Path(path), None if player == "all" else player


def _run_folders(path: Path) -> list[Path]:
    if (path / CONFIG).exists():
        return [path]
    # A run's folder may hold other runs, such as its trials; a damaged config still marks a run.
    folders = [
        config.parent
        for config in sorted(path.rglob(CONFIG))
        if is_record(config, "run") or (config.parent / EVALUATIONS).is_dir()
    ]
    return [folder for folder in folders if set(folders).isdisjoint(folder.parents)]
