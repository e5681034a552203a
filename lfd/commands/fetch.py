from typing import Any

import lfd
from lfd.commands.flags import parse
from lfd.reporting.text import table


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.fetch(**parse("fetch", lfd.fetch, argv))


def show(result: dict[str, Any]) -> str:
    rows = [
        *(("file", file) for file in result["files"]),
        ("checksums", "verified" if result["verified"] else "none is known"),
        ("credit", result["credit"]),
        ("next", result["next_command"]),
    ]
    return table(rows, left=2)
