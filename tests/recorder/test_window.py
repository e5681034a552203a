"""The recorder as a person meets it: a process with a window, and keys pressed from outside."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

import lfd
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode

RECORD = [sys.executable, "-m", "lfd", "record"]
# Looked up each time, since SDL may replace its first window.
WINDOW = ["search", "--onlyvisible", "--class", "."]
HEADLESS = {
    name: value
    for name, value in os.environ.items()
    if name not in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
}


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Desktop:
    def __init__(self, display):
        self.environment = HEADLESS | {"DISPLAY": f":{display}"}
        self.recorder = None

    def xdotool(self, *words):
        command = ["xdotool", *words]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout

    def record(self, *words):
        command = [*RECORD, *map(str, words), "--json"]
        self.recorder = subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE)
        self.shows("press Enter to start")
        self.xdotool(*WINDOW, "windowfocus", "--sync")

    def shows(self, pattern):
        def title():
            assert self.recorder.poll() is None, "the recorder stopped"
            return self.xdotool(*WINDOW, "getwindowname")

        return until(lambda: re.search(pattern, title()))


@pytest.fixture
def desktop():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs a virtual screen: install xvfb and xdotool")
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-noreset",
        "-nolisten",
        "tcp",
        "-screen",
        "0",
        "800x600x24",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        desktop = Desktop(int(server.stdout.readline()))
        yield desktop
        if desktop.recorder:
            desktop.recorder.kill()
            desktop.recorder.wait()
            desktop.recorder.stdout.close()
        server.terminate()


def frames_in(dump):
    """The frame of each finished line."""
    lines = [line for file in dump.glob("*.lfd") for line in file.read_text().split("\n")[1:-1]]
    return [int(line.partition(",")[0]) for line in lines]


def test_a_game_with_a_takeover_and_a_rewind(desktop, tmp_path):
    # In Ms. Pac-Man even an agent that knows nothing soon scores.
    made_up = dataset(tmp_path / "made-up", episode([0] * 40, game="ms_pacman"))
    lfd.train("bc", made_up, out=tmp_path / "run", steps=1, encoder="tiny", tensorboard=False)
    dump = tmp_path / "dump"
    desktop.record("ms_pacman", "--out", dump, "--with", tmp_path / "run", "--speed", 3)
    desktop.xdotool("key", "Return")
    desktop.shows("score [1-9].*, the agent plays")
    desktop.xdotool("keydown", "Left")
    desktop.shows("you play")
    taken_over = len(frames_in(dump))
    until(lambda: len(frames_in(dump)) > taken_over + 200)
    desktop.xdotool("keyup", "Left", "key", "BackSpace")
    shown = int(desktop.shows(r"score (\d+), paused")[1])
    desktop.xdotool("key", "Escape")
    (said,) = json.loads(desktop.recorder.communicate()[0])["episodes"]

    info = lfd.preprocess(dump, out=tmp_path / "data", workers=1)
    assert (info["replayable"], info["scores"], said["score"]) == (1, [shown], shown)
    data = Dataset(tmp_path / "data")
    row, steps = data.episodes.iloc[0], data.steps(0)
    assert row["rewinds"] == 1
    assert row["frames"] == said["frames"] < max(frames_in(dump))
    by_agent = said["agent_frames"]
    assert steps["actor"].tolist() == ["agent"] * by_agent + ["human"] * (len(steps) - by_agent)
    assert (row["agent_frames"], steps["action"][by_agent]) == (by_agent, 4)  # LEFT


def test_a_killed_recorder_keeps_the_points_that_it_showed(desktop, tmp_path):
    desktop.record("ms_pacman", "--out", tmp_path / "dump", "--speed", 3)
    desktop.xdotool("keydown", "Left")
    shown = int(desktop.shows(r"score ([1-9]\d*)")[1])
    desktop.recorder.kill()
    desktop.recorder.wait()
    info = lfd.preprocess(tmp_path / "dump", out=tmp_path / "data", workers=1)
    assert info["replayable"] == 1
    assert info["scores"][0] >= shown


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_it_says_so_in_one_line(tmp_path):
    command = [*RECORD, "pong", "--out", tmp_path / "dump"]
    done = subprocess.run(command, env=HEADLESS, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "no display" in done.stderr
    assert not (tmp_path / "dump").exists()
