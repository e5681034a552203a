import json
import os
import subprocess
import sys

import torch

import lfd
from lfd.runs.tensors import load_state

SETTINGS = {"encoder": "tiny", "sampler": "prioritized", "priority_beta": 1, "precision": "float32"}


def torchrun(*words):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, *map(str, [*launch, *words])],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_ranks_resume_and_end_as_one_process_does(scripted, tmp_path):
    lfd.train("bc", scripted, out=tmp_path / "one", steps=40, **SETTINGS)
    lfd.train("bc", scripted, out=tmp_path / "two", steps=5, **SETTINGS)
    words = ["train", "bc", scripted, "--out", tmp_path / "two", "--resume", "--steps", 40]
    assert json.loads(torchrun("-m", "lfd", *words, "--json"))["steps"] == 40  # one speaks
    one, two = (load_state(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=2e-5, rtol=0)
