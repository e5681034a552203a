"""Full screens are stored for episodes that do not replay, and are what the source showed."""

import json
import shutil

import cv2
import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.atari.palette import to_rgb
from lfd.atari.screen import shrink
from lfd.store import preprocess as importing
from lfd.store.dataset import Dataset
from tests.formats.made_up import imported, play, png, write_minari_hdf5, write_trial
from tests.helpers import contents, flip_byte

START = 40
"""Play from this frame on does not replay from a reset."""


def write_table(folder, change=lambda screens: screens, start=START):
    """A table of Breakout with a picture for each row, and one more."""
    actions, rewards, screens = play()
    folder.mkdir(exist_ok=True)
    columns = {"action": actions[start:], "reward": rewards[start:]}
    np.savez(folder / "play.npz", obs=change(screens[start:].copy()), **columns)
    return folder / "play.npz"


def in_colour(data, episode=0):
    return np.array([to_rgb(screen) for screen in data.full_screens(episode)])


def version(folder):
    return json.loads((folder / "manifest.json").read_text())["format_version"]


def grey(screens):
    return np.array([cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) for screen in screens])


def one_stray_pixel(screens):
    screens[70, 0, 0] = 1
    return screens


@pytest.mark.parametrize(
    "layout",
    [
        lambda screens: screens,
        lambda screens: screens.transpose(0, 3, 1, 2),
        lambda screens: screens / np.float32(255),
        lambda screens: np.pad(screens, [(0, 0)] * 3 + [(0, 1)], constant_values=255),
    ],
    ids=["rgb", "channels first", "fractions", "rgba"],
)
def test_a_tables_screens_are_kept(layout, tmp_path):
    data = imported(write_table(tmp_path, layout))
    assert (version(data.path), data.episodes["full_screens"].tolist()) == (3, [True])
    assert np.array_equal(in_colour(data), play()[2][START:])
    assert np.array_equal(data.screens(0), [shrink(screen) for screen in play()[2][START:]])
    assert all(s.flags.c_contiguous and s.dtype == np.uint8 for s in data.full_screens(0))


def test_some_rows(tmp_path):
    data = imported(write_table(tmp_path))
    for rows in (slice(60, 70), slice(3, None, 7), slice(-1, None), slice(70, 999)):
        some = [to_rgb(screen) for screen in data.full_screens(0, rows)]
        assert np.array_equal(some, play()[2][START:][rows])


@pytest.mark.parametrize("count", [2, 64, 65])  # a chunk holds 64
def test_every_length_comes_back_whole(count, tmp_path):
    data = imported(write_table(tmp_path, start=121 - count))
    assert np.array_equal(in_colour(data), play()[2][-count:])


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (grey, {}),
        (one_stray_pixel, {}),
        (lambda screens: screens[:, 34:194], {}),
        (lambda screens: screens, {"pooling": "max-raw", "frame_skip": 4}),
    ],
    ids=["grey", "stray pixel", "cropped", "pooled"],
)
def test_other_pictures_stay_grey_only(change, options, tmp_path):
    data = imported(write_table(tmp_path, change), **options)
    assert (version(data.path), lfd.info(data.path)["full_screens"]) == (1, 0)
    with pytest.raises(lfd.LfdError, match="episode 0 has no stored full screens"):
        data.full_screens(0)


def test_screens_of_two_sizes_stay_grey_only(tmp_path):
    (tmp_path / "play.csv").write_text("action,reward,picture\n1,0,0.png\n1,0,1.png")
    for number, height in enumerate((210, 250)):
        (tmp_path / f"{number}.png").write_bytes(png(np.zeros((height, 160, 3), np.uint8)))
    assert imported(tmp_path / "play.csv").episodes["full_screens"].tolist() == [False]


def test_an_episode_that_replays_stores_none(tmp_path):
    data = imported(write_table(tmp_path, start=0))
    assert data.episodes[["replayable", "full_screens"]].values.tolist() == [[True, False]]
    assert (version(data.path), lfd.info(data.path)["full_screens"]) == (1, 1)


def test_raw_minari_at_a_frame_skip(tmp_path):
    screens = play()[2][START::4][:4]
    data = imported(write_minari_hdf5(tmp_path / "a-v0", pictures=screens, frameskip=4))
    assert np.array_equal(in_colour(data), screens)


def test_a_missing_picture_of_a_trial_repeats_the_one_before(tmp_path):
    a, b = play()[2][[START, -1]]
    write_trial(tmp_path / "breakout", ["0,0,5,0,1,null"] * 3, [a, None, b])
    assert np.array_equal(in_colour(imported(tmp_path / "breakout")), [a, a, b, b])


def test_an_averaged_trial_stays_grey_only_though_it_is_in_the_palette(tmp_path):
    write_trial(tmp_path / "breakout", ["0,0,5,0,1,null"] * 2, [Emulator("pong").rgb()] * 2)
    index = "GameName,trial_id,load_trial,frame_averaging\nbreakout,7,0,TRUE"
    (tmp_path / "meta_data.csv").write_text(index)
    assert imported(tmp_path / "breakout").episodes["full_screens"].tolist() == [False]


@pytest.mark.parametrize("screens_first", [True, False])
def test_appending_either_way_round(screens_first, scripted_dump, tmp_path, cli):
    dumps, out = [scripted_dump / "0.lfd", write_table(tmp_path)], tmp_path / "data"
    for dump in reversed(dumps) if screens_first else dumps:
        lfd.preprocess(dump, out=out, game="breakout", append=True, workers=1)
    data = Dataset(out)
    assert data.episodes["full_screens"].tolist() == [screens_first, not screens_first]
    assert np.array_equal(in_colour(data, int(not screens_first)), play()[2][START:])
    assert (version(out), lfd.verify(out)["files"]) == (3, 6)
    assert json.loads(cli("info", out, "--json"))["full_screens"] == 2
    assert "in 2 of the episodes" in cli("info", out)


def test_only_overwrite_upgrades_an_episode(tmp_path, cli):
    # Its grey pictures are those of the coloured table, so the two are one episode.
    old = imported(write_table(tmp_path, grey))
    before = contents(old.path)
    words = ["preprocess", write_table(tmp_path), "--game", "breakout", "--out", old.path]
    cli(*words, "--append")
    assert "holds 1 of these episodes without their full screens" in cli.stderr
    assert contents(old.path) == before
    cli(*words, "--overwrite")
    new = Dataset(old.path)
    assert (new.fingerprint, new.episodes["full_screens"].tolist()) == (old.fingerprint, [True])
    cli(*words, "--append")
    assert "full screens" not in cli.stderr


@pytest.mark.parametrize("harm", [lambda _: None, flip_byte, lambda path: path.unlink()])
def test_an_interrupted_import_keeps_or_remakes_its_screens(harm, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    table = write_table(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(importing, "write_dataset", stop)
        imported(table)
    harm(*tmp_path.glob(".data/.partial/*/0.frames"))
    assert np.array_equal(in_colour(imported(table)), play()[2][START:])


def test_damage_is_found_before_a_screen_is_read(tmp_path):
    copy = shutil.copytree(imported(write_table(tmp_path)).path, tmp_path / "copy")
    flip_byte(*copy.glob("frames/*"), share=0.99)
    with pytest.raises(lfd.LfdError, match="checksum differs"):
        Dataset(copy).full_screens(0)
    with pytest.raises(lfd.LfdError, match="checksum differs"):
        lfd.verify(copy)
