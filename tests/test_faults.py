"""A few of the faults that `python -m benchmarks.faults` tries by the hundred."""

import sys
from random import Random

import pytest
import torch

from benchmarks.faults.trials import Trials

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="each command runs in a fork"
)


def test_commands_recover_from_faults_and_refuse_damage(tmp_path):
    trials = Trials(tmp_path)
    for name, fault in [
        ("preprocess", "kill"),
        ("train", "kill"),
        ("train", "full disk"),
        ("sweep", "kill"),
    ]:
        assert trials.interrupt(name, fault, tmp_path / f"{name} {fault}", Random(1)) == "recovered"
    assert trials.damage("dataset: frames/*", "flip", tmp_path / "damaged", Random(1)) == "refused"
