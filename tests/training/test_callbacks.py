import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import lfd
from lfd.agents.bc import Cloning
from lfd.play.protocol import MAX_EPISODES, MAX_SEED, Protocol
from lfd.runs.run import Run
from lfd.training.callbacks import checkpoints as scores
from tests.helpers import PLAIN, dataset, episode
from tests.training.test_train import QUICK, weights

CHECKS = {"evaluation_episodes": 1, "evaluation_frames": 40, **QUICK}


def rows(run, split):
    return [row for row in Run(run).metrics() if row["split"] == split]


def test_score_checks_change_no_weight_and_choose_nothing(run, scripted, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    out, heard = tmp_path / "checked", []
    settings = CHECKS | {"tensorboard": True, "callbacks": [heard.append]}
    result = lfd.train("bc", scripted, out=out, steps=20, evaluations=4, **settings)
    assert weights(out) == weights(run)
    assert result["online_frames"] == Run(out).config["online_frames"] == 0
    assert [row["step"] for row in rows(out, "play")] == [5, 10, 15, 20]
    assert json.loads(json.dumps(heard)) == Run(out).metrics()
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("play/score")] == [5, 10, 15, 20]


def test_keep_score_keeps_the_best_check_and_counts_every_frame(scripted, tmp_path, monkeypatch):
    planned, seeds, frames = iter([1.0, 7.0, 3.0]), [], []

    def play_all(policy, protocol, starts, *_):
        seeds.append(starts[0].seed)
        frames.append(len(starts[0].keys) + 100)
        return [{"score": next(planned), "frames": 100, "truncated": False}]

    class Interrupt(lfd.Callback):
        def on_step(self, trainer):
            trainer.interrupted = trainer.step == 5

    monkeypatch.setattr(scores, "play_all", play_all)
    settings = {"steps": 6, "evaluations": 3, "keep": "score", "snapshots": True, **CHECKS}
    with pytest.raises(KeyboardInterrupt):
        lfd.train("bc", scripted, out=tmp_path, callbacks=[Interrupt()], **settings)
    result = lfd.train("bc", scripted, out=tmp_path, resume=True)
    assert result["scores"] == [{"step": s, "score": x} for s, x in [(2, 1), (4, 7), (6, 3)]]
    assert result["kept_step"] == Run(tmp_path).config["kept_step"] == 4
    assert result["online_frames"] == Run(tmp_path).config["online_frames"] == sum(frames)
    assert len(set(seeds)) == 1
    assert seeds[0] > Protocol(seed=MAX_SEED).episode_seed(MAX_EPISODES - 1)

    best, last = tmp_path / "snapshots/step-4", tmp_path / "snapshots/step-6"
    assert weights(tmp_path) == weights(best) != weights(last)
    assert lfd.verify(last)["files"] == 4
    with pytest.raises(lfd.LfdError, match=r"is a snapshot.*--init"):
        lfd.train("bc", scripted, out=last, resume=True, steps=9)
    assert lfd.evaluate(last, episodes=1, max_frames=8, workers=1)["episodes"][0]["frames"] == 8


def test_a_callback_can_log_and_finish_a_run_early(scripted, tmp_path):
    class Early(lfd.Callback):
        def on_step(self, trainer):
            if trainer.step == 2:
                trainer.log("mine", {"progress": trainer.progress})
                trainer.stop()

    result = lfd.train("bc", scripted, out=tmp_path, steps=8, callbacks=[Early()], **QUICK)
    assert result["steps"] == rows(tmp_path, "validation")[-1]["step"] == 3
    assert rows(tmp_path, "mine")[0]["progress"] == 2 / 8
    with pytest.raises(lfd.LfdError, match="pass an instance"):
        lfd.train("bc", scripted, out=tmp_path, callbacks=[Early])


def test_calibration_sees_training_batches_and_is_saved(tmp_path):
    class Calibrated(Cloning):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.register_buffer("total", torch.zeros(()))

        def calibrate(self, batches):
            assert not (self.training or torch.is_grad_enabled())
            self.total.fill_(sum(batch.actions.sum() for batch in batches))
            return {"total": self.total}

    data = dataset(tmp_path / "data", episode([0] * 8), episode([0] * 300, [1] * 300))
    result = lfd.train(Calibrated, data, out=tmp_path / "run", steps=1, **PLAIN)
    assert result["validation"]["total"] == Run(tmp_path / "run").agent(Calibrated).total == 300


def test_the_manuals_tracker_gets_every_row(scripted, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    (text,) = (
        block for block in re.findall(r"(?s)```python\n(.*?)```", page) if "tracker" in block
    )
    train, sent, names = lfd.train, [], {}
    small = CHECKS | {"out": tmp_path, "minutes": None, "steps": 4}
    monkeypatch.setattr(lfd, "train", lambda agent, _, **k: train(agent, scripted, **k | small))
    exec(text, names)
    names["train_with"](SimpleNamespace(log=lambda data, step: sent.append((step, data))))
    assert [step for step, data in sent if "play/score" in data] == [1, 2, 3, 4]
