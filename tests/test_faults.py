"""A few of the faults that `python -m benchmarks.faults` tries by the hundred."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from random import Random

import pytest
import torch

from benchmarks.faults.trials import Trials

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="each command runs in a fork"
)


def a_few(folder):
    trials = Trials(folder)
    faults = [("preprocess", "kill"), ("train", "kill"), ("train", "full disk"), ("sweep", "kill")]
    return [
        *(trials.interrupt(*fault, folder / " ".join(fault), Random(1)) for fault in faults),
        trials.damage("dataset: frames/*", "flip", folder / "damaged", Random(1)),
    ]


def test_commands_recover_from_faults_and_refuse_damage(tmp_path):
    # The trials fork, which is not safe in a process that holds the threads of other tests.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert fresh.submit(a_few, tmp_path).result() == ["recovered"] * 4 + ["refused"]
