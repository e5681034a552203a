import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pooch.core
import pytest

import lfd


@pytest.fixture
def server(monkeypatch):
    """Serves `files` on loopback, after answering one request with each of `faults`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(path := unquote(self.path)[1:])
            content = server.files.get(path, b"")
            fault = server.faults.pop(0) if server.faults else None
            self.send_response(503 if fault == "busy" else 200 if content else 404)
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


@pytest.mark.parametrize(
    ("name", "faults", "cause"),
    [
        ("atari-demo/pong", [], "checksum"),
        ("agc/qbert", ["cut"] * 3, "3 tries"),
        ("human-demo", [], "HTTP 404"),
        ("atari-head/pong", [], "it has alien, "),
        ("dqn-replay/pong/6/0", [], "runs 1 to 5"),
        ("atari-heed", [], "did you mean atari-head"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(name, faults, cause, server, tmp_path, cli):
    server.files |= {"Pong.demo": b"not the demo", "qbert.tar.gz": b"an archive"}
    server.faults += faults
    assert cause in cli.fails("fetch", name, "--out", tmp_path, "--mirror", server.url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("home", ["datasets", "cache/lfd"])
def test_what_is_fetched_preprocesses(home, server, samples, tmp_path, monkeypatch):
    dump = samples / "dqn-replay/generated"
    server.files |= {p.relative_to(dump).as_posix(): p.read_bytes() for p in dump.rglob("*.gz")}
    (tmp_path / home).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    lfd.fetch("dqn-replay/breakout/1/0", mirror=server.url)
    assert lfd.preprocess(f"{home}/dqn-replay", out="data")["scores"][0] == 2
