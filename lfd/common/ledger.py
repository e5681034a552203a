"""The one count of online frames: all that lfd's players played to train or choose a run."""

from collections import Counter
from collections.abc import Mapping

Ledger = Mapping[str, int]
"""Frames by `USE:ORIGIN`. The origin names the run or the episode that played them, so frames that
reach a run by two ways, such as `--init` and collected data, count once."""


def merged(*ledgers: Ledger) -> dict[str, int]:
    keys = sorted({key for ledger in ledgers for key, frames in ledger.items() if frames})
    return {key: max(ledger.get(key, 0) for ledger in ledgers) for key in keys}


def by_use(ledger: Ledger) -> dict[str, int]:
    totals = Counter[str]()
    for key, frames in ledger.items():
        totals[key.partition(":")[0]] += frames
    return dict(totals)


def with_settings(ledger: Ledger, frames: int) -> dict[str, int]:
    """Add the frames that chose a run's settings, unless they are those that it has already, as
    when one run gives both `--init` and its recipe."""
    known = frames == sum(ledger.values()) or any(key.endswith(f":{frames}") for key in ledger)
    return merged(ledger, {} if known else {f"settings:{frames}": frames})
