"""Which stored frame skips and poolings one agent can see alike."""

import pandas as pd

from lfd.episode import Pooling

Rate = tuple[int, Pooling]
"""A frame skip and a pooling."""

EVERY_FRAME: Rate = (1, "none")


def common_rate(episodes: pd.DataFrame) -> Rate | None:
    """The finest rate that all of `episodes` can be shown at, or None if there is none."""
    rates = set(zip(episodes["frame_skip"].tolist(), episodes["pooling"], strict=True))
    # Single frames can be skipped and pooled to match a coarser rate, unless that was pooled raw.
    if len(rates) > 1 and all(pooling != "max-raw" for _, pooling in rates):
        rates.discard(EVERY_FRAME)
    return rates.pop() if len(rates) == 1 else None
