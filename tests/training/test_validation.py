from math import sqrt

import pytest
import torch
from pytest import approx

from lfd.agents.base import Agent, AgentConfig, LossOutput, Value
from lfd.data import Transitions
from lfd.training.callbacks.validation import validate, value_metrics
from tests.helpers import dataset, episode


class Guess(Agent):
    """Gives every state one distribution on the atoms 0, 2 and 4."""

    def loss(self, batch, progress):
        return LossOutput(torch.zeros(len(batch.actions)))

    def values(self, observations, past_actions):
        atoms, chances = torch.tensor([0.0, 2, 4]), self.chances.expand(len(observations), 3)
        return {"v": Value(chances @ atoms, "discounted", atoms, chances)}


def judge(folder, chances, *episodes):
    settings = {"frame_skip": 1, "reward": "raw", "discount": 0.5}
    data = Transitions(dataset(folder, *episodes), "all", **settings)
    agent = Guess(AgentConfig(), data.stats())
    agent.chances = torch.tensor(chances)
    figures = validate(agent, data, 1.0, 100, torch.device("cpu"))
    return {name.removeprefix("v_"): x for name, x in figures.items() if name.startswith("v_")}


def test_errors_count_only_the_known_returns(tmp_path):
    # The returns are (2, 2, 2, 4) and the guess is 3. The cut game's 50 is not known.
    games = episode([1, 1, 0, 4]), episode([50], terminated=False)
    figures = judge(tmp_path, [0, 0.5, 0.5], *games)
    # 3/4 of the returns lie in the lower half: the share under a level t is 3t/2 up to t = 1/2.
    gaps = [0.05, 0.1, 0.15, 0.2, 0.25, 0.2, 0.15, 0.1, 0.05]
    assert figures.pop("explained_variance") == 0  # the prediction is a constant
    assert figures == approx(
        {"mean": 3, "drift": (1 + 1 + 1 - 1) / 4, "rmse": 1, "calibration_error": sum(gaps) / 9}
        | {"relative_mean": 3 / 2.5, "relative_rmse": 1 / 2.5}
    )


@pytest.mark.parametrize(("chances", "error"), [([0, 0.75, 0.25], 0), ([1.0, 0, 0], 0.5)])
def test_the_true_distribution_is_calibrated_and_one_wholly_too_low_is_not(
    chances, error, tmp_path
):
    figures = judge(tmp_path, chances, episode([1, 1, 0, 4]))
    assert figures["calibration_error"] == approx(error, abs=1e-6)
    guess = 2 * chances[1] + 4 * chances[2]
    assert figures["rmse"] == approx(sqrt((3 * (guess - 2) ** 2 + (guess - 4) ** 2) / 4))


def test_figures_that_would_be_undefined_are_left_out(tmp_path):
    cut = judge(tmp_path / "cut", [0, 1.0, 0], episode([1, 1], terminated=False))
    assert cut == {"mean": 2}
    scoreless = judge(tmp_path / "scoreless", [0, 1.0, 0], episode([0, 0]))
    assert set(scoreless) == {"mean", "drift", "rmse", "calibration_error"}


def test_explained_variance_ignores_a_constant_error():
    # Known, prediction, return. The errors (1, 1, 1, -1) have variance 3/4, and the returns 5.
    outcomes = torch.tensor([[1.0, 1, 0], [1, 3, 2], [1, 5, 4], [1, 5, 6], [0, 99, 0]])
    assert value_metrics(outcomes)["explained_variance"] == approx(1 - 0.75 / 5)
