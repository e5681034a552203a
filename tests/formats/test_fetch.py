import json
import os
import shlex
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import minari
import pooch.core
import pytest

import lfd
from tests.formats.made_up import write_minari_hdf5
from tests.formats.test_rlds import FIXTURE
from tests.helpers import contents


@pytest.fixture
def server(monkeypatch):
    """Serves `files` on loopback, after answering one request with each of `faults`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(path := unquote(self.path)[1:])
            content = server.files.get(path, b"")
            fault = server.faults.pop(0) if server.faults else None
            self.send_response({"busy": 503, "closed": 403}.get(fault, 200 if content else 404))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:5] if fault == "cut" else content)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch.core, "time", type("Instant", (), {"sleep": lambda _: None}))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked = {}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_download_is_retried_verified_and_kept(server, samples, tmp_path, cli):
    server.files["Pong.demo"] = (samples / "atari-demo/Pong.demo").read_bytes()
    server.faults += ["busy", "cut"]
    for _ in range(2):
        words = ["fetch", "atari-demo/Pong", "--out", tmp_path, "--mirror", server.url, "--json"]
        assert json.loads(cli(*words))["verified"]
        assert (len(server.asked), cli.stderr) == (3, "")
    assert (tmp_path / "Pong.demo").read_bytes() == server.files["Pong.demo"]
    (tmp_path / "mine").touch()
    assert (tmp_path / "Pong.demo").stat().st_mode == (tmp_path / "mine").stat().st_mode


@pytest.mark.parametrize(
    ("name", "faults", "cause"),
    [
        ("atari-demo/pong", [], "checksum"),
        ("agc/qbert", ["cut"] * 3, "3 tries"),
        ("human-demo", [], "HTTP 404"),
        ("atari-head/pong", [], "it has alien, "),
        ("dqn-replay/pong/6/0", [], "runs 1 to 5"),
        ("dqn-replay/pong/1/0", ["closed"] * 3, "closed since April 2025"),
        ("atari-demo/pitfall", ["busy"] * 3, "HTTP 503"),
        ("rlu-atari/gravitar/1/49", [], "shards 0 to 48"),
        ("atari-heed", [], "did you mean atari-head"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(name, faults, cause, server, tmp_path, cli):
    server.files |= {"Pong.demo": b"not the demo", "qbert.tar.gz": b"an archive"}
    server.faults += faults
    assert cause in cli.fails("fetch", name, "--out", tmp_path, "--mirror", server.url)
    assert not contents(tmp_path)


@pytest.mark.parametrize("home", ["datasets", "cache/lfd"])
def test_what_is_fetched_preprocesses(home, server, samples, tmp_path, monkeypatch):
    dump = samples / "dqn-replay/generated"
    server.files |= {p.relative_to(dump).as_posix(): p.read_bytes() for p in dump.rglob("*.gz")}
    (tmp_path / home).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    lfd.fetch("dqn-replay/breakout/1/0", mirror=server.url)
    assert lfd.preprocess(f"{home}/dqn-replay", out="data")["scores"][0] == 2


def test_rl_unplugged(server, tmp_path, monkeypatch, cli):
    shard = "Breakout/run_1-00000-of-00050"
    with zipfile.ZipFile(FIXTURE) as archive:
        server.files[shard] = archive.read(f"bucket/{shard}")
    monkeypatch.chdir(tmp_path)
    command = lfd.fetch("rlu-atari/breakout/1/0", out="dump", mirror=server.url)["next_command"]
    assert json.loads(cli(*shlex.split(command)[1:], "--json"))["scores"] == [0, 1]


def test_minari_downloads_its_own(tmp_path, monkeypatch, cli):
    asked = []

    class Host:
        """Stands in for the hub behind Minari's own `download_dataset`, and fails once."""

        def list_datasets(self, prefix):
            return ["atari/breakout/expert-v0"]

        def get_dataset_metadata(self, dataset_id):
            return {"dataset_id": dataset_id, "minari_version": "0.5.1"}

        def download_dataset(self, dataset_id, path):
            asked.append(dataset_id)
            write_minari_hdf5(Path(path, dataset_id))
            if len(asked) == 1:
                raise ConnectionError("cut")

    monkeypatch.setattr(minari.storage.hosting, "get_cloud_storage", lambda **_: Host())
    monkeypatch.setattr(minari.namespace, "download_namespace_metadata", lambda _: None)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "theirs")
    dump = tmp_path / "dump"
    assert "doesn't exist" in cli.fails("fetch", "minari/atari/pong/expert-v0", "--out", dump)
    assert "ConnectionError: cut" in cli.fails("fetch", "minari/breakout", "--out", dump)
    assert not list(dump.iterdir())
    for name in ("minari/Breakout", "minari/atari/breakout/expert-v0"):
        assert len(json.loads(cli("fetch", name, "--out", dump, "--json"))["files"]) == 2
    assert (len(asked), os.environ["MINARI_DATASETS_PATH"]) == (2, "theirs")
    assert lfd.preprocess(dump, out=tmp_path / "data")["scores"] == [5]


def test_a_mirror_of_minaris_sets(server, tmp_path):
    folder = write_minari_hdf5(tmp_path / "host/atari/breakout/expert-v0").parents[2]
    server.files |= {path.as_posix(): content for path, content in contents(folder).items()}
    lfd.fetch("minari/breakout", out=tmp_path / "dump", mirror=server.url)
    assert contents(tmp_path / "dump") == contents(folder)
