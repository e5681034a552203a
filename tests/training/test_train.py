import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import lfd
from lfd.agents.bc import Cloning
from lfd.episode import Screens
from lfd.nets.encoders import PixelEncoder
from lfd.runs.run import Run
from lfd.training.augment import _shift
from lfd.training.callbacks.validation import action_metrics
from tests.helpers import PLAIN, contents, dataset, episode, flip_byte

QUICK = {"encoder": "tiny", "tensorboard": False}


def weights(run):
    return (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("sampler", ["uniform", "weighted", "prioritized"])
def test_twenty_steps_equal_ten_and_ten_resumed(sampler, scripted, tmp_path):
    settings = {"sampler": sampler, "priority_beta": 1, "batch_size": 4, "random_shift": 2}
    settings |= QUICK | {"schedule": "constant"}  # or the budget would set the rates
    lfd.train("bc", scripted, out=tmp_path / "whole", steps=20, norm="batch", **settings)
    lfd.train("bc", scripted, out=tmp_path / "halves", steps=10, norm="batch", **settings)
    assert weights(tmp_path / "halves") != weights(tmp_path / "whole")
    lfd.train("bc", scripted, out=tmp_path / "halves", steps=20, resume=True, workers=2)
    assert weights(tmp_path / "halves") == weights(tmp_path / "whole")


def test_ctrl_c_saves_and_resume_goes_on_exactly(scripted, tmp_path, monkeypatch):
    monkeypatch.setattr("lfd.training.trainer.LOG_STEPS", 10)  # so that it stops between two logs
    settings = {
        "steps": 36,
        "batch_size": 4,
        "sampler": "prioritized",
        "schedule": "cosine",
        "optimizer": "muon",
        **QUICK,
    }
    lfd.train("bc", scripted, out=tmp_path / "whole", **settings)

    def interrupt(self, step, progress):
        if step == 14:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Cloning, "after_update", interrupt)
    with pytest.raises(KeyboardInterrupt, match="saved at step 15"):
        lfd.train("bc", scripted, out=tmp_path / "broken", workers=1, **settings)
    assert lfd.train("bc", scripted, out=tmp_path / "broken", resume=True)["steps"] == 36
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_a_budget_in_minutes_and_its_logs(scripted, tmp_path, cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    words = ["train", "bc", scripted, "--out", tmp_path, "--encoder", "tiny", "--tensorboard"]
    result = json.loads(cli(*words, "--minutes", 0.03, "--json"))
    assert result["seconds"] >= 1.8
    assert result["players"] == ["beta", "greedy"]
    last = Run(tmp_path).metrics()[-1]
    assert (last["split"], last["step"]) == ("validation", result["steps"])
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert board.Scalars("validation/accuracy")[-1].value == pytest.approx(last["accuracy"])


def test_flags_override_the_file_which_overrides_the_agent(scripted, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(Cloning, "defaults", {"discount": 0.5, "history": 2, "batch_size": 3})
    (tmp_path / "c.toml").write_text("history = 3\nbatch-size = 5\nminutes = 9\nencoder = 'tiny'")
    words = ["train", "bc", scripted, "--out", tmp_path / "run", "--config", tmp_path / "c.toml"]
    cli(*words, "--batch-size=3", "--steps", 1)
    saved = Run(tmp_path / "run").settings
    assert [saved[k] for k in ("discount", "history", "batch_size", "minutes")] == [0.5, 3, 3, None]


def test_keep_best_keeps_the_weights_of_the_lowest_held_out_loss(tmp_path):
    # Training and held-out keys differ, so the held-out loss only rises.
    data = dataset(tmp_path / "data", episode([0] * 8, [1] * 8), episode([0] * 8, [3] * 8))
    lfd.train("bc", data, out=tmp_path / "best", steps=150, keep="best", **PLAIN)
    lfd.train("bc", data, out=tmp_path / "early", steps=50, **PLAIN)
    assert weights(tmp_path / "best") == weights(tmp_path / "early")


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    run, scripted, cli, monkeypatch
):
    before = weights(run)
    monkeypatch.setattr(
        Cloning, "after_update", lambda self, *_: self.head.bias.data.fill_(torch.nan)
    )
    assert "NaN" in cli.fails("train", "bc", scripted, "--out", run, "--resume", "--steps", 200)
    assert weights(run) == before
    cli("verify", run)


def test_bad_input_leaves_an_earlier_run_whole(run, scripted, tmp_path, cli):
    before, other = contents(run), dataset(tmp_path / "other", episode([0] * 9))
    (tmp_path / "c.toml").write_text("batch_size = 'many'")
    for cause, words in {
        "add --resume": ["bc", scripted],
        "unknown agent": ["dreamer", scripted, "--overwrite"],
        "no such dataset": ["bc", tmp_path / "missing", "--overwrite"],
        "--batch-size is 0": ["bc", scripted, "--overwrite", "--batch-size", 0],
        "--batch-size is 'many'": ["bc", scripted, "--overwrite", "--config", tmp_path / "c.toml"],
        "--discount is nan": ["bc", scripted, "--overwrite", "--discount", "nan"],
        "choose one budget": ["bc", scripted, "--overwrite", "--steps", 1, "--minutes", 1],
        "not available": ["bc", scripted, "--overwrite", "--device", "cuda:99"],
        "Unrecognized options: --colour": ["bc", scripted, "--colour"],
        "trained with --seed 0": ["bc", scripted, "--resume", "--seed", 1],
        "20 steps already": ["bc", scripted, "--resume", "--steps", 5],
        "other data": ["bc", other, "--resume"],
    }.items():
        assert cause in cli.fails("train", *words, "--out", run)
    assert contents(run) == before
    assert "not an lfd run" in cli.fails("train", "bc", scripted, "--out", other, "--overwrite")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tape.safetensors"])
def test_a_damaged_run_is_refused(name, run, cli):
    flip_byte(run / name)
    assert name in cli.fails("verify", run)
    assert name in cli.fails("evaluate", run)


def test_the_weights_play_without_the_tape(run, cli):
    (run / "tape.safetensors").unlink()
    assert len(lfd.evaluate(run, episodes=1, max_frames=4)["episodes"]) == 1
    assert "tape.safetensors" in cli.fails("evaluate", run, "--player", "tape")


def test_the_nature_encoder_is_the_papers_network():
    encoder, stacks = (
        PixelEncoder("nature", 4),
        torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8),
    )
    first = encoder.body[0]
    kernel = first.weight.reshape(32, 4, 4, 4, 2, 2).permute(0, 1, 4, 2, 5, 3).reshape(32, 4, 8, 8)
    maps = encoder.body[1:](functional.conv2d(stacks / 255, kernel, first.bias, stride=4))
    assert torch.allclose(
        encoder(stacks), encoder.top(maps.permute(0, 2, 3, 1).flatten(1)), atol=1e-5
    )


