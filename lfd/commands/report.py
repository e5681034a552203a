from pathlib import Path
from typing import Any

import lfd
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.report(**parse("report", lfd.report, argv, hidden=["agent"]))


def show(result: dict[str, Any]) -> str:
    lines = [f"wrote {result['path']}"]
    if figures := result["figures"]:
        lines.append(f"and {len(figures)} files in {Path(figures[0]).parent}")
    return " ".join(lines)
