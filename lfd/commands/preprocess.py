from typing import Any

import lfd
from lfd.commands import info
from lfd.commands.flags import parse


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.preprocess(**parse("preprocess", lfd.preprocess, argv))


def show(result: dict[str, Any]) -> str:
    datasets = result["datasets"].values() if "datasets" in result else [result]
    added = [f"episodes added: {result['added_episodes']:,}"] if "added_episodes" in result else []
    return "\n\n".join([*map(info.show, datasets), *added])
