import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.episode import Screens
from lfd.losses import masked_mean
from lfd.play.policies import AgentPolicy
from lfd.play.view import Moment
from lfd.results import panel
from lfd.results.video import inspect
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.learner import all_needs, total_loss
from tests.agents.made_up import OFFLINE, make
from tests.helpers import dataset, episode

QUICK = {"encoder": "tiny", "features": 32, "tensorboard": False}


def labels(data, name, **settings):
    samples = Transitions(data, "all", **settings)
    batch = samples.gather(range(len(samples)), lfd.Needs(extras=(f"{name}_labels",)))
    return batch.extras[f"{name}_labels"].numpy()


def test_the_loss_divides_by_the_labels_that_are_known():
    losses = -torch.tensor([[0.5], [0.9], [0.25]]).log()
    known = torch.tensor([[True], [False], [True]])
    assert masked_mean(losses, known).mean() == pytest.approx((math.log(2) + math.log(4)) / 2)
    assert masked_mean(losses, known & False).tolist() == [0, 0, 0]


def test_waits_double_by_class_and_stop_at_an_episodes_edge(tmp_path):
    rewards, lives = [0, 0, -1, 0, 1, 0, 0], np.array([3, 3, 2, 2, 2, 2, 2])
    cut = episode(rewards, lives=lives, terminated=False)
    data = dataset(tmp_path, cut, episode([1, 0], lives=np.array([1, 1])), episode([0] * 3))
    # 5, 4, 3, 2 and 1 steps to the point; then the cut hides it. A finished game says "never".
    waits = labels(data, "point", frame_skip=1)[:, 0].tolist()
    assert waits == [3, 2, 2, 1, 0, -1, -1, 0, 7, 7, 7, 7]
    waits = labels(data, "life", frame_skip=1)[:, 0].tolist()
    assert waits == [2, 1, 0, -1, -1, -1, -1, 7, 7, -1, -1, -1]
    assert labels(data, "point", frame_skip=4)[:5, 0].tolist() == [1, 0, 0, 0, 0]


def test_ram_labels_keep_the_order_of_the_bytes_that_vary(scripted):
    emulator, rams = Emulator("breakout"), []
    for key in Dataset(scripted).keys(0).tolist():
        rams.append(list(emulator.ram()))
        emulator.act(key)
    rams, found = np.array(rams), labels(scripted, "ram", fold="none")[: len(rams)]
    varies = np.ptp(rams, axis=0) > 0
    assert (found[:, varies] >= 0).all()
    assert (found == -1).all(axis=0).sum() > 20
    assert found.max() == 15
    by_value = np.take_along_axis(found, rams.argsort(axis=0), axis=0)
    assert (np.diff(by_value, axis=0) >= 0).all()


@pytest.mark.parametrize("name", OFFLINE)
def test_the_heads_train_every_agents_encoder(name, looks):
    agent, samples = make(name, features=8, auxiliary=("point",)), Transitions(looks, "all")
    torch.nn.init.normal_(agent._auxiliary["point"].weight)
    progress = 0.9 if name == "sac" else 0.0  # whose policy rests at first
    output, total = total_loss(agent, samples.gather([0, 9], all_needs(agent, progress)), progress)
    (encoder,) = agent._auxiliary._encoder
    weights = encoder.top[1].weight
    own, both = (
        torch.autograd.grad(loss.sum(), weights, retain_graph=True)[0]
        for loss in (output.per_sample, total)
    )
    assert not torch.allclose(own, both)


@pytest.fixture(scope="module")
def looks(tmp_path_factory):
    """The player looks at a square, which is in one of two places, and now and then blinks."""

    def game(seed):
        left = np.random.default_rng(seed).random(61) < 0.5
        pictures = np.zeros((61, 84, 84), np.uint8)
        pictures[left, 12:24, 12:24] = pictures[~left, 60:72, 60:72] = 255
        gaze = np.where(left[:60, None], (34.0, 45.0), (126.0, 165.0))
        gaze[::7] = np.nan
        made = episode([0] * 50 + [1] + [0] * 9, gaze=gaze, frame_skip=4)
        return replace(made, screens=Screens.pack(pictures))

    return dataset(tmp_path_factory.mktemp("looks"), game(0), game(1))


def test_the_predicted_gaze_beats_the_mean_map_and_shows_in_videos(looks, tmp_path):
    settings = {"steps": 40, "history": 1, "learning_rate": 0.01, "auxiliary": ["gaze"]}
    settings |= {"norm": "batch"}
    held_out = lfd.train("bc", looks, out=tmp_path, **QUICK, **settings)["validation"]
    # Knowing which of two places saves ln 2.
    assert held_out["gaze_baseline_loss"] - held_out["gaze_loss"] > 0.5

    observation = np.zeros((1, 84, 84), np.uint8)
    observation[:, 12:24, 12:24] = 255
    policy = AgentPolicy(Run(tmp_path).agent(), "beta")
    insight = inspect(policy, Moment(observation, [], np.random.default_rng(0)))
    picture = panel.draw(np.zeros((210, 160, 3), np.uint8), ("", panel.AGENT), {}, 0, insight)
    assert picture[2 * 45, 3 * 34, 2] > 100
    assert picture[2 * 165, 3 * 126, 2] < 10


@pytest.mark.parametrize(
    ("agent", "flags", "cause"),
    [
        ("bc", ["ram"], "no training episode replays"),
        ("bc", ["life"], "does not record lives"),
        ("bc", ["gaze", "gaze"], "name each label once"),
        ("dqfd", ["gaze", "--frames", 1000], "not an agent's own games"),
    ],
)
def test_labels_that_cannot_be_had_are_refused(agent, flags, cause, looks, tmp_path, cli):
    words = "--out", tmp_path / "run", "--steps", 1, "--encoder", "tiny", "--auxiliary", *flags
    assert cause in cli.fails("train", agent, looks, *words)
