"""An agent, an encoder or a function of weights, named as FILE.py:NAME."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lfd
from lfd.common import own_code
from lfd.runs.config import write_config
from lfd.runs.run import Run
from tests.helpers import contents

CODE = '''
from dataclasses import dataclass
from pathlib import Path

import torch

import lfd
from lfd.agents import Cloning

Path(MARK).touch()


@dataclass(frozen=True)
class Config(Cloning.Config):
    key: int = 1
    """The action that it insists on."""


class Stubborn(Cloning):
    Config = Config

    def players(self):
        def play(observations, past_actions):
            return torch.eye(self.stats.num_actions)[[self.config.key] * len(observations)]

        return {"stubborn": play, "also": play}


class Unfinished(lfd.Agent):
    pass


class Brightness(torch.nn.Module):
    def __init__(self, shape, features):
        super().__init__()
        self.layer = torch.nn.Linear(shape[0], features)

    def forward(self, observations):
        return self.layer(observations.flatten(2).float().mean(2) / 255)


def only_fire(data):
    return data.column("label") == 1


def too_few(data):
    return [1.0]
'''
QUICK = ["--steps", 2, "--features", 8, "--no-tensorboard"]
RULES = ["--episodes", 2, "--max-frames", 200]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(CODE.replace("MARK", repr(str(tmp_path / "ran"))))
    return tmp_path / "mine.py"


def test_a_colleague_plays_the_folder_alone_and_only_on_trust(file, scripted, tmp_path, cli):
    words = ["train", f"{file}:Stubborn", scripted, "--out", tmp_path / "run", *QUICK]
    assert "--trust-code" in cli(*words, "--encoder", f"{file}:Brightness", "--key", 0)
    run = shutil.move(tmp_path / "run", tmp_path / "theirs")
    file.unlink()
    (tmp_path / "ran").unlink()

    def evaluate(*more):
        words = [sys.executable, "-m", "lfd", "evaluate", run, *RULES, "--json", *more]
        return subprocess.run([*map(str, words)], capture_output=True, text=True)

    assert (refused := evaluate()).returncode == 2
    assert "--trust-code" in refused.stderr
    assert not (tmp_path / "ran").exists()
    result = json.loads(evaluate("--trust-code", "--workers", 2).stdout)
    assert (result["player"], result["mean"]) == ("stubborn", 0)  # it never serves the ball
    assert (tmp_path / "ran").exists()

    for command in (["estimate", run], ["collect", run, "--out", tmp_path / "games"]):
        assert "--trust-code" in cli.fails(*command)
    assert "Stubborn" in cli("compare", run)
    (kept,) = Path(run).glob("code/Stubborn-*.py")
    kept.write_text(kept.read_text() + "\nraise SystemExit")
    assert "is not the file" in cli.fails("evaluate", run, "--trust-code")
    assert "is not the file" in cli.fails("verify", run)


def test_a_name_in_a_runs_settings_is_never_run(file, run, cli):
    config = Run(run).config
    for changed in (
        {"agent": f"{file}:Stubborn"},
        {"settings": config["settings"] | {"encoder": f"{file}:Brightness"}},
    ):
        write_config(run, config | changed)
        cli.fails("evaluate", run, *RULES)
    (recipe := run / "recipe.toml").write_text(f"encoder = {json.dumps(f'{file}:Brightness')}")
    words = ["train", "bc", config["dataset"]["path"], "--out", run.with_name("new")]
    assert "names Python code" in cli.fails(*words, "--config", recipe)
    assert not (file.parent / "ran").exists()


def test_a_pinned_name_grants_no_trust(file, scripted, tmp_path, cli, monkeypatch):
    run, train = tmp_path / "run", ["train", "bc", scripted, *QUICK, "--out"]
    cli(*train, run, "--encoder", f"{file}:Brightness")
    (tmp_path / "ran").unlink()
    monkeypatch.setattr(own_code, "_modules", {})  # as in a fresh process
    pinned = ["--encoder", Run(run).settings["encoder"]]
    assert "FILE.py:Brightness" in cli.fails(*train, tmp_path / "next", "--init", run, *pinned)
    assert not (tmp_path / "ran").exists()


def test_resuming_is_exact_and_refuses_an_edited_file(file, scripted, tmp_path, cli):
    own = {"encoder": f"{file}:Brightness", "weigh_by": [f"{file}:only_fire"]}
    settings = own | {"features": 8, "schedule": "constant", "tensorboard": False}
    agent, run = f"{file}:Stubborn", tmp_path / "run"
    lfd.train(agent, scripted, out=tmp_path / "whole", steps=4, **settings)
    lfd.train(agent, scripted, out=run, steps=2, **settings)
    before, source = contents(run), file.read_text()

    resume = ["train", agent, scripted, "--out", run, "--resume", "--steps", 4]
    assert "--trust-code" in cli.fails(*resume)
    file.write_text(source + "\n# edited")
    assert "another version" in cli.fails(*resume, "--trust-code")
    assert contents(run) == before
    file.write_text(source)
    cli(*resume, "--trust-code")
    weights = [Run(x, True).agent().state_dict() for x in (run, tmp_path / "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_function_weighs_the_samples(file, scripted, tmp_path, cli):
    labels = []

    class Labels(lfd.Callback):
        def on_step(self, trainer):
            labels.extend(trainer.batch.labels.tolist())

    settings = {"steps": 2, "encoder": "tiny", "tensorboard": False, "callbacks": [Labels()]}
    lfd.train("bc", scripted, out=tmp_path / "run", weigh_by=[f"{file}:only_fire"], **settings)
    assert set(labels) == {1}
    cli("evaluate", tmp_path / "run", *RULES)  # playing runs none of it

    train = ["train", "bc", scripted, "--out", tmp_path / "bad", *QUICK]
    assert "gave 1 weights" in cli.fails(*train, "--weigh-by", f"{file}:too_few")
    assert "did you mean Brightness" in cli.fails(*train, "--encoder", f"{file}:Brightnes")
    assert "(shape, features)" in cli.fails(*train, "--encoder", f"{file}:too_few")
    assert "is no agent" in cli.fails("train", f"{file}:Brightness", *train[2:])
    assert "`loss` and `players`" in cli.fails("train", f"{file}:Unfinished", *train[2:])
    assert "name a class" in cli.fails("train", file, *train[2:])
    assert "check the path" in cli.fails("train", "absent.py:Mine", *train[2:])
    file.write_text("def broken(:")
    assert "SyntaxError" in cli.fails("train", f"{file}:Stubborn", *train[2:])


def test_an_edited_class_replaces_no_score(scripted, tmp_path):
    def first():
        class Mine(lfd.agents.Cloning):
            pass

        return Mine

    def edited():
        class Mine(lfd.agents.Cloning):
            def logits(self, observations, past_actions):
                return -super().logits(observations, past_actions)

        return Mine

    run, rules = tmp_path / "run", {"episodes": 2, "max_frames": 40, "workers": 1}
    lfd.train(first(), scripted, out=run, steps=2, encoder="tiny", tensorboard=False)
    for kind in (first(), edited(), first()):
        lfd.evaluate(run, agent=kind, **rules)
    changes = [[*result["play_settings"]] for result in Run(run).evaluations()]
    assert sorted(changes) == [[], ["edited_class"]]
    with pytest.raises(lfd.LfdError, match="another version"):
        lfd.train(edited(), scripted, out=run, resume=True)


def test_a_sweep_varies_code_and_data_and_pools_its_seeds(file, scripted, tmp_path, cli):
    (tmp_path / "study.toml").write_text(f"""
        agents = ["mine.py:Stubborn"]
        datasets = [{json.dumps(str(scripted))}]
        seeds = [0, 1]
        train = {{steps = 2, encoder = "mine.py:Brightness", Stubborn = {{key = 2}}}}
        grid = {{subset = ["random:1", "all"]}}
        [evaluate]
        starts = "human"
        dataset = {json.dumps(str(scripted))}
        episodes = 2
        max_frames = 40
        player = "all"
    """)
    sweep = ["sweep", tmp_path / "study.toml", "--out", tmp_path / "runs", "--workers", 1]
    assert "4 were trained" in cli(*sweep)
    assert "0 were trained" in cli(*sweep)
    compared = lfd.compare([tmp_path / "runs"], against="Stubborn subset=all")
    assert compared["against"]["player"] == "stubborn"  # the first, though no code was run
    rows = [row for row in compared["rows"] if row["player"] == "stubborn"]
    assert sorted(row["settings"]["subset"] for row in rows) == ["all", "random:1"]
    assert [row["games"]["breakout"]["seeds"] for row in rows] == [2, 2]

    file.write_text(file.read_text() + "\n# edited")
    with pytest.raises(lfd.LfdError, match="4 of 4 runs failed"):
        lfd.sweep(tmp_path / "study.toml", out=tmp_path / "runs", workers=1)


def test_a_sweep_starts_from_a_run_with_code_only_on_trust(file, scripted, tmp_path, cli):
    own = ["--encoder", f"{file}:Brightness"]
    cli("train", f"{file}:Stubborn", scripted, "--out", tmp_path / "first", *QUICK, *own)
    (tmp_path / "study.toml").write_text(f"""
        agents = ["bc"]
        datasets = [{json.dumps(str(scripted))}]
        train = {{steps = 2, init = "first"}}
        evaluate = {{episodes = 1, max_frames = 40}}
    """)
    sweep = ["sweep", tmp_path / "study.toml", "--out", tmp_path / "runs", "--workers", 1]
    with pytest.raises(lfd.LfdError, match="1 of 1 runs failed"):
        lfd.sweep(sweep[1], out=sweep[3], workers=1)
    assert "1 were trained" in cli(*sweep, "--trust-code")