def test_a_random_shift_moves_a_whole_stack_alike():
    stacks = torch.zeros(200, 2, 84, 84, dtype=torch.uint8)
    stacks[:, :, 40, 40] = 1
    places = _shift(stacks, 1).nonzero()[:, 2:].view(200, 2, 2)
    assert torch.equal(places[:, 0], places[:, 1])
    assert places[:, 0].unique(dim=0).tolist() == [
        [y, x] for y in (39, 40, 41) for x in (39, 40, 41)
    ]


def test_recall_and_false_positive_rate():
    figures = action_metrics(torch.tensor([[3, 1, 0], [2, 4, 0], [0, 0, 0]]))
    assert figures["recall"] == [3 / 4, 4 / 6, None]
    assert figures["false_positive_rate"] == [2 / 6, 1 / 4, 0]


def test_draws_differ_from_step_to_step_and_follow_the_seed_alone(tmp_path, monkeypatch):
    # Every sample is one picture with one bright spot, so only the shifts tell batches apart.
    spot = np.zeros((84, 84), np.uint8)
    spot[40, 40] = 1
    played = replace(episode([0] * 4), screens=Screens.pack([spot] * 5))
    data, seen, loss = dataset(tmp_path / "data", played, played), [], Cloning.loss

    def watched(self, batch, progress):
        if self.training:
            seen.append(str(batch.observations[:, 0].nonzero().tolist()))
        return loss(self, batch, progress)

    monkeypatch.setattr(Cloning, "loss", watched)
    settings = {"steps": 4, "batch_size": 4, "random_shift": 4, "overwrite": True, **QUICK}
    for seed, workers in [(0, 2), (0, 0), (1, 0)]:
        lfd.train("bc", data, out=tmp_path / "run", seed=seed, workers=workers, **settings)
    assert seen[:4] == seen[4:8]
    assert len(set(seen)) == 8
