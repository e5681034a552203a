"""What both sides are timed by."""

import time
from collections.abc import Callable

GAME = "ms_pacman"
BATCH_SIZE = 32
WARMUP_STEPS = 50
ITEMS = 10**6
MAX_FRAMES = 3000


def calls_a_second(work: Callable[[], object], seconds: float) -> float:
    """The first call is not timed."""
    work()
    calls, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        work()
        calls += 1
    return calls / spent
