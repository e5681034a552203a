import numpy as np
import pytest
import torch

import lfd
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import Emulator
from lfd.batch import Needs
from lfd.data import Transitions
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.config import TrainConfig
from lfd.training.detours import Detours, way_back
from tests.helpers import dataset, episode

QUICK = {"encoder": "tiny", "batch_size": 4, "detours": 9, "schedule": "constant"}
RIGHTWARDS = torch.tensor([0, 0, 1, -1])  # Breakout's NOOP, FIRE, RIGHT and LEFT


def paddles(observations):
    """Breakout's, in pixels across the newest picture."""
    rows = observations[:, -1, 76, 5:79].float()
    return (rows * torch.arange(74)).sum(1) / rows.sum(1)


def test_labels_lead_the_paddle_back_to_where_the_recording_has_it(scripted):
    data = Transitions(scripted, "train")
    detours = Detours(View.of(data.stats()), data, TrainConfig(detours=100))
    astray = detours.batch(1000, np.random.default_rng(0))
    recorded = data.gather(astray.indices.numpy(), Needs())
    gaps = paddles(recorded.observations) - paddles(astray.observations)
    turns = RIGHTWARDS[astray.labels] - RIGHTWARDS[recorded.labels]
    for side in (1, -1):
        behind = (side * gaps > 16) & (RIGHTWARDS[recorded.labels] != side)  # six frames' way
        assert behind.sum() > 10
        assert (turns[behind].sign() == side).float().mean() > 0.7
    # Above the paddle, the game is still that of the same moment.
    above = [batch.observations[:, :, :70].flatten(1) for batch in (recorded, astray)]
    assert (above[0] == above[1]).all(1).float().mean() > 0.7


@pytest.mark.parametrize(
    ("label", "debt", "turned"),
    [
        ("UPFIRE", (0, 0), {"UPFIRE": 1}),
        ("NOOP", (0, 3), {"NOOP": 0.5, "RIGHT": 0.5}),
        ("LEFTFIRE", (0, 6), {"FIRE": 1}),
        ("LEFT", (-30, 12), {"DOWNRIGHT": 1}),
        ("UP", (6, 0), {"UP": 1}),
    ],
)
def test_six_frames_of_debt_turn_a_label_by_one_place(label, debt, turned):
    noise = np.linspace(0.05, 0.95, 10)[:, None].repeat(2, axis=1)
    labels = np.full(10, ACTION_NAMES.index(label))
    names = [ACTION_NAMES[a] for a in way_back(labels, np.array([debt]), np.arange(18), noise)]
    assert {name: names.count(name) / 10 for name in names} == turned


def test_where_a_game_cannot_fire_on_the_move_the_move_wins():
    breakout, fire = np.array([0, 1, 3, 4]), np.array([1])
    assert way_back(fire, np.array([[0, -6]]), breakout, np.zeros((1, 2))) == 3  # LEFT


def test_frames_are_counted_and_a_resumed_run_is_an_unbroken_one(scripted, tmp_path, monkeypatch):
    frames, act = [], Emulator.act
    monkeypatch.setattr(Emulator, "act", lambda *a: frames.append(1) or act(*a))
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    counted = lfd.train("bc", scripted, out=whole, steps=4, **QUICK)["online_frames"]
    assert 9 * 32 < counted == len(frames) <= 9 * 84  # as --help says
    lfd.train("bc", scripted, out=broken, steps=2, **QUICK)
    assert lfd.train("bc", scripted, out=broken, resume=True, steps=4)["online_frames"] == counted
    weights = (Run(run).agent().state_dict().values() for run in (whole, broken))
    assert all(map(torch.equal, *weights))


def test_at_one_frame_a_step_no_picture_holds_an_earlier_detours_screen(scripted):
    data = Transitions(scripted, "train", frame_skip=1)
    detours = Detours(View.of(data.stats()), data, TrainConfig(detours=20))
    first = detours.found[detours.found[:, 2] == 1]
    recorded = data.gather(first[:, 0], Needs()).observations.numpy()
    assert (detours.stacks[first[:, 1], 4, :70] == recorded[:, -1, :70]).all()


def test_no_detour_leaves_a_held_out_episode(scripted, tmp_path, monkeypatch):
    read, keys = set(), Dataset.keys
    monkeypatch.setattr(Dataset, "keys", lambda data, e: read.add(e) or keys(data, e))
    best = int(Dataset(scripted).episodes["score"].idxmax())
    lfd.train("bc", scripted, out=tmp_path, steps=1, held_out=(best,), **QUICK)
    assert read == {0, 1, 2, 3} - {best}


@pytest.mark.parametrize("observation", ["color", "ram"])
def test_detours_are_seen_as_the_run_sees(scripted, tmp_path, observation):
    settings = QUICK | {"observation": observation, "sampler": "prioritized", "history": 2}
    seen = []

    class Watch(lfd.Callback):
        def on_step(self, trainer):
            seen.append(trainer.batch)

    result = lfd.train(
        "bc", scripted, out=tmp_path, steps=2, callbacks=[Watch()], random_shift=0, **settings
    )
    assert [*result["online_frames_by_use"]] == ["detours"]
    # The second half are detours. They are nearly, and not quite, the recording's own moment.
    data = lfd.load(tmp_path).make_data(scripted, aligned_steps=True)
    same = [x.observations[2:] == data.gather(x.indices[2:], Needs()).observations for x in seen]
    assert 0.7 < torch.cat(same).float().mean() < 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cql"], "no rewards and no past"),
        (["bc", "--memory", "gru"], "no rewards and no past"),
        (["bc", "--auxiliary", "point"], "choose one"),
        (["bc", "--batch-size", 3], "use a multiple of 2"),
    ],
)
def test_what_detours_cannot_teach_is_refused(scripted, tmp_path, cli, words, cause):
    agent, *flags = words
    assert cause in cli.fails("train", agent, scripted, "--out", tmp_path, "--detours", 5, *flags)


def test_recordings_that_do_not_replay_are_refused_and_auto_goes_without(tmp_path, cli):
    data, run = dataset(tmp_path / "data", episode([0] * 40)), tmp_path / "run"
    assert "replays exactly" in cli.fails("train", "bc", data, "--out", run, "--detours", 5)
    lfd.train("auto", data, out=run, steps=1, batch_size=4, threads=1)
    assert Run(run).settings["detours"] == 0
