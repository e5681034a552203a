from typing import Any

import lfd
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.verify(**parse("verify", lfd.verify, argv))


def show(result: dict[str, Any]) -> str:
    return f"{result['path']}: all {result['files']} files are whole"
