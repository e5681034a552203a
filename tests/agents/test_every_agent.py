"""What holds for each agent in the table, and for a user's own."""

import inspect
import os
import re
import signal
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

import lfd
from lfd.agents import AGENTS, agent_class
from lfd.batch import Window
from lfd.runs.run import Run
from lfd.training.config import Settings
from tests.agents.made_up import HEADLINE, OFFLINE, make, sample

QUICK = {"encoder": "tiny", "batch_size": 4, "steps": 12, "tensorboard": False}
SCHEDULES = {"warmup": 0.4, "periods": 3, "cycles": 1, "policy_share": 0.5, "n_schedule": "linear"}
"""Phases change at step 5 or 6, and targets are copied and n falls at steps 4 and 8."""


def quick(name, **settings):
    own = {field.name for field in fields(agent_class(name).Config)}
    return QUICK | {key: value for key, value in SCHEDULES.items() if key in own} | settings


def plays_hybrid_episodes(run):
    for player in Run(run).agent().players():
        rules = {"starts": "human", "prefix_frames": (20, 30), "max_frames": 40, "episodes": 1}
        (game,) = lfd.evaluate(run, player=player, workers=1, **rules)["episodes"]
        assert 20 <= game["human_frames"] <= 30
        assert game["frames"] == 40


@pytest.mark.parametrize("name", OFFLINE)
def test_it_trains_resumes_exactly_and_plays(name, human, tmp_path, monkeypatch):
    data, kind = human("ms_pacman"), agent_class(name)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    settings = quick(name, sampler="prioritized", norm="batch")
    lfd.train(name, data, out=whole, **settings)

    # Once before the phase changes, and once after it, while the target lags behind.
    stops, after_update = (3, 7) if name in HEADLINE else (7,), kind.after_update

    def interrupt(self, step, progress):
        after_update(self, step, progress)
        if step + 1 in stops:  # the loop has by now set out on the next step
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(kind, "after_update", interrupt)
    settings |= {"resume": True, "workers": 2 if name in HEADLINE else 0}
    for stop in stops:
        with pytest.raises(KeyboardInterrupt, match=f"saved at step {stop}"):
            lfd.train(name, data, out=broken, **settings)
    lfd.train(name, data, out=broken, **settings)
    model = "model.safetensors"
    assert (broken / model).read_bytes() == (whole / model).read_bytes()
    plays_hybrid_episodes(broken)


@pytest.mark.parametrize("name", HEADLINE)
@pytest.mark.parametrize(
    ("game", "sampler"),
    [
        *(("ms_pacman", sampler) for sampler in ("uniform", "weighted")),
        *(("qbert", sampler) for sampler in ("uniform", "weighted", "prioritized")),
    ],
)
def test_the_headline_agents_take_the_other_samplers_and_games(
    name, game, sampler, human, tmp_path
):
    result = lfd.train(name, human(game), out=tmp_path, **quick(name, sampler=sampler, steps=3))
    errors = [x for key, x in result["validation"].items() if key.endswith("_relative_rmse")]
    assert errors
    assert all(0 < error < 100 for error in errors)
    if (game, sampler) == ("qbert", "prioritized"):
        plays_hybrid_episodes(tmp_path)


@pytest.mark.parametrize("name", AGENTS)
def test_a_step_keeps_to_the_batchs_device_and_reads_nothing_back(name):
    # The meta device holds no numbers, so what would stall or fail on a GPU raises here.
    agent = make(name).to("meta")
    for progress in (0.0, 0.995):
        needs, batch = agent.needs(progress), sample()
        keys = torch.zeros(1, needs.past_actions, dtype=torch.int64)
        ahead = (replace(batch.ahead[0], past_actions=keys),) * len(needs.n_steps)
        batch = replace(batch, past_actions=keys, future_actions=keys, ahead=ahead)
        steps = torch.zeros(1, needs.window, dtype=torch.int64)
        pictures = torch.zeros(1, needs.window + 3, 84, 84, dtype=torch.uint8)
        windows = (Window(pictures, steps, steps, steps == 0, steps == 0),) * bool(needs.window)
        batch = replace(batch, windows=windows, extras={"score": torch.ones(1)})
        output = agent.loss(batch.to("meta"), progress)
        assert output.per_sample.shape == (1,)
        assert output.per_sample.requires_grad
        assert all(metric.is_meta for metric in output.metrics.values())


def test_the_manuals_own_agent_trains_resumes_and_plays(scripted, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    (text,) = re.findall(r"## Your own agent\n.*?```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/game").symlink_to(scripted)
    monkeypatch.chdir(tmp_path)
    exec(text, names := {"__name__": "manual"})
    assert (names["result"]["agent"], len(names["result"]["episodes"])) == ("Picky", 2)
    lfd.train(names["Picky"], scripted, out="whole", steps=40, encoder="tiny")
    resumed, whole = (Path(run, "model.safetensors") for run in ("runs/picky", "whole"))
    assert resumed.read_bytes() == whole.read_bytes()


def test_a_larger_budget_does_not_return_to_the_warm_up(scripted, tmp_path):
    lfd.train("detached", scripted, out=tmp_path, **quick("detached", warmup=0.9, steps=10))
    lfd.train("detached", scripted, out=tmp_path, resume=True, steps=12)
    agent = Run(tmp_path).agent()
    assert agent.phase(0.0) == agent.phase(1.0)
    assert "pi_loss" in Run(tmp_path).metrics()[-2]


@pytest.mark.parametrize("name", [*HEADLINE, "ppo"])
def test_the_inherited_defaults_that_a_docstring_quotes_are_the_real_ones(name):
    kind = agent_class(name)
    quoted = dict(re.findall(r"`(\w+)=([\w.]+)`", inspect.getmodule(kind).__doc__))
    defaults = Settings.gather(kind).flat()
    assert quoted and quoted == {setting: str(defaults[setting]) for setting in quoted}
