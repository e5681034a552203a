import json
import shutil
import tarfile
import zlib
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lfd
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.palette import to_rgb
from lfd.formats import atari_head
from lfd.formats.atari_head import Rows, read_index
from lfd.store.dataset import Dataset
from tests.formats.made_up import STEM, play, shade, write_trial

TRIAL = "atari-head/ms_pacman/highscore/593_RZ_5037271_Aug-05-15-35-12"


def test_the_real_trial(trial, samples):
    data = Dataset(trial)
    columns = ["steps", "score", "terminated", "continued", "subject", "chain"]
    assert data.game == "ms_pacman"
    assert data.episodes[columns].values.tolist() == [
        [17372, 27220, True, True, "RZ", "trial 999"],
        [10, 0, False, False, "RZ", "trial 999"],
    ]
    steps = pd.read_parquet(trial / "steps")
    assert steps["action"].isna().groupby(steps["episode"]).sum().tolist() == [80, 1]
    assert steps["action"].value_counts().to_dict() == {
        **{0: 809, 2: 3438, 3: 3922, 4: 4823, 5: 3303},
        **{6: 231, 7: 258, 8: 268, 9: 249},
    }
    assert steps["gaze_x"].isna().equals(steps["action"].isna())

    with tarfile.open(samples / f"{TRIAL}.tar.bz2", "r|bz2") as archive:
        archive.next()
        for frame in (1, 10, 100):  # the archive's order
            picture = Image.open(archive.extractfile(archive.next()))
            assert (picture.size, picture.mode) == ((160, 210), "RGB")
            small = np.array(picture.convert("L").resize((84, 84), Image.Resampling.BOX), int)
            assert np.median(np.abs(small - data.screens(0, slice(frame - 1, frame)))) == 0


def test_the_real_trials_full_screens_are_its_pngs(trial, samples):
    data = Dataset(trial)
    assert data.episodes["full_screens"].tolist() == [True, True]
    sums = [[zlib.crc32(to_rgb(screen)) for screen in data.full_screens(n)] for n in (0, 1)]
    assert [(len(s), s[-1] == s[-2]) for s in sums] == [(17373, True), (11, True)]
    by_frame = sums[0][:-1] + sums[1][:-1]
    with tarfile.open(samples / f"{TRIAL}.tar.bz2", "r|bz2") as archive:
        # In the archive's order, every seventh of these reaches both episodes.
        for member in islice(archive, 1, 9000, 7):
            frame = int(member.name.removesuffix(".png").rpartition("_")[2])
            picture = Image.open(archive.extractfile(member))
            assert by_frame[frame - 1] == zlib.crc32(picture.tobytes())
    # The fingerprint that it has in format 1, with grey pictures alone.
    assert data.fingerprint.startswith("05a99001a032")
    assert lfd.info(trial)["bytes"] < 400 * 17382


def test_the_real_trial_trains_and_plays(trial, tmp_path, cli):
    cli("train", "bc", trial, "--out", tmp_path, "--steps", 3, "--encoder", "tiny")
    words = ["--episodes", 1, "--max-frames", 400, "--workers", 1, "--json"]
    assert json.loads(cli("evaluate", tmp_path, *words))["episodes"][0]["truncated"]


def test_the_real_text_files(samples):
    rows = Rows(samples / f"{TRIAL}.txt", "593")
    assert len(rows.frames) == 17382
    lines = (samples / f"{TRIAL}.txt").read_text().splitlines()[1:]
    longest = max(lines, key=len)  # a pause, with a gaze sample for each millisecond
    looks = np.array(longest.split(",")[6:], float).reshape(-1, 2)
    assert rows.gaze[lines.index(longest)] == pytest.approx(looks.mean(axis=0))
    assert rows.scores[[0, 17371, 17372]].tolist() == [66481, 93721, 0]
    index = read_index(samples / "atari-head/meta_data.csv")
    assert (len(index), index["593"]) == (470, ("ms_pacman_highscore", "999", False))
    meta = pd.read_csv(samples / "atari-head/meta_data.csv", index_col="trial_id")
    facts = meta.loc[593, ["total_frame", "total_episode", "highest_score"]].tolist()
    assert facts == [len(rows.frames), len(rows.edges()) - 1, np.nanmax(rows.scores)]
    names = (samples / "atari-head/action_enums.txt").read_text()
    assert all(
        f"PLAYER_A_{name} = {n}" in " ".join(names.split()) for n, name in enumerate(ACTION_NAMES)
    )


