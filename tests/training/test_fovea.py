import numpy as np
import pytest
import torch

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.nets.encoders import locator_input
from lfd.nets.fovea import Fovea, Locator
from lfd.play.game import Game
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode

QUICK = {"encoder": "fovea", "steps": 2, "batch_size": 4, "stall_steps": 0}


def paddle(game):
    """Breakout's, read off the screen, in a picture's pixels. None where a wall hides a part."""
    (columns,) = game.emulator.grey()[191, 8:152].nonzero()
    return (191 * 84 / 210, (columns.mean() + 8.5) * 84 / 160) if len(columns) == 16 else None


def locators(run):
    return [module for module in Run(run).agent().modules() if isinstance(module, Locator)]


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr("lfd.training.fovea.MAX_STEPS", 4)


def moments(data):
    """Of the first recording, every third step."""
    game = Game(View.of(Transitions(data).stats()), Protocol(sticky=0), Start(seed=0))
    for step, keys in enumerate(Dataset(data).keys(0).reshape(-1, 4)):
        game.step(keys.tolist())
        if step % 3 == 0:
            yield game


def test_the_locator_learns_where_the_paddle_is_and_then_stands_still(scripted, tmp_path):
    assert lfd.train("cql", scripted, out=tmp_path, **QUICK)["online_frames"] == 0
    online, *copies = locators(tmp_path)
    seen = [(game.observation, place) for game in moments(scripted) if (place := paddle(game))]
    pictures, places = (torch.from_numpy(np.array(x)) for x in zip(*seen, strict=True))
    errors = (online.positions(locator_input(pictures, torch.float32)) - places).norm(dim=1)
    assert errors.median() < 3 < (places - places.mean(0)).norm(dim=1).median()
    assert copies
    for copy in copies:
        assert all(map(torch.equal, online.state_dict().values(), copy.state_dict().values()))


def test_it_plays_no_frame_and_learns_only_once(scripted, tmp_path, briefly, monkeypatch):
    Transitions(scripted, "all", observation="sprites")[0]  # which replays, unless it is cached
    monkeypatch.setattr(Emulator, "act", None)
    run, heir = tmp_path / "run", tmp_path / "heir"
    lfd.train("bc", scripted, out=run, **QUICK)
    first = locators(run)[0].state_dict().values()
    lfd.train("bc", scripted, out=run, resume=True, steps=3)
    lfd.train("cql", scripted, out=heir, init=run, steps=1, batch_size=4)
    for later in (run, heir):
        assert all(map(torch.equal, first, locators(later)[0].state_dict().values()))


def test_it_is_refused_without_full_screens(tmp_path, cli):
    data = dataset(tmp_path / "data", episode([0] * 40))
    error = cli.fails("train", "bc", data, "--out", tmp_path / "run", "--encoder", "fovea")
    assert "full screens" in error and "use --encoder strips" in error


def test_views_are_crops_and_means_around_the_avatar():
    fovea = Fovea(channels=16).eval()
    fovea.locator.network.positions = lambda _: torch.tensor([[30.0, 70]])
    picture = torch.rand(84, 84, generator=torch.Generator().manual_seed(0))
    near, wider, _ = fovea(picture[None, None], None)[0, :, :, 0]
    assert torch.allclose(near, picture[18:42, 58:82], atol=1e-5)
    means = picture[6:54, 46:].view(24, 2, 19, 2).mean((1, 3))
    assert torch.allclose(wider[:, :19], means * 2**0.5, atol=1e-5)
    assert wider[:, 19:].max() < 1e-5  # beyond the screen


def test_ppo_begins_with_the_fovea_that_it_is_given(scripted, tmp_path, briefly):
    clone, tuned = tmp_path / "clone", tmp_path / "ppo"
    frames = lfd.train("bc", scripted, out=clone, **QUICK)["online_frames"] + 200
    small = {"games": 2, "rollout_steps": 32, "batch_size": 16, "warmup": 0}
    result = lfd.train("ppo", scripted, out=tuned, init=clone, frames=frames, **small)
    before, after = (Run(run).agent().encoder for run in (clone, tuned))
    assert result["online_frames"] == frames
    assert all(map(torch.equal, *(each.fovea.state_dict().values() for each in (before, after))))
    assert not torch.equal(before.top[1].weight, after.top[1].weight)


@pytest.mark.parametrize("observation", ["grey", "color"])
def test_onnx_looks_where_the_run_does(scripted, tmp_path, observation, briefly):
    import onnxruntime

    run, model = tmp_path / "run", tmp_path / "model.onnx"
    lfd.train("bc", scripted, out=run, observation=observation, **QUICK)
    lfd.export(run, to="onnx", out=model)
    pictures = (
        Transitions(scripted, "all", observation=observation)
        .__getitems__([9, 70, 150])
        .observations
    )
    (theirs,) = onnxruntime.InferenceSession(model).run(None, {"observations": pictures.numpy()})
    ours = Run(run).agent().players()["beta"](pictures, torch.zeros(3, 0, dtype=torch.int64))
    assert theirs == pytest.approx(ours.numpy(), abs=1e-5)
