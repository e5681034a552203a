"""Sharing cores and GPUs."""

import os
import time
from itertools import pairwise
from unittest.mock import MagicMock

import pytest
import torch

import lfd
from lfd.parallel import allowed_cpus, as_they_end, cores, worker_index
from lfd.training.callbacks import crowding
from lfd.training.machine import share_gpus
from lfd.training.trainer import Callback

TINY = {"encoder": "tiny", "tensorboard": False}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "500", "cpu/cpu.cfs_period_us": "1000"}, 1),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
    ],
)
def test_a_control_group_limits_the_cores(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores(tmp_path) == expected


class Watch(Callback):
    """Notes, after each step, the threads and the CPUs that the first of them may use."""

    def __init__(self):
        self.seen = []

    def on_step(self, trainer):
        self.seen.append((torch.get_num_threads(), allowed_cpus()))
        if len(self.seen) == 6:
            trainer.stop()


def train_with_free_cores(free, monkeypatch, dataset, out, **settings):
    """`free` gives the cores for each step so far."""
    watch, clock = Watch(), [0.0, time.monotonic()]

    def available_seconds(cpus):
        now = time.monotonic()
        clock[:] = clock[0] + free(len(watch.seen)) * (now - clock[1]), now
        return clock[0]

    monkeypatch.setattr(crowding, "CHECK_SECONDS", 0)
    monkeypatch.setattr(crowding, "available_seconds", available_seconds)
    lfd.train("bc", dataset, out=out, threads=2, callbacks=[watch], **TINY, **settings)
    return watch.seen


def test_a_run_by_the_clock_leaves_a_taken_core_and_takes_it_back(scripted, tmp_path, monkeypatch):
    def free(step):
        return 1 if step in (2, 3) else 3

    seen = train_with_free_cores(free, monkeypatch, scripted, tmp_path, minutes=5)
    assert [threads for threads, _ in seen[:6]] == [2, 2, 1, 1, 2, 2]


@pytest.mark.skipif(len(allowed_cpus()) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_taken_cores_change_no_weights_under_steps(scripted, tmp_path, monkeypatch, precision):
    cpus, settings = allowed_cpus(), {"steps": 6, "precision": precision}
    park = MagicMock(wraps=crowding._parked_team)
    monkeypatch.setattr(crowding, "_parked_team", park)
    for free in (3, 1):
        out = tmp_path / str(free)
        seen = train_with_free_cores(lambda _, n=free: n, monkeypatch, scripted, out, **settings)
        assert park.called == (free == 1)
        assert (seen[-1][1] < cpus) == (free == 1 and precision == "bfloat16")
        assert allowed_cpus() == cpus
    quiet, busy = ((tmp_path / f"{free}/model.safetensors").read_bytes() for free in (3, 1))
    assert quiet == busy


def seat_and_span(seconds):
    began = time.monotonic()
    time.sleep(seconds)
    return worker_index(), began, time.monotonic()


def test_workers_that_run_at_once_have_different_seats():
    spans = sorted(span for _, span in as_they_end(seat_and_span, [0.3, 0, 0, 0.1, 0], 2))
    assert {span[0] for span in spans} == {0, 1}
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(spans))


@pytest.mark.parametrize(
    ("name", "place", "gpu", "share"),
    [("auto", 0, "0", 1 / 3), ("cuda", 3, "1", 1 / 3), ("cuda:1", 3, "0", 1 / 6)],
)
def test_six_workers_spread_over_two_gpus(name, place, gpu, share, monkeypatch):
    cuda = MagicMock(device_count=lambda: 2)
    monkeypatch.setattr("lfd.training.machine.torch", MagicMock(cuda=cuda))
    monkeypatch.setattr("lfd.training.machine.find_device", lambda _: torch.device("cuda"))
    monkeypatch.setenv("LOCAL_RANK", "7")
    share_gpus(name, place, 6)
    assert os.environ["LOCAL_RANK"] == gpu
    assert cuda.set_per_process_memory_fraction.call_args.args[0] == share


@pytest.mark.parametrize(("budget", "repeatable"), [({"steps": 1}, True), ({"minutes": 5}, False)])
def test_a_budget_in_steps_asks_for_repeatable_kernels(budget, repeatable, scripted, tmp_path):
    seen, cudnn = set(), torch.backends.cudnn

    class Watch(lfd.Callback):
        def on_step(self, trainer):
            seen.add((cudnn.deterministic, cudnn.benchmark))
            trainer.stop()

    lfd.train("bc", scripted, out=tmp_path, callbacks=[Watch()], **budget, **TINY)
    assert seen == {(repeatable, not repeatable)}
    assert not (cudnn.deterministic or cudnn.benchmark)
