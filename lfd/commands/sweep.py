import shlex
from typing import Any

import lfd
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.sweep(**parse("sweep", lfd.sweep, argv))


def show(result: dict[str, Any]) -> str:
    runs = result["runs"]
    trained, evaluated = (sum(run[key] for run in runs) for key in ("trained", "evaluated"))
    return (
        f"{result['path']}: all {len(runs)} runs are finished; this time {trained} were trained "
        f"and {evaluated} evaluations played.\n"
        f"For their scores: lfd compare {shlex.quote(result['path'])}"
    )
