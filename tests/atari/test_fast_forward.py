import numpy as np
import pytest

from lfd.atari.emulator import Emulator
from lfd.atari.emulator_pool import ReusableEmulator

GAMES = "ms_pacman qbert space_invaders montezuma_revenge breakout pong asterix"


def replayed(game, keys):
    emulator, score = Emulator(game), 0
    shown = [(0, emulator.ram(), emulator.grey().tobytes())]
    for key in keys.tolist():
        score += emulator.act(key)
        shown.append((score, emulator.ram(), emulator.grey().tobytes()))
    return shown


@pytest.mark.parametrize("game", GAMES.split())
def test_any_frame_is_reached_as_a_replay_reaches_it(game, monkeypatch):
    random = np.random.default_rng(0)
    keys = random.integers(18, size=75, dtype=np.int8).repeat(8)
    shown, emulator, played = replayed(game, keys), ReusableEmulator(game), []
    emulator.fast_forward(keys)
    monkeypatch.setattr(emulator, "act", lambda key: played.append(key) or emulator.ale.act(key))
    for frames in [0, 1, *random.integers(32, 560, size=20)]:
        score = emulator.fast_forward(keys[:frames])
        for frame in range(frames, frames + 12):
            assert (score, emulator.ram(), emulator.grey().tobytes()) == shown[frame]
            score += emulator.ale.act(int(keys[frame]))
    assert len(played) < 20 * 40  # replays would take about 20 * 300


def test_a_state_that_plays_on_wrongly_gives_way_to_a_replay(monkeypatch):
    keys = np.random.default_rng(1).integers(18, size=20, dtype=np.int8).repeat(8)
    emulator, restore = ReusableEmulator("breakout"), ReusableEmulator.restore
    emulator.fast_forward(keys)

    def faulty(self, state):
        restore(self, state)
        self.ale.setRAM(57, 2)  # the lives

    monkeypatch.setattr(ReusableEmulator, "restore", faulty)
    emulator.fast_forward(keys)
    assert emulator.ram() == replayed("breakout", keys)[-1][1]
