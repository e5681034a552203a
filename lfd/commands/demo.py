from typing import Any

import lfd
from lfd.commands import evaluate
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.demo(**parse("demo", lfd.demo, argv))


def show(result: dict[str, Any]) -> str:
    commands = "\n".join(f"    {command}" for command in result["commands"])
    scores = evaluate.show(result["evaluation"])
    return (
        "Recorded a scripted player that chases the ball half of the time, and else flees it.\n"
        f"It scores {result['scripted_score']:.1f}. Then ran:\n\n{commands}\n\n{scores}\n\n"
        "`beta` is its clone. `steered` is that clone, moved towards the actions of higher value."
    )
