import numpy as np
import pytest

from lfd.data import Transitions
from lfd.data.samplers import sample_weights
from tests.helpers import dataset, episode


def test_success_is_winning_points_before_losing_anything(tmp_path):
    played = episode([0, 1, 0, 0, 0, 5, 0, -1, 0], lives=np.array([2, 2, 2, 1, 1, 1, 1, 1, 1]))
    success = Transitions(dataset(tmp_path, played), "all").column("success")
    assert success.tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 0]


def test_early_steps_weigh_more(tmp_path):
    weights = sample_weights(Transitions(dataset(tmp_path, episode([0] * 9)), "all"), ["early"])
    assert weights == pytest.approx(1 / (np.arange(9) + 4 / 4 + 1))
