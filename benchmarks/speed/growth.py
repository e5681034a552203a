"""Whole commands, for a fresh process each: their seconds after the imports, and peak megabytes."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lfd


def preprocess(dump: str, workers: int) -> list[float]:
    return _cost(lfd.preprocess, dump, workers=workers)


def train(dataset: str, steps: int) -> list[float]:
    import torch

    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports for seconds
    settings = {"steps": steps, "cache_mb": 0, "device": "cpu", "tensorboard": False}
    return _cost(lfd.train, "bc", dataset, preset="paper", **settings)


def _cost(command: Callable[..., Any], *arguments: str, **options: Any) -> list[float]:
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        command(*arguments, out=out, **options)
        seconds = time.perf_counter() - start
    # Not getrusage, whose peak starts from the parent's.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return [seconds, int(kilobytes) / 1024]
