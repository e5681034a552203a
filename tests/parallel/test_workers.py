import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from lfd.common.errors import LfdError, log
from lfd.parallel import Remote, as_they_end, run_jobs


def nap(seconds):
    log.warning("napping for %s", seconds)
    time.sleep(seconds)  # which raises for a negative number
    return seconds


def test_results_and_warnings_keep_the_order_of_the_jobs(caplog):
    assert list(run_jobs(nap, [0.2, 0, 0.01], 2, None)) == [0.2, 0, 0.01]
    assert caplog.messages == ["napping for 0.2", "napping for 0", "napping for 0.01"]


def test_workers_are_used_again_in_the_callers_folder_and_environment(tmp_path, monkeypatch):
    def where(_):
        return os.getpid(), Path.cwd(), os.environ.get("LFD_PROBE")

    with Remote(lambda: os) as one, Remote(lambda: os) as other:
        before = {remote.submit("getpid").result() for remote in (one, other)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LFD_PROBE", "set")
    after = list(run_jobs(where, [0, 1], 2, None))
    assert {pid for pid, *_ in after} <= before - {os.getpid()}
    assert {tuple(rest) for _, *rest in after} == {(tmp_path, "set")}


def test_by_default_short_work_stays_here_and_long_work_is_shared(tmp_path, monkeypatch):
    def meet(job):
        (tmp_path / str(job)).touch()
        while not (tmp_path / str(1 - job)).exists():
            time.sleep(0.01)
        return os.getpid()

    monkeypatch.setattr("lfd.parallel.cores", lambda: 2)
    assert set(run_jobs(lambda _: os.getpid(), [0, 1], None, None)) == {os.getpid()}
    first, second = run_jobs(meet, [0, 1], None, None)
    assert first == os.getpid() != second


def test_an_error_keeps_its_traceback_and_ends_the_other_jobs():
    with pytest.raises(ValueError, match=r"(?s)non-negative.*in nap"):
        list(run_jobs(nap, [-1, 3600], 2, None))
    with pytest.raises(TypeError, match="cannot pickle"):
        list(run_jobs(lambda _: (x for x in ""), [0, 0], 2, None))


def test_work_that_does_not_pickle_is_done_here():
    lock = threading.Lock()
    assert list(run_jobs(lambda job: job + lock.locked(), [1, 2], 2, None)) == [1, 2]


def test_a_killed_worker_is_an_error_and_spoils_no_other_long_job():
    with pytest.raises(LfdError, match="was killed"):
        list(run_jobs(os._exit, [1, 1], 2, None))
    ended = dict(as_they_end(lambda job: job or os._exit(1), [0, 1, 2], 1))
    assert isinstance(ended.pop(0), LfdError)
    assert ended == {1: 1, 2: 2}


def test_a_remote_object_keeps_its_state_and_takes_large_calls_without_waiting(caplog):
    with Remote(lambda: nap(0) or []) as remote:
        large = bytes(2**22)
        replies = [remote.submit(*call) for call in [("append", large), ("copy",)] * 2]
        assert [reply.result() for reply in replies] == [None, [large], None, [large] * 2]
        with pytest.raises(ValueError, match="not in list"):
            remote.submit("index", 1).result()
    assert caplog.messages == ["napping for 0"]
    with Remote(lambda: 1 / 0) as remote, pytest.raises(ZeroDivisionError):
        remote.submit("copy").result()


SCRIPT = """
import os, signal, time
from lfd.parallel import run_jobs
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
def job(_):
    os.write(1, b"started\\n")
    time.sleep(60)
try:
    list(run_jobs(job, [0, 1], 2, None))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_workers_end_silently_with_their_parent(name):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], process_group=0, **pipes) as parent:
        assert parent.stdout.readline() == parent.stdout.readline() == b"started\n"
        (os.killpg if name == "SIGINT" else os.kill)(parent.pid, getattr(signal, name))
        assert parent.communicate(timeout=30) == (b"", b"")  # the workers hold these pipes too


AFTER_BACKWARD = """
import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from lfd.atari.emulator_pool import borrowed
from lfd.parallel import run_jobs
_setup_privateuseone_for_python_backend()
weights = [torch.ones(1, requires_grad=True) for _ in range(300)]
def gradient(scale):
    with borrowed("pong"):
        return torch.autograd.grad(scale * sum(weights), weights)[-1].item()
print(gradient(1), *run_jobs(gradient, [2, 3], 2, None))
"""


def test_a_script_without_a_guard_has_workers_after_a_backward_pass_on_an_accelerator(tmp_path):
    registration = pytest.importorskip("torch.utils.backend_registration")
    if not hasattr(registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch has no dummy accelerator")
    (script := tmp_path / "script.py").write_text(AFTER_BACKWARD)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.stderr) == ("1.0 2.0 3.0\n", "")
