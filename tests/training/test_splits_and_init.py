import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import lfd
from lfd.runs.config import write_config
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.store.splits import in_words
from tests.helpers import dataset, episode
from tests.training.test_train import QUICK

TINY = ["--encoder", "tiny", "--no-tensorboard", "--steps", 1]


def keys(seed, steps=200):
    return np.random.default_rng(seed).choice([0, 1, 3, 4], steps)


def games(*seeds):
    return [episode([0] * 200, keys(seed)) for seed in seeds]


def test_the_split_can_be_named_and_is_printed(scripted, tmp_path, cli):
    words = ["train", "bc", scripted, "--out", tmp_path, "--overwrite", *TINY]
    assert "trained on episodes 1-3; held out episode 0" in cli(*words)
    named = json.loads(cli(*words, "--held-out", 3, 1, "--json"))
    assert (named["train_episodes"], named["held_out_episodes"]) == ([0, 2], [1, 3])
    assert Run(tmp_path).trained_on(Dataset(scripted)).tolist() == [True, False, True, False]
    whole = json.loads(cli(*words, "--fold", "none", "--json"))
    assert (whole["train_episodes"], whole["held_out_episodes"]) == ([0, 1, 2, 3], [])
    assert not cli.stderr
    assert "none gives a start" in cli.fails("evaluate", tmp_path, "--starts", "human")
    assert "use 0 to 3" in cli.fails(*words, "--held-out", 4)
    assert "every episode" in cli.fails(*words, "--held-out", 0, 1, 2, 3)
    assert in_words([0, 2, 3, 4, 9], limit=2) == "0, 2-4, ..."


def test_a_lopsided_fold_is_named(tmp_path, cli):
    data = dataset(tmp_path / "data", episode([0] * 80), episode([0] * 10), episode([1] * 10))
    cli("train", "bc", data, "--out", tmp_path / "run", *TINY)
    assert "holds out episode 0: 80.0% of the steps" in cli.stderr


@pytest.mark.parametrize("older", [False, True])
def test_training_episodes_are_recognised_after_another_import(older, tmp_path):
    first = dataset(tmp_path / "first", *games(0, 1, 2))
    lfd.train("bc", first, out=tmp_path / "run", steps=1, **QUICK)
    if older:
        config = Run(tmp_path / "run").config
        del config["dataset"]["training_marks"], config["dataset"]["validation_digests"]
        write_config(tmp_path / "run", config)
    rewarded = [replace(game, rewards=np.ones(200)) for game in games(0, 1)]
    again = dataset(tmp_path / "again", *rewarded, episode([0] * 90, keys(2)[7:97]), *games(3))
    other = dataset(tmp_path / "other", *games(4, 5, 6))
    for _ in ("beside the first import", "without it"):
        run = Run(tmp_path / "run")
        assert run.trained_on(Dataset(again)).tolist() == [False, True, True, False]
        assert not run.trained_on(Dataset(other)).any()
        shutil.rmtree(first, ignore_errors=True)


def test_init_takes_the_player_and_its_frames_and_resumes_without_it(scripted, tmp_path):
    clone, tuned = tmp_path / "clone", tmp_path / "tuned"
    taken = {"history": 2, "frame_skip": 2, "temperature": 0.5, "label": "next:8", "fold": "2/4"}
    own = QUICK | {"online_frames": 700, "epsilon": 0.5, "norm": "none"}  # no running statistics
    lfd.train("bc", scripted, out=clone, steps=2, **taken, **own)
    still = {"learning_rate": 0, "epsilon": 0.25, "tensorboard": False}
    result = lfd.train("bc", scripted, out=tuned, init=clone, seed=1, steps=1, **still)
    assert (taken | {"encoder": "tiny", "epsilon": 0.25}).items() <= Run(tuned).settings.items()
    assert (result["online_frames"], result["held_out_episodes"]) == (700, [1])
    assert result["fresh"] == []
    pictures = torch.randint(256, (3, 2, 84, 84), dtype=torch.uint8)
    past = torch.zeros(3, 64, dtype=torch.int64)
    torch.testing.assert_close(
        Run(tuned).agent().players()["beta"](pictures, past),
        Run(clone).agent().players()["beta"](pictures, past),
    )
    shutil.rmtree(clone)
    result = lfd.train("bc", scripted, out=tuned, init=clone, steps=2, resume=True)
    assert (result["steps"], result["online_frames"]) == (2, 700)


def test_nothing_that_the_first_run_learnt_from_is_held_out(tmp_path, cli):
    first = dataset(tmp_path / "first", *games(0, 1, 2))
    second = dataset(tmp_path / "second", *games(1, 3, 4))
    lfd.train("bc", first, out=tmp_path / "a", steps=1, **QUICK)
    words = ["train", "bc", second, "--init", tmp_path / "a", "--out", tmp_path / "b", *TINY]
    assert "was trained on episode 0" in cli.fails(*words, "--held-out", 0)
    assert json.loads(cli(*words, "--fold", "1/8", "--json"))["held_out_episodes"] == [1]
    assert "so this run holds out 1" in cli.stderr and "are named" not in cli.stderr
    assert Run(tmp_path / "b").trained_on(Dataset(first)).tolist() == [False, True, True]
    cli(*words, "--resume")


def test_another_game_gives_its_encoder(run, tmp_path, cli):
    data = dataset(tmp_path / "pong", *games(0, 1))
    cli("train", "bc", data, "--init", run, "--out", tmp_path / "b", "--steps", 1)
    assert cli.stderr.splitlines()[0].endswith(": head")


def test_episodes_that_chose_the_first_weights_give_no_start(scripted, tmp_path):
    small = {"steps": 1, "encoder": "tiny", "batch_size": 4}
    rules = {"starts": "human", "prefix_frames": (8, 8), "episodes": 1, "max_frames": 4}
    for keep in ("last", "best"):
        lfd.train("bc", scripted, out=tmp_path / keep, keep=keep, **small)
        lfd.train("bc", scripted, out=tmp_path / f"after-{keep}", init=tmp_path / keep, **small)
    assert lfd.evaluate(tmp_path / "after-last", **rules)["episodes"][0]["demonstration"] == 0
    with pytest.raises(lfd.LfdError, match="--dataset"):
        lfd.evaluate(tmp_path / "after-best", **rules)
