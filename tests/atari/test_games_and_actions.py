import numpy as np
import pytest

from lfd import LfdError
from lfd.atari.actions import ACTION_NAMES, fold_table
from lfd.atari.emulator import Emulator, allowed_actions
from lfd.atari.games import game_id
from lfd.atari.screen import pool


@pytest.mark.parametrize(
    "name",
    ["ms_pacman", "MsPacman", "Ms. Pac-Man", "ALE/MsPacman-v5", "MsPacmanNoFrameskip_v4",
     "MsPacmanDeterministic-v4", "MsPacman-ram-v0"],
)  # fmt: skip
def test_every_spelling_reaches_the_same_game(name):
    assert game_id(name) == "ms_pacman"


def test_pacman_is_another_game():
    assert game_id("Pacman") == "pacman"


@pytest.mark.parametrize(("name", "advice"), [("brakeout", "mean breakout"), ("combat", "unknown")])
def test_an_unknown_or_unplayable_game_is_refused(name, advice):
    with pytest.raises(LfdError, match=advice):
        game_id(name)


@pytest.mark.parametrize(
    ("game", "pressed", "folded"),
    [
        ("ms_pacman", "UPLEFTFIRE", "UPLEFT"),
        ("ms_pacman", "FIRE", "NOOP"),
        ("space_invaders", "DOWNRIGHTFIRE", "RIGHTFIRE"),
        ("pong", "UP", "NOOP"),
        ("breakout", "LEFTFIRE", "LEFT"),
        ("backgammon", "UP", "NOOP"),  # its minimal set has no NOOP
    ],
)
def test_actions_fold_by_meaning(game, pressed, folded):
    allowed = allowed_actions(game)
    assert ACTION_NAMES[allowed[fold_table(allowed)[ACTION_NAMES.index(pressed)]]] == folded


def test_pooling_before_and_after_resizing_differ():
    stripes = np.zeros((168, 168), np.uint8)
    stripes[::2] = 200
    shades = [pool(stripes, 200 - stripes, way)[0, 0] for way in ("none", "max", "max-raw")]
    assert shades == [100, 100, 200]


def test_a_missing_rom_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    with pytest.raises(LfdError, match=r"the ROM of breakout: .*; reinstall ale-py$"):
        Emulator("breakout")
