import pytest
import torch

import lfd
from lfd.losses import class_weights
from lfd.runs.run import Run
from tests.helpers import PLAIN, dataset, episode


def test_bc_learns_the_action_frequencies(tmp_path):
    one_state = episode([0] * 10, [0] * 5 + [1] * 3 + [3] * 2, shades=[100] * 11)
    data = dataset(tmp_path / "data", one_state, one_state)
    settings = PLAIN | {"batch_size": 10, "learning_rate": 0.01, "schedule": "cosine"}
    result = lfd.train("bc", data, out=tmp_path / "run", steps=200, **settings)
    beta = Run(tmp_path / "run").agent().players()["beta"]
    probabilities = beta(torch.full((1, 4, 84, 84), 100, dtype=torch.uint8), None)[0]
    assert probabilities[:3].tolist() == pytest.approx([0.5, 0.3, 0.2], abs=1e-3)
    assert result["validation"]["loss"] == pytest.approx(1.029653, abs=1e-3)
    assert result["validation"]["accuracy"] == 0.5


def test_class_weights_are_capped_and_average_one():
    weights = class_weights(torch.tensor([0.8, 0.16, 0.04]), torch.tensor([0, 1, 2]))
    assert weights.tolist() == pytest.approx([3 * w / 16 for w in (1, 5, 10)])
