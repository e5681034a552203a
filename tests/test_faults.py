"""One or more of each fault that `python -m benchmarks.faults` tries by the hundred."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from random import Random

import pytest
import torch

import lfd
from benchmarks.faults.commands import COMMANDS, surroundings
from benchmarks.faults.trials import Trials

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="each command runs in a fork"
)
INTERRUPTIONS = [
    *((command, "kill") for command in ("preprocess", "train", "sweep")),
    *((command, "full disk") for command in ("preprocess", "train")),
    ("preprocess", "kill a worker"),
    ("preprocess", "kill the parent alone"),
    ("train", "two writers"),
    ("export minari", "Ctrl-C"),
    ("export d3rlpy", "full disk"),
]
DAMAGES = {
    ("dataset: frames/*", "flip"): "refused",
    ("run: checkpoint/*", "cut"): "refused",
    ("run: model.safetensors", "delete"): "refused",
    ("unfinished: *.frames", "cut"): "recovered",
}


class Early(Random):
    """Strikes two fifths of the way in, and with a full disk, so that every fault bites."""

    def randrange(self, stop):
        return stop * 2 // 5 if stop > 10 else 0  # an export opens its one large file first

    def uniform(self, low, high):
        return low


def endings(folder):
    with surroundings(folder) as mirror:
        trials = Trials(folder, mirror, [command for command, _ in INTERRUPTIONS])
        cases = [(trials.interrupt, case) for case in INTERRUPTIONS]
        cases += [(trials.damage, case) for case in DAMAGES]
        return {
            case: trial(*case, folder / str(number), Early(1))
            for number, (trial, case) in enumerate(cases)
        }


def test_every_command_that_writes_is_tried():
    tried = {name.split()[0] for name in COMMANDS}
    assert set(lfd.commands.COMMANDS) - tried == {"estimate", "info", "verify"}


def test_commands_recover_from_faults_and_refuse_damage(tmp_path):
    # The trials fork, which is not safe in a process that holds the threads of other tests.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        found = fresh.submit(endings, tmp_path).result()
    assert found == dict.fromkeys(INTERRUPTIONS, "recovered") | DAMAGES


def test_a_run_that_failed_before_it_had_a_config_can_begin_again(scripted, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    settings = {"out": tmp_path / "run", "steps": 1, "encoder": "tiny"}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("lfd.training.callbacks.checkpoints.write_config", full)
        lfd.train("bc", scripted, **settings)
    assert (tmp_path / "run/tape.safetensors").exists()
    assert lfd.train("bc", scripted, **settings)["steps"] == 1
    assert not (tmp_path / "run/.partial").exists()
