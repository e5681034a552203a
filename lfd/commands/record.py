import re
from typing import Any

import lfd
from lfd.commands.flags import parse
from lfd.reporting.text import table


def run(argv: list[str]) -> dict[str, Any]:
    # Python keeps the word `with` for itself, so no parameter can have the flag's name.
    argv = [re.sub(r"^--with(?==|$)", "--with-run", word) for word in argv]
    return lfd.record(**parse("record", lfd.record, argv, hidden=["agent"]))


def show(result: dict[str, Any]) -> str:
    if not result["episodes"]:
        return "nothing was played"
    columns = ("score", "frames", "rewinds", "agent_frames")
    rows = [(e["path"], *(f"{e[name]:,}" for name in columns)) for e in result["episodes"]]
    return table([("recording", *(name.replace("_", " ") for name in columns)), *rows])
