import json
import signal
import subprocess
import sys
import time
from functools import partial

import cv2
import numpy as np
import pyarrow as pa
import pytest
import torch

from lfd.commands import COMMANDS, main
from lfd.common.errors import reading


@pytest.mark.parametrize(
    "words", [["--help"], ["train", "--help"], ["preprocess", "--help"], ["info"], ["verify"]]
)
def test_light_commands_do_not_import_torch(words, scripted):
    words = [*words, scripted] if words[0] in ("info", "verify") else words
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lfd", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "lfd.common.errors" in imported
    assert "torch" not in imported


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert f"usage: lfd {command}" in capsys.readouterr().out


def test_an_unknown_command_gets_a_suggestion(cli):
    assert "did you mean evaluate" in cli.fails("evalute")


def test_info_prints_json_alone(scripted, cli):
    info = json.loads(cli("info", scripted, "--json"))
    assert (info["game"], info["episodes"], info["replayable"]) == ("breakout", 4, 4)
    assert info["steps"] == 400 + 450 + 500 + 550
    stored = [p for p in scripted.rglob("*") if p.is_file() and "cache" not in p.parent.parts[-2:]]
    assert info["bytes"] == sum(p.stat().st_size for p in stored)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("export", "missing PATH and --to and --out"),
        ("verify a b", "Unrecognized options: b;"),
        ("evaluate run --episode 3", "--episode 3 (did you mean --episodes?)"),
        ("evaluate run --episodes many", "--episodes: invalid literal for int()"),
        ("evaluate run --episodes 0", "lfd: --episodes is 0; use 1 to"),
        ("evaluate run --prefix-frames 3", "--prefix-frames: the values do not fit; it takes"),
        ("evaluate run --seed", "--seed lacks a value; it takes INT"),
        ("evaluate run --starts humans", "--starts is 'humans'; use one of noop, human,"),
    ],
)
def test_a_wrong_flag_is_one_line_with_its_cause(words, cause, cli):
    assert cause in cli.fails(*words.split())


def test_a_flag_that_is_given_twice_is_named(scripted, tmp_path, cli):
    cli("export", scripted, "--to", "d3rlpy", "--out", tmp_path / "a", "--out", tmp_path / "b")
    assert "--out is given more than once" in cli.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


@pytest.mark.parametrize(
    "allocate",
    [
        bytearray,
        np.ones,
        torch.ones,
        pa.allocate_buffer,
        lambda n: cv2.repeat(np.ones(1), 2**30, 2**25),
    ],
)
def test_a_lack_of_memory_is_one_line(allocate, cli, monkeypatch):
    monkeypatch.setattr("lfd.commands.data.run_info", lambda _: allocate(2**55))
    assert "not enough memory" in cli.fails("info")


class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def dropped(_):
    Finalised()
    for _ in range(6000):
        time.sleep(0.01)
    pytest.fail("Ctrl-C was lost")


def disguised(_):
    with reading("a file"):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise SystemError("as C code does") from None


@pytest.mark.parametrize("work", [dropped, disguised])
def test_ctrl_c_stops_a_command_whatever_a_library_makes_of_it(work, capsys, monkeypatch, request):
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    monkeypatch.setattr("lfd.commands.data.run_info", work)
    assert main(["info"]) == 130
    assert capsys.readouterr().err == "lfd: interrupted\n"
