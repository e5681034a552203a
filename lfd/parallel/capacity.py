"""How many cores this process may use, and how many are really there for it."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def cores(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer if a container or a scheduler limits its time."""
    return min([len(allowed_cpus()), *map(math.ceil, _quotas(root))])


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def available_seconds(cpus: Iterable[int]) -> float:
    """A clock of the time that `cpus` have spent on this process, or idle. Linux only."""
    names = {f"cpu{number}" for number in cpus}
    rows = [line.split() for line in Path("/proc/stat").read_text(encoding="ascii").splitlines()]
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in names)
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of its control group and those above it, in either version of cgroups."""
    groups = [Path("/")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, own = line.split(":", 2)
            if {"", "cpu"} & set(controllers.split(",")):
                groups += [Path(own), *Path(own).parents]
    for group in set(groups):
        for mount, names in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # no such group, or a quota of "max"
                text = " ".join((folder / name).read_text(encoding="ascii") for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
