import shlex
from typing import Any

import lfd
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.sweep(**parse("sweep", lfd.sweep, argv))


def show(result: dict[str, Any]) -> str:
    runs = result["runs"]
    trained, played = (sum(run[key] for run in runs) for key in ("trained", "evaluations_played"))
    return (
        f"{result['path']}: all {len(runs)} runs are finished; this time {trained} were trained "
        f"and {played} evaluations played.\n"
        f"For their scores: lfd compare {shlex.quote(result['path'])}"
    )
