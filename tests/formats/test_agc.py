import shutil
import tarfile

import cv2
import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.atari.games import game_id
from lfd.atari.screen import shrink
from lfd.formats.agc import as_in_ale, read_rows
from lfd.formats.frames import read_image
from lfd.store.dataset import Dataset


@pytest.fixture(scope="session")
def unpacked(samples, once):
    def unpack(folder):
        for version in ("v1", "v2"):
            with tarfile.open(samples / f"agc/generated-{version}.tar.gz") as archive:
                archive.extractall(folder, filter="data")

    return once("agc", unpack)


@pytest.mark.parametrize(
    ("file", "number", "rows", "score", "terminal", "first_reward"),
    [
        ("atari_v2_release/trajectories/spaceinvaders/0.txt", 9001, 1198, 20, 1, (586, 5)),
        ("atari_v2_release/trajectories/mspacman/3.txt", 9002, 420, 90, 0, (269, 10)),
        ("atari_v1/trajectories/spaceinvaders/2.txt", 9003, 1198, 20, 1, (586, 5)),
        ("atari_v1/trajectories/mspacman/10.txt", 9004, 360, 50, 0, None),
    ],
)
def test_both_dialects(file, number, rows, score, terminal, first_reward, unpacked):
    frames, rewards, terminals, _ = read_rows(unpacked / file, file).T
    assert (unpacked / file).read_text().startswith(f"db traj id : {number}")
    assert (len(frames), rewards.sum(), terminals.sum()) == (rows, score, terminal)
    assert first_reward in (None, (frames[rewards > 0][0], rewards[rewards > 0][0]))


def test_rewards_and_pictures_are_what_ale_gives_for_the_actions(samples, tmp_path):
    lfd.preprocess(samples / "agc/generated-v2.tar.gz", game="all", out=tmp_path, workers=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ms_pacman", "space_invaders"]
    for game, steps, ended in [("ms_pacman", 419, False), ("space_invaders", 1197, True)]:
        data, emulator = Dataset(tmp_path / game), Emulator(game)
        rows, screens = data.steps(0), data.screens(0)
        assert (len(rows), rows["terminated"].iloc[-1]) == (steps, ended)
        assert set(rows["action"]) - {a.value for a in emulator.ale.getMinimalActionSet()}
        full = list(data.full_screens(0))
        for row in rows.itertuples():
            assert np.array_equal(full[row.step], emulator.ale.getScreen())
            assert np.array_equal(screens[row.step], shrink(emulator.grey()))
            assert emulator.act(row.action) == row.reward
        assert np.array_equal(full[steps:], [emulator.ale.getScreen()])


@pytest.mark.parametrize("folder", ["mspacman", "pinball", "qbert", "revenge", "spaceinvaders"])
def test_real_screens_come_out_as_ale_draws_them(folder, samples):
    game, files = game_id(folder), sorted((samples / "agc/real-screens" / folder).iterdir())
    pictures = [read_image(file, folder) for file in files]
    assert [picture.shape for picture in pictures] == [(210, 160, 3)] * 4
    colours = {tuple(pixel) for pixel in pictures[3].reshape(-1, 3).tolist()}
    assert folder != "mspacman" or ((224, 136, 136) in colours and (228, 111, 111) not in colours)

    emulator = Emulator(game)
    early = [(emulator.ale.getScreen(), emulator.act(0))[0] for _ in range(9)]
    wrong = [min((as_in_ale(p, game, "") != ales).mean() for ales in early) for p in pictures]
    if folder == "revenge":  # its picture is still rolling
        assert min(wrong[:3]) > 0.1
    else:
        assert wrong[3] < 0.01
        assert folder != "qbert" or wrong[0] > 0.1


@pytest.mark.parametrize(
    "inner", ["trajectories/mspacman/10.txt", "trajectories/mspacman", "screens/mspacman/10"]
)
def test_any_inner_path_will_do(inner, unpacked, tmp_path):
    info = lfd.preprocess(unpacked / "atari_v1" / inner, out=tmp_path, workers=1)
    assert (info["game"], info["steps"], info["scores"]) == ("ms_pacman", 359, [50])


def test_trajectories_alone_say_what_is_missing(samples, tmp_path, cli):
    words = [samples / "agc/generated-v1.tar.gz", "--game", "spaceinvaders"]
    assert "screens are missing" in cli.fails("preprocess", *words, "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_lost_or_resized_screen_is_not_papered_over(unpacked, tmp_path, cli):
    dump = shutil.copytree(unpacked / "atari_v1", tmp_path / "dump")
    words = ["preprocess", dump, "--game", "ms_pacman", "--out", tmp_path / "data"]
    (dump / "screens/mspacman/10/7.png").unlink()
    assert "359 screens numbered 0 to 359" in cli.fails(*words)
    cv2.imwrite(str(dump / "screens/mspacman/10/7.png"), np.zeros((84, 84), np.uint8))
    assert "84 x 84" in cli.fails(*words)
