import json
import subprocess
import sys

import pytest

from lfd.commands import COMMANDS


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
    assert "lfd.errors" in imported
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
    assert info["bytes"] == sum(p.stat().st_size for p in scripted.rglob("*") if p.is_file())
