import numpy as np
import pytest
import torch

import lfd
from lfd.agents.auto import ManyLabels, ManyLabelsConfig
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.nets.encoders import locator_input
from lfd.nets.fovea import Fovea
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.avatar import MOST_FRAMES_A_PROBE, locators
from lfd.training.moments import Moments
from tests.helpers import dataset, episode

QUICK = {"encoder": "fovea", "steps": 2, "batch_size": 4}


def paddle(game):
    """Breakout's, read off the screen, in a picture's pixels. None where a wall hides a part."""
    (columns,) = game.emulator.grey()[191, 8:152].nonzero()
    return (191 * 84 / 210, (columns.mean() + 8.5) * 84 / 160) if len(columns) == 16 else None


def moments(data, episodes, count):
    replays = Moments(View.of(Transitions(data).stats()), Dataset(data), np.random.default_rng(0))
    return (game for _, game in replays.along(episodes, count))


def test_the_locator_learns_where_the_paddle_is_and_then_stands_still(scripted, tmp_path):
    lfd.train("cql", scripted, out=tmp_path, probes=400, **QUICK)
    online, *copies = locators(Run(tmp_path).agent())
    seen = [
        (game.observation, place) for game in moments(scripted, [0], 37) if (place := paddle(game))
    ]
    pictures, places = (torch.from_numpy(np.array(x)) for x in zip(*seen, strict=True))
    errors = (online.places(locator_input(pictures, torch.float32)) - places).norm(dim=1)
    assert errors.median() < 3 < (places - places.mean(0)).norm(dim=1).median()
    assert copies
    for copy in copies:
        assert all(map(torch.equal, online.state_dict().values(), copy.state_dict().values()))


def test_probes_are_counted_once_and_only_where_they_are_played(scripted, tmp_path, monkeypatch):
    frames, act = [], Emulator.act
    monkeypatch.setattr(Emulator, "act", lambda *a: frames.append(1) or act(*a))
    run, settings = tmp_path / "run", QUICK | {"probes": 9}
    first = lfd.train("bc", scripted, out=run, **settings)["online_frames"]
    assert 0 < first == len(frames) <= 9 * MOST_FRAMES_A_PROBE
    resumed = lfd.train("bc", scripted, out=run, resume=True, steps=3)
    taken_over = lfd.train("cql", scripted, out=tmp_path / "next", init=str(run), steps=1)
    assert resumed["online_frames"] == taken_over["online_frames"] == len(frames) == first


def test_no_held_out_episode_is_probed(scripted, tmp_path, monkeypatch):
    read, keys = set(), Dataset.keys
    monkeypatch.setattr(Dataset, "keys", lambda data, e: read.add(e) or keys(data, e))
    best = int(Dataset(scripted).episodes["score"].idxmax())
    lfd.train("bc", scripted, out=tmp_path, probes=5, held_out=(best,), **QUICK)
    assert read
    assert best not in read


def test_views_are_crops_and_means_around_the_avatar():
    fovea = Fovea(channels=16).eval()
    fovea.locator.network.places = lambda _: torch.tensor([[30.0, 70]])
    picture = torch.rand(84, 84, generator=torch.Generator().manual_seed(0))
    near, wider, _ = fovea(picture[None, None], None)[0, :, :, 0]
    assert torch.allclose(near, picture[18:42, 58:82], atol=1e-5)
    means = picture[6:54, 46:].view(24, 2, 19, 2).mean((1, 3))
    assert torch.allclose(wider[:, :19], means * 2**0.5, atol=1e-5)
    assert wider[:, 19:].max() < 1e-5  # beyond the screen


def test_a_mirrored_view_teaches_the_mirrored_key(scripted, monkeypatch):
    data = Transitions(scripted)
    agent = ManyLabels(ManyLabelsConfig(encoder="fovea"), data.stats())
    batch = data.gather([50, 50], agent.needs(0))
    batch.other_labels[:] = 2  # of NOOP, FIRE, RIGHT, LEFT
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.5))
    mirrored, plain = agent.encoder.fovea(
        batch.observations.float(), locator_input(batch.observations, torch.float32)
    )
    assert torch.equal(mirrored, plain.flip(-1))
    assert not torch.equal(mirrored, plain)
    agent.logits = lambda _: torch.tensor([0.1, 0.1, 0.3, 0.5]).log().expand(2, 6, 4)
    assert agent.loss(batch, 0).per_sample.tolist() == pytest.approx(-np.log([0.5, 0.3]))


def test_a_view_upside_down_teaches_the_key_upside_down(tmp_path, monkeypatch):
    data = Transitions(dataset(tmp_path, episode([0] * 9, [6] * 9, game="ms_pacman")))  # UPRIGHT
    agent = ManyLabels(ManyLabelsConfig(encoder="fovea", flips=True), data.stats())
    pictures = torch.rand(1, 4, 84, 84, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.5))
    agent.encoder.fovea.locator.network.places = lambda _: torch.full((4, 2), 40.0)
    both, flipped, mirrored, plain = agent.encoder.fovea(pictures.expand(4, -1, -1, -1), None)
    assert torch.allclose(flipped, plain.flip(1), atol=1e-5)
    assert torch.allclose(both, mirrored.flip(1), atol=1e-5)
    chances = torch.tensor([0.0] * 5 + [0.1, 0.2, 0.3, 0.4]) + 1e-9
    agent.logits = lambda _: chances.log().expand(4, 6, 9)
    losses = agent.loss(data.gather([0] * 4, agent.needs(0)), 0).per_sample
    # The last four keys are UPRIGHT, UPLEFT, DOWNRIGHT and DOWNLEFT.
    assert losses.tolist() == pytest.approx(-np.log([0.4, 0.3, 0.2, 0.1]))


def test_ppo_begins_with_the_fovea_that_it_is_given(scripted, tmp_path):
    clone, tuned = tmp_path / "clone", tmp_path / "ppo"
    frames = lfd.train("bc", scripted, out=clone, probes=30, **QUICK)["online_frames"] + 200
    small = {"games": 2, "rollout_steps": 32, "batch_size": 16, "warmup": 0}
    result = lfd.train("ppo", scripted, out=tuned, init=clone, frames=frames, **small)
    before, after = (Run(run).agent().encoder for run in (clone, tuned))
    assert result["online_frames"] == frames
    assert all(map(torch.equal, *(each.fovea.state_dict().values() for each in (before, after))))
    assert not torch.equal(before.top[1].weight, after.top[1].weight)


@pytest.mark.parametrize("observation", ["grey", "color"])
def test_onnx_looks_where_the_run_does(scripted, tmp_path, observation):
    import onnxruntime

    run, model = tmp_path / "run", tmp_path / "model.onnx"
    lfd.train("bc", scripted, out=run, probes=30, observation=observation, **QUICK)
    lfd.export(run, to="onnx", out=model)
    pictures = (
        Transitions(scripted, observation=observation).__getitems__([9, 70, 150]).observations
    )
    (theirs,) = onnxruntime.InferenceSession(model).run(None, {"observations": pictures.numpy()})
    ours = Run(run).agent().players()["beta"](pictures, torch.zeros(3, 0, dtype=torch.int64))
    assert theirs == pytest.approx(ours.numpy(), abs=1e-5)


def test_probes_keep_no_beat_that_a_blinking_thing_could_share(scripted):
    # These are 48 frames apart on average.
    assert {game.frames % 16 for game in moments(scripted, [0, 1], 17)} == {0, 4, 8, 12}
