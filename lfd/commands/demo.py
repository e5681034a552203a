from typing import Any

import lfd
from lfd.commands import evaluate
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.demo(**parse("demo", lfd.demo, argv))


def show(result: dict[str, Any]) -> str:
    commands = "\n".join(f"    {command}" for command in result["commands"])
    scores = evaluate.show(result["evaluation"])
    return f"Recorded a scripted player, then ran:\n\n{commands}\n\n{scores}"
