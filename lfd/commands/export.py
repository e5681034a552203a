from typing import Any

import lfd
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.export(**parse("export", lfd.export, argv, hidden=["agent"]))


def show(result: dict[str, Any]) -> str:
    if "episodes" not in result:
        return f"wrote {result['path']}"
    return f"wrote {result['path']}: {result['episodes']:,} episodes, {result['steps']:,} steps"