@pytest.mark.parametrize("is_exact", [True, False])
def test_a_trial_from_reset_replays_or_keeps_its_pictures(is_exact, tmp_path):
    actions, rewards, screens = play(40)
    rows = [f"0,null,50,{r},{a},1,2,3,6" for a, r in zip(actions, rewards, strict=True)]
    rows[5] = "null,null,null,null,null,null"  # its keys were those of row 4
    rows[6] = rows[6].removesuffix("1,2,3,6") + "null"
    pictures = list(screens[:-1])
    pictures[30] = pictures[30] if is_exact else np.full_like(pictures[30], 9)
    write_trial(tmp_path / "breakout", rows, pictures)
    lfd.preprocess(tmp_path / "breakout" / f"{STEM}.tar.bz2", out=tmp_path / "data")
    data = Dataset(tmp_path / "data")
    (row,), steps = data.episodes.itertuples(), data.steps(0)
    assert (row.replayable, row.final_screen) == (is_exact, is_exact)
    assert (data.screens(0)[30] == 9).all() != is_exact
    assert np.flatnonzero(steps["action"].isna()).tolist() == [5]
    assert np.flatnonzero(steps["gaze_x"].isna()).tolist() == [5, 6]
    assert steps.loc[0, ["gaze_x", "gaze_y"]].tolist() == [2, 4]


def test_fetched_archives_with_their_index(tmp_path, cli):
    """Trial 9 continues trial 7, has no episode ids, and lacks a picture."""
    game, dump = tmp_path / "alien", tmp_path / "dump"
    write_trial(game, ["0,10,5,10,1,null"], [shade(1)])
    rows = [f"null,{score},5,0,1,null" for score in (10, "null", 10, 0)]
    write_trial(game / "highscore", rows, [shade(2), None, shade(4), shade(5)], "9" + STEM[1:])
    shutil.make_archive(dump / "alien", "zip", tmp_path, "alien")
    (dump / "meta_data.csv").write_text(
        "GameName,trial_id,load_trial\r\nalien,7,0\r\nalien_highscore,9,7"
    )
    cli("preprocess", dump, "--out", tmp_path / "data", "--workers", 1)
    assert "AB_12_2.png" in cli.stderr
    data = Dataset(tmp_path / "data")
    assert data.episodes[["steps", "score", "continued", "chain"]].values.tolist() == [
        [1, 10, False, "trial 7"],
        [3, 0, True, "trial 7"],
        [1, 0, False, "trial 7"],
    ]
    assert data.screens(1)[:, 0, 0].tolist() == [2, 2, 4, 4]

    (game / f"{STEM}.tar.bz2").unlink()
    words = ["preprocess", game / f"{STEM}.txt", "--out", tmp_path / "other"]
    assert ".tar.bz2 is missing" in cli.fails(*words)


@pytest.mark.parametrize(
    ("suffix", "cut", "cause"),
    [
        (".txt", lambda text: b"\n".join(text.split(b"\n")[:4]), "5 pictures have no row"),
        (".tar.bz2", lambda archive: archive[: len(archive) // 2], "cannot be read"),
    ],
)
def test_a_cut_trial_is_refused(suffix, cut, cause, tmp_path, cli):
    write_trial(tmp_path / "alien", ["0,0,5,0,1,null"] * 8, [shade(n) for n in range(8)])
    file = tmp_path / "alien" / f"{STEM}{suffix}"
    file.write_bytes(cut(file.read_bytes()))
    assert cause in cli.fails("preprocess", tmp_path / "alien", "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_an_interrupted_import_knows_an_archives_folders_again(tmp_path, monkeypatch):
    game, stems = tmp_path / "alien", [STEM, "9" + STEM[1:]]
    for stem in stems:
        write_trial(game, ["0,10,5,10,1,null"], [shade(1)], stem)
        with tarfile.open(game / f"{stem}.tar.bz2") as pictures:
            pictures.extractall(game, filter="data")
        (game / f"{stem}.tar.bz2").unlink()
    archive = shutil.make_archive(game, "tar", tmp_path, "alien")
    read, begun = atari_head.read, []

    def counted(trial, game):
        begun.append(trial.images.name)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return read(trial, game)

    monkeypatch.setattr(atari_head, "read", counted)
    with pytest.raises(KeyboardInterrupt):
        lfd.preprocess(archive, out=tmp_path / "data", workers=1)
    assert lfd.preprocess(archive, out=tmp_path / "data", workers=1)["episodes"] == 2
    assert begun == [*stems, stems[1]]
