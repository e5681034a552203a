"""What format version 1 stored opens, and gives what it gave when it was written."""

import shutil
from pathlib import Path

import pytest

import lfd
from lfd.data import Transitions
from lfd.runs.config import CHECKPOINT
from lfd.runs.run import Run
from lfd.runs.tensors import load_state, save_state
from lfd.store.dataset import Dataset

FINGERPRINT = "3ed4dfcd3b0c2c1dc05253513f187eb9b51d164d9bf2aca507b61b10e205ed96"


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def probabilities():
    batch = Transitions("dataset", "all")[60]
    return Run("run").agent().players()["beta"](batch.observations, batch.past_actions)[0].tolist()


def test_the_dataset_opens():
    assert lfd.verify("dataset")["files"] == 4
    info = lfd.info("dataset")
    assert (info["fingerprint"], info["scores"], info["replayable"]) == (FINGERPRINT, [1, 1], 2)


def test_the_dataset_gives_the_same_batch():
    batch = Transitions("dataset", "all", n_step=3).__getitems__([60, 150, 300 + 150])
    assert batch.actions.tolist() == [1, 3, 1]  # FIRE, LEFT, FIRE
    # The games' points fall on frames 160 and 164, and a step is four frames.
    assert batch.returns["discounted"].tolist() == pytest.approx([0.99**25, 0.99**2, 0.99**3])
    assert batch.ahead[0].rewards.tolist() == pytest.approx([0, 0.99**2, 0])
    assert batch.observations.sum((2, 3)).tolist() == [
        [295312, 295402, 295225, 295210],
        [295170, 295347, 295419, 295244],
        [295642, 295155, 295150, 295615],
    ]


def test_the_dataset_can_be_added_to():
    Path("breakout.csv").write_text("action\nFIRE")
    assert lfd.preprocess("breakout.csv", out="dataset", append=True)["scores"] == [1, 1, 0]
    assert lfd.preprocess("recordings/0.lfd", out="dataset", append=True)["added_episodes"] == 0


@pytest.mark.parametrize("dump", ["recordings", "d3rlpy.h5", "minari-v0"])
def test_recordings_and_exports_import_and_replay(dump):
    info = lfd.preprocess(dump, out="again", strict=True, workers=1)
    assert (info["fingerprint"], info["replayable"]) == (FINGERPRINT, 2)
    assert Dataset("again").episodes["rewinds"].tolist() == [0, 1]
    assert set(Dataset("again").steps(1)["actor"]) == {"scripted"}


def test_the_run_opens():
    assert lfd.verify("run")["files"] == 7
    assert probabilities() == pytest.approx([0, 0.913, 0.0271, 0.0599], abs=1e-4)
    assert Run("run").tape().tolist() == Dataset("dataset").keys(1).tolist()


def test_the_run_goes_on():
    # Past the 16 batches that the checkpoint holds, so that the sampler's state counts too.
    assert lfd.train("bc", "dataset", out="run", resume=True, steps=224)["steps"] == 224
    assert probabilities() == pytest.approx([0, 0.9558, 0.0047, 0.0396], abs=5e-4)
    assert {line["step"] for line in Run("run").metrics()} == {50, 100, 150, 200, 224}


def test_the_run_goes_on_with_best_weights_that_name_no_step():
    checkpoint, before = Path("run", CHECKPOINT), probabilities()
    best = {"loss": 0.0, "weights": Run("run").agent().state_dict()}
    save_state(checkpoint, load_state(checkpoint) | {"best": best})
    assert lfd.train("bc", "dataset", out="run", resume=True, steps=204)["steps"] == 204
    assert probabilities() == before
    assert "kept_step" not in Run("run").config


def test_the_saved_evaluation_repeats_and_compares_with_a_new_one():
    (saved,) = (result for result in Run("run").evaluations() if result["player"] == "beta")
    shutil.copytree("run", "new", ignore=shutil.ignore_patterns("evaluations"))
    rules = {"starts": "human", "prefix_frames": (100, 250), "episodes": 2, "max_frames": 600}
    played = lfd.evaluate("new", workers=1, **rules)
    for then, now in zip(saved["episodes"], played["episodes"], strict=True):
        assert then.items() <= now.items()
    for row in lfd.compare(["run", "new"])["rows"]:
        assert row["reference"] or row["games"]["breakout"]["mean"] == 0.5
