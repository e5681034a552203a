"""`bc --memory gru` and `decision-transformer`."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import lfd
from lfd.agents.parts.memory import unroll
from lfd.data import Transitions
from lfd.losses import cross_entropy
from lfd.runs.onnx import export_onnx
from lfd.training.augment import shifted
from tests.helpers import PLAIN, dataset, episode

QUICK = PLAIN | {"features": 16, "fold": "none"}
WAIT = 6


def test_a_new_game_starts_the_state_from_zero():
    begins = torch.tensor([[False, False, True]])
    h = unroll(lambda x, h: 0.5 * h + x, torch.ones(1, 3, 1), begins, torch.zeros(1, 1))[0]
    assert h[:, 0].tolist() == [1, 1.5, 1]
    loss = cross_entropy(torch.cat([h, 0 * h], 1), torch.zeros(3, dtype=torch.int64)).mean()
    assert loss == pytest.approx((2 * math.log1p(math.exp(-1)) + math.log1p(math.exp(-1.5))) / 3)


@pytest.fixture(scope="module")
def cues(tmp_path_factory):
    """The first picture says which key to hold, also once it has left the stack."""
    games = [
        episode([score] + [0] * WAIT, [key] * (WAIT + 1), shades=shades, frame_skip=4)
        for score, key, cue in ((0, 3, 255), (1, 4, 0))
        for shades in [[cue] + [100] * (WAIT + 1)]
    ]
    return dataset(tmp_path_factory.mktemp("cues"), *games)


def played(policy, batch):
    """The probabilities at each step of one game."""
    policy.reset()
    chances = []
    for observation, action in zip(batch.observations, batch.actions.tolist(), strict=True):
        chances.append(policy.probabilities(observation)[0])
        policy.observe(observation, action)
    return np.array(chances)


def test_a_gru_remembers_a_cue_that_the_plain_clone_has_lost(cues, tmp_path):
    games = [
        Transitions(cues, "all").gather(range(first, first + 7), lfd.Needs()) for first in (0, 7)
    ]

    def chances_of_the_right_key(name, **settings):
        lfd.train("bc", cues, out=tmp_path / name, **QUICK | {"batch_size": 8} | settings)
        policy = lfd.load(tmp_path / name)
        return [played(policy, game)[-1, game.actions[-1]] for game in games]

    settings = {"steps": 60, "learning_rate": 0.005, "norm": "batch"}
    assert sum(chances_of_the_right_key("plain", **settings)) <= 1.001
    assert (
        min(chances_of_the_right_key("gru", memory="gru", context=8, burn_in=0, **settings)) > 0.8
    )


def test_a_window_holds_the_steps_before_and_moves_as_one(cues):
    samples = Transitions(cues, "all")
    batch, steps = samples.gather([9], lfd.Needs(window=5)), samples.gather([7, 8, 9], lfd.Needs())
    (window,) = batch.windows
    assert window.inside.tolist() == window.usable.tolist() == [[False, False, True, True, True]]
    assert torch.equal(window.observations()[0, 2:], steps.observations)
    window.frames[:, :, 40, 40] = 7
    moved = shifted(batch, 4)
    assert torch.equal(moved.windows[0].observations()[:, -1], moved.observations)
    assert ((moved.windows[0].frames == 7).sum(1) == 8).sum() == 1


@pytest.mark.parametrize(
    ("name", "settings"), [("bc", {"memory": "gru", "burn_in": 2}), ("decision-transformer", {})]
)
def test_training_play_and_onnx_compute_alike(name, settings, cues, tmp_path):
    settings = settings | {
        "steps": 2,
        "context": 4 + 2 * (name != "bc"),
        "last_action": True,
        "learning_rate": 0.01,
    }
    lfd.train(name, cues, out=tmp_path, **QUICK | settings)
    policy, samples = lfd.load(tmp_path), Transitions(cues, "all")
    game = samples.gather(range(7, 14), policy.module.needs(1.0))  # the one of the best score
    chances = played(policy, game)
    last = samples.gather([12], policy.module.needs(1.0))  # its window is the game so far
    last.windows[0].usable[:, :-1] = False
    loss = policy.module.loss(last, 1.0).per_sample
    assert loss.item() == pytest.approx(-np.log(chances[5, last.labels.item()]), abs=1e-4)

    facts = export_onnx(tmp_path, tmp_path / "model.onnx")
    session, state = (
        onnxruntime.InferenceSession(facts["path"]),
        np.float32([facts["initial_state"]]),
    )
    for step, expected in enumerate(chances):
        now = {key: getattr(game, key)[[step]].numpy() for key in ("observations", "past_actions")}
        found, state = session.run(None, now | {"state": state})
        assert found[0] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(lfd.LfdError, match="has a memory"):
        lfd.estimate(tmp_path)


def test_the_decision_transformer_scores_more_when_asked_for_more(tmp_path):
    rules = {"starts": "reset", "episodes": 1, "max_frames": 400, "workers": 1}
    for action in (0, 1):  # one chicken waits, and one crosses the road
        out = {"out": tmp_path / "data", "append": bool(action), "game": "freeway"}
        lfd.collect(lambda _, action=action: action, **out, **rules)
    run, settings = tmp_path / "run", {"steps": 40, "context": 4, "learning_rate": 0.003}
    lfd.train("decision-transformer", tmp_path / "data", out=run, **QUICK | settings)
    low, high = (lfd.evaluate(run, player="greedy", target_return=x, **rules) for x in (0, 1))
    assert low["mean"] == 0 < high["mean"]
    assert high["play_settings"] == {"target_return": 1.0}
