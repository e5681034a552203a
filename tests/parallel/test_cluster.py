"""Ray runs in processes of its own: its threads would make this one unsafe to fork."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import lfd
from lfd.runs.run import Run

HEAD = """
import sys, ray
cluster = ray.init(
    "local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 * 2**20,
    _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
CLIENT = """
import json, os, sys, lfd
from lfd.parallel import cluster, run_jobs
from lfd.common.settings import check_value
ray, dump, rules = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
lfd.preprocess(dump, out="dataset", ray=ray)
lfd.evaluate("run", ray=ray, **rules)
lfd.sweep("sweep.toml", out="sweep", ray=ray)
try:
    list(run_jobs(lambda value: check_value("size", value, 0), [1, -1], None, "", ray))
except lfd.LfdError as error:
    print("refused:", error)
once = lambda *_: {"max_retries": 0}
print(dict(cluster.as_they_end(lambda job: job or os._exit(1), [0, 7], ray, once)))
"""
SWEEP = """
agents = ["bc"]
datasets = ["dataset"]
train = {steps = 20, encoder = "tiny", tensorboard = false}
evaluate = {episodes = 1, max_frames = 300}
"""


@pytest.fixture
def cluster():
    """The address of a cluster on loopback, and the environment to use it in."""
    pytest.importorskip("ray")
    with TemporaryDirectory() as home:  # a short path, as it holds sockets
        # Without this file Ray probes the clouds' metadata services, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = os.environ | {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: keep to loopback
            "RAY_memory_monitor_refresh_ms": "0",  # or a busy machine gets jobs killed
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-c", HEAD, home], env=env, text=True, **pipes
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, env


def test_a_cluster_gives_the_results_of_a_local_run(
    cluster, scripted_dump, scripted, run, tmp_path
):
    address, env = cluster
    rules = {"starts": "human", "episodes": 5, "max_frames": 300}
    (tmp_path / "sweep.toml").write_text(SWEEP)
    command = [sys.executable, "-c", CLIENT, address, scripted_dump, json.dumps(rules)]
    client = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert client.returncode == 0, client.stderr

    assert lfd.info(tmp_path / "dataset")["fingerprint"] == lfd.info(scripted)["fingerprint"]
    (remote,) = Run(run).evaluations()
    assert remote["episodes"] == lfd.evaluate(run, workers=1, **rules)["episodes"]
    cell = tmp_path / "sweep/dataset/bc/seed-0"  # it has the settings of `run`
    assert (cell / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()
    (remote,) = (saved for saved in Run(cell).evaluations() if saved["player"] == "beta")
    assert remote["episodes"] == lfd.evaluate(run, episodes=1, max_frames=300)["episodes"]

    assert "refused: --size is -1; use 0 or more\n" in client.stdout
    assert "lost a job" in client.stdout and "7: 7" in client.stdout


def test_a_cluster_that_is_not_there_is_one_line(cli, scripted_dump, tmp_path):
    pytest.importorskip("ray")
    command = "preprocess", scripted_dump, "--out", tmp_path / "out", "--ray"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "its head is up" in cli.fails(*command, f"127.0.0.1:{deaf.getsockname()[1]}")
    assert "use HOST:PORT" in cli.fails(*command, "127.0.0.1")
