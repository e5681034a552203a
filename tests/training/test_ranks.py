import atexit
import json
import os
import signal
import subprocess
import sys
import weakref
from dataclasses import fields
from itertools import cycle
from pathlib import Path

import pytest
import torch

import lfd
from lfd.agents import agent_class
from lfd.runs.tensors import load_state
from lfd.training.ranks import join_ranks
from tests.agents.made_up import OFFLINE
from tests.helpers import PLAIN

SETTINGS = PLAIN | {"sampler": "prioritized", "priority_beta": 1, "precision": "float32"}


def torchrun(*words, status=0):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, *map(str, [*launch, *words])],
        cwd=Path(__file__).parents[2],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert bool(done.returncode) == bool(status), done.stderr
    return done.stderr if status else done.stdout


def test_two_ranks_resume_and_end_as_one_process_does(scripted, tmp_path):
    lfd.train("bc", scripted, out=tmp_path / "one", steps=40, **SETTINGS)
    lfd.train("bc", scripted, out=tmp_path / "two", steps=5, **SETTINGS)
    words = ["train", "bc", scripted, "--out", tmp_path / "two", "--resume", "--steps", 40]
    assert json.loads(torchrun("-m", "lfd", *words, "--json"))["steps"] == 40  # one speaks
    one, two = (load_state(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=2e-5, rtol=0)


def test_every_agent_learns_on_two_ranks_as_on_one(scripted, tmp_path):
    torchrun("-m", "tests.training.test_ranks", scripted, tmp_path / "two")
    train_every_agent(scripted, tmp_path / "one")
    for name in OFFLINE:
        one, two = (load_state(tmp_path / x / name / "model.safetensors") for x in ("one", "two"))
        gaps = torch.cat([(one[key] - two[key]).abs().flatten() for key in one])
        # A step moves a weight by about 1e-3, as it does where a gradient is only rounding error.
        assert (gaps > 1e-5).float().mean() < 0.01, name


def test_an_error_that_only_another_rank_meets_reaches_the_user(tmp_path):
    (script := tmp_path / "second.py").write_text(
        "import os\nfrom lfd.commands import main\n"
        "raise SystemExit(main(['info', 'missing'] if os.environ['RANK'] == '1' else []))"
    )
    assert "lfd: rank 1: missing" in torchrun(script, status=2)


def train_online(dataset, out):
    """The ranks share the frames, also across an interruption."""

    class Stop(lfd.Callback):
        def on_step(self, trainer):
            if trainer.step == 3:
                signal.raise_signal(signal.SIGTERM)

    small = {"encoder": "tiny", "batch_size": 8, "games": 2, "frames": 1201, "resume": True}
    ppo = {"rollout_steps": 64, "epochs": 1, "cloning": 0.1, "imitation_reward": "fairl"}
    for name, own in {"ppo": ppo, "dqfd": {"steps": 2}}.items():
        settings = small | own | {"out": Path(out, f"online-{name}")}
        with pytest.raises(KeyboardInterrupt):
            lfd.train(name, dataset, callbacks=[Stop()], **settings)
        assert lfd.train(name, dataset, **settings)["online_frames"] == 1201


def train_every_agent(dataset, out):
    """Through its phases, the samplers in turn, and with nothing that depends on the slice."""
    plain = SETTINGS | {"features": 128, "steps": 4, "batch_size": 8, "learning_rate": 1e-3}
    own = {"input_dropout": 0, "dropout": 0, "class_weights": False, "warmup": 0.4}
    own |= {"cycles": 1, "policy_share": 0.5, "penalty": 0}
    own |= {"steering": False, "actor": "original", "alpha": 0, "standardize": False}
    own |= {"context": 2, "burn_in": 0}  # so that no window drawn here is cut by its start
    for name, sampler in zip(OFFLINE, cycle(["uniform", "prioritized", "weighted"])):
        known = {field.name for field in fields(agent_class(name).Config)}
        settings = plain | {key: own[key] for key in own.keys() & known} | {"sampler": sampler}
        lfd.train(name, dataset, out=Path(out, name), **settings)


if __name__ == "__main__":
    # It runs last. A group that is left then has threads, which now and then abort the exit.
    atexit.register(lambda: group() and os._exit(1))
    with join_ranks():
        group = weakref.ref(torch.distributed.group.WORLD)
        train_every_agent(*sys.argv[1:])
        train_online(*sys.argv[1:])
