from typing import Any

import lfd
from lfd.commands.flags import parse
from lfd.episode import switches_of
from lfd.evaluation.demonstrators import score_name
from lfd.reporting.text import number, table


def run(argv: list[str]) -> dict[str, Any]:
    return lfd.info(**parse("info", lfd.info, argv))


def show(info: dict[str, Any]) -> str:
    scores = info["scores"]
    spread = (
        f"mean {number(sum(scores) / len(scores))}, {number(min(scores))} to {number(max(scores))}"
    )
    rows = [
        ("dataset", info["path"]),
        ("game", info["game"]),
        *((name, str(value)) for name, value in switches_of(info).items()),
        ("episodes", f"{info['episodes']:,}, of which {info['replayable']:,} replay exactly"),
        ("full screens", f"in {info['full_screens']:,} of the episodes, stored or by replay"),
        ("steps", f"{info['steps']:,}, covering {info['frames']:,} frames"),
        (score_name(info), spread),
        (
            "size",
            f"{info['bytes'] / 1e6:,.1f} MB, {info['bytes'] / info['steps']:,.0f} bytes a step",
        ),
        *(("source", ": ".join(filter(None, (s["format"], s["credit"])))) for s in info["sources"]),
        *(("skipped", entry["name"]) for entry in info["skipped"]),
        ("fingerprint", info["fingerprint"][:16]),
    ]
    # Names and credits come from dumps, and may hold terminal codes.
    return table([(key, "".join(filter(str.isprintable, text))) for key, text in rows], left=2)
