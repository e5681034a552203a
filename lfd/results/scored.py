"""What has scores to show: a run, or the result of an outside policy."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from typeguard import check_type

from lfd.common.errors import LfdError, reading
from lfd.common.files import is_record, read_record
from lfd.common.settings import build
from lfd.play.protocol import Protocol
from lfd.results.scores import newest, summary
from lfd.runs.config import FORMAT_VERSION
from lfd.runs.run import Run
from lfd.store.dataset import Dataset

Source = str | Path | Mapping[str, Any]
"""A folder, a result's file, or a result."""
UNNAMED = "unnamed"
"""How tables call an outside policy whose result names no agent."""


@dataclass(frozen=True, eq=False)
class Scored:
    name: str
    """Its path, if it has one."""
    agent: str | None
    game: str
    online_frames: int | None
    results: list[dict[str, Any]]
    run: Run | None = None

    @classmethod
    def of_run(cls, run: Run) -> "Scored":
        agent, frames = run.config["agent"], run.config["online_frames"]
        return cls(str(run.path), agent, run.stats.game, frames, newest(run.evaluations()), run)

    @classmethod
    def of_result(cls, source: Source, place: int = 1) -> "Scored":
        """From what `evaluate` returned, printed or saved. `place` counts from 1, to name it."""
        name = f"result {place}" if isinstance(source, Mapping) else str(source)
        with reading(name, "give what lfd.evaluate returns or saves, or evaluate --json prints"):
            whole = json.loads(json.dumps(source)) if isinstance(source, Mapping) else _read(source)
            if not (isinstance(whole, dict) and {"game", "protocol", "episodes"} <= whole.keys()):
                raise ValueError("it is no evaluation's result")
            # What stands at the top counts, so that `result | {"agent": "ppo"}` names it.
            agent = check_type(whole.get("agent"), str | None)
            frames = check_type(whole.get("online_frames"), int | None)
            results = newest(map(_checked, [*whole.get("players", {}).values(), whole]))
            return cls(name, agent, check_type(whole["game"], str), frames, results)


def saved_in(folder: Path) -> list[Scored]:
    """The results that `evaluate --out` saved there. Those of one policy are joined."""
    found: list[Scored] = []
    for path in (path for path in sorted(folder.glob("*.json")) if is_record(path, "evaluation")):
        new = Scored.of_result(path)
        for place, old in enumerate(found):
            both = [*old.results, *new.results]
            if (old.agent, old.game) == (new.agent, new.game) and len(newest(both)) == len(both):
                found[place] = replace(old, results=both)
                break
        else:
            found.append(new)
    return found


def _read(path: str | Path) -> Any:
    content = json.loads(Path(path).read_bytes())
    if isinstance(content, dict) and "format" in content:
        return read_record(Path(path), "evaluation", FORMAT_VERSION)
    return content


def _checked(result: dict[str, Any]) -> dict[str, Any]:
    """The mean and its interval are made again, as nothing vouches for plain JSON."""
    check_type(result["player"], str)
    try:
        build(Protocol, result["protocol"])
    except LfdError as error:
        raise ValueError(f"in its protocol, {error}") from None
    episodes = result["episodes"]
    if not episodes or not all(math.isfinite(episode["score"]) for episode in episodes):
        raise ValueError("it lacks scores")
    return result | summary(episodes)


def dataset_names(paths: Mapping[str, str | Path]) -> dict[str, str]:
    """From a path for each fingerprint: the folder's name, and more where two share one."""
    names = {fingerprint: Path(path).resolve().name for fingerprint, path in paths.items()}
    for longer in ("{path.parent.name}/{path.name}", "{path.name}@{fingerprint:.8}"):
        counts = Counter(names.values())
        for fingerprint in (each for each in paths if counts[names[each]] > 1):
            path = Path(paths[fingerprint]).resolve()
            names[fingerprint] = longer.format(path=path, fingerprint=fingerprint)
    return names


def training_dataset(run: Run, others: Iterable[Dataset] = ()) -> Dataset | None:
    """The dataset that a run was trained on. One that has moved is looked for among `others`."""
    trained_on, found = run.config["dataset"], list(others)
    with suppress(LfdError):
        found.append(Dataset(trained_on["path"]))
    return next((data for data in found if data.fingerprint == trained_on["fingerprint"]), None)
