import json
import subprocess
import sys

import torch

from lfd.runs.run import Run

PLAY = """
import sys, torch
from lfd.runs.run import Run

def refuse(event, arguments):
    assert event != "pickle.find_class", arguments

sys.addaudithook(refuse)
pictures = torch.arange(2 * 4 * 84 * 84).remainder(251).byte().view(2, 4, 84, 84)
past = torch.zeros(2, 64, dtype=torch.int64)
print(Run(".").agent().players()["beta"](pictures, past).tolist())
"""


def test_a_new_process_rebuilds_the_agent_from_its_folder_without_pickle(run, monkeypatch):
    pictures = torch.arange(2 * 4 * 84 * 84).remainder(251).byte().view(2, 4, 84, 84)
    here = (
        Run(run).agent().players()["beta"](pictures, torch.zeros(2, 64, dtype=torch.int64)).tolist()
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    there = subprocess.check_output([sys.executable, "-c", PLAY], cwd=run)
    assert json.loads(there) == here
    assert here[0] != here[1]
