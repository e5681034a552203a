import ale_py
import numpy as np
import pytest

from lfd.atari.emulator import Emulator
from lfd.atari.palette import from_rgb, to_grey, to_rgb


def assert_as_ale(ale):
    screen, rgb = ale.getScreen(), ale.getScreenRGB()
    assert np.array_equal(to_rgb(screen), rgb)
    assert np.array_equal(to_grey(screen), ale.getScreenGrayscale())
    assert np.array_equal(from_rgb(rgb), screen)


@pytest.mark.parametrize("game", ["ms_pacman", "enduro", "pooyan"])  # the last has 220 rows
def test_screens_convert_as_in_the_emulator(game):
    emulator = Emulator(game)
    for _ in range(30):
        assert_as_ale(emulator.ale)
        emulator.act(1)


def test_all_128_colours(tmp_path):
    """No game shows them all, so a cartridge of our own paints each line another colour."""
    program = bytes.fromhex(
        "a902 8500 8502 8502 8502"  # VSYNC on, for three lines
        "a900 8500 8501 aa"  # VSYNC and VBLANK off; X = 0
        "8502 8609 e8 e8 d0f8"  # 128 lines: wait for the line, background = X, X += 2
        "8502 8609 e8 e8 d0f8"  # and again, as the top lines are off the screen
        "4c00f0"
    )
    # ALE takes an unknown cartridge by its name. In a game with modes, it would wait for one.
    rom = tmp_path / "enduro.bin"
    rom.write_bytes(program.ljust(4092, b"\0") + bytes.fromhex("00f0 00f0"))
    ale = ale_py.ALEInterface()
    ale.loadROM(str(rom))
    ale.act(0)
    assert np.unique(ale.getScreen()).tolist() == list(range(0, 256, 2))
    assert_as_ale(ale)


def test_only_a_whole_screen_in_the_palette_converts():
    rgb = Emulator("ms_pacman").rgb()
    off_by_one = rgb.copy()
    off_by_one[-1, -1, 0] += 1
    for picture in (off_by_one, rgb[..., ::-1].copy(), rgb[:160], rgb[:, :84], rgb[..., 0]):
        assert from_rgb(picture) is None
