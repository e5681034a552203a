"""What a source says of itself counts, and no flag is ignored in silence."""

import pickle

import h5py
import numpy as np
import pytest
from ale_py import ALEInterface, roms

import lfd
from lfd.atari.emulator import Emulator
from lfd.atari.screen import shrink
from tests.formats.made_up import (
    imported,
    play,
    shade,
    shades,
    stored,
    write_d3rlpy,
    write_minari_hdf5,
    write_trial,
)


def rate(data):
    return data.episodes.loc[0, ["frame_skip", "pooling"]].tolist()


@pytest.mark.parametrize(
    "wrapper", [("AtariPreprocessing", {"terminal_on_life_loss": True}), ("EpisodicLifeEnv", None)]
)
def test_minaris_lives_and_mode(wrapper, tmp_path, caplog):
    data = imported(write_minari_hdf5(tmp_path / "set", [wrapper], mode=4, difficulty=1))
    assert (data.mode, data.difficulty, stored(data)[0][2]) == (4, 1, False)
    assert data.episodes.at[0, "episodic_life"]


def test_a_dataset_has_one_mode(tmp_path, caplog):
    for name, mode in {"a": 0, "b": 8, "c": None, "d": 5}.items():
        write_minari_hdf5(tmp_path / "dump" / name, mode=mode, difficulty=0)
    data = imported(tmp_path / "dump")
    assert (data.mode, data.difficulty, data.manifest["format_version"]) == (None, None, 1)
    assert data.episodes["name"].tolist() == ["a#0", "c#0"]
    assert "skipped b#0: has mode 8, but the dataset the default mode" in caplog.text
    assert "breakout has no mode 5" in caplog.text


@pytest.mark.parametrize("wrapper", ["Mine", "SkipAndResize"])
def test_flags_fill_in_for_an_unknown_wrapper(wrapper, tmp_path, caplog):
    dump = write_minari_hdf5(tmp_path / "set", [(wrapper, None), ("RecordVideo", {})])
    assert rate(imported(dump, frame_skip=3, pooling="max")) == [3, "max"]
    assert not caplog.messages
    with pytest.raises(lfd.LfdError, match=f"does not know the wrapper {wrapper};"):
        imported(dump)


def test_flags_that_a_source_overrules_are_named(scripted_dump, tmp_path, caplog):
    dump = write_minari_hdf5(tmp_path / "set", frameskip=4)
    assert rate(imported(dump, frame_skip=2, action_set="minimal")) == [4, "none"]
    assert "so --frame-skip is ignored" in caplog.text
    lfd.preprocess(scripted_dump / "0.lfd", out=tmp_path / "data", pooling="max", mode=0)
    assert "so --pooling and --mode are ignored" in caplog.text
    (tmp_path / "a.csv").write_text("action\nFIRE")
    imported(tmp_path / "a.csv", pooling="max", action_set="minimal")
    assert "--pooling has no effect" in caplog.text


@pytest.mark.parametrize(("kind", "scale"), [("f2", 255), ("f4", 255), ("f8", 1)])
def test_scaled_pixels_and_unused_infos(kind, scale, tmp_path, caplog):
    dump = write_minari_hdf5(tmp_path / "set", pictures=(shades(0, 9, 255, 1) / scale).astype(kind))
    with h5py.File(dump / "data/main_data.hdf5", "a") as file:
        file["episode_0/infos/ram"] = [0]
    assert stored(imported(dump)) == [([0, 9, 255, 1], [0, 4, 1], True)]
    assert caplog.messages == ["set: not used: infos/ram"]


def test_early_d3rlpy_files_have_their_rewards_a_row_late(tmp_path, caplog):
    dump = write_d3rlpy(tmp_path / "a.h5", [0, 4, 0, 0, 7], discrete_action=True)
    assert stored(imported(dump)) == [([1, 2, 3], [4, 0], True), ([4, 5], [7], True)]
    assert "has no version" in caplog.text
    write_d3rlpy(dump, [0, 4, 0, 0, 7], discrete_action=True, version="1.0", lives=[1])
    assert stored(imported(dump)) == [([1, 2, 3, 3], [0, 4, 0], True), ([4, 5, 5], [0, 7], True)]
    assert "not used: lives" in caplog.text


def test_d3rlpys_atari_wrapper(tmp_path, caplog):
    dump = write_d3rlpy(tmp_path / "a.h5", [0, 1, 0, 0, 1], version="1.0")
    assert not imported(dump).episodes["clipped_rewards"].any()  # a brick is worth 1
    assert imported(dump, "ms_pacman").episodes["clipped_rewards"].all()  # a pellet, 10
    data = imported(dump, pooling="max-raw", clipped_rewards=True, episodic_life=True)
    assert data.episodes[["clipped_rewards", "terminated"]].values.tolist() == [[True, False]] * 2
    assert imported(dump, "pong", episodic_life=True).episodes["terminated"].all()  # no lives
    assert "--episodic-life has no effect" in caplog.text


def test_a_table_that_is_plainly_clipped_or_of_single_lives(tmp_path, caplog):
    columns = {"obs": shades(*range(10)), "action": [2] * 10, "done": [0] * 9 + [1]}
    np.savez(dump := tmp_path / "a.npz", **columns, reward=[1] * 10, lives=[3] * 9 + [2])
    with pytest.raises(lfd.LfdError, match="give --episodic-life"):
        imported(dump, "ms_pacman")
    assert imported(dump, "ms_pacman", episodic_life=True).episodes.at[0, "clipped_rewards"]
    np.savez(dump, **columns, reward=[10] * 10)
    with pytest.raises(lfd.LfdError, match="has rewards over 1"):
        imported(dump, "ms_pacman", clipped_rewards=True)


def test_a_replay_joins_lives_into_games(tmp_path, caplog):
    emulator, rows = Emulator("breakout"), []
    while not emulator.game_over:
        lives = emulator.lives
        emulator.act(1)
        rows.append(f"FIRE,{emulator.lives < lives}")
    (dump := tmp_path / "a.csv").write_text("\n".join(["action,done", *rows, "FIRE,0"]))
    games = imported(dump, episodic_life=True).episodes[["steps", "terminated"]]
    assert games.values.tolist() == [[len(rows), True], [1, False]]
    assert not caplog.messages
    dump.write_text("\n".join(["action,done", *rows[: rows.index("FIRE,True") + 1]]))
    with pytest.raises(lfd.LfdError, match="--episodic-life"):
        imported(dump)


def test_a_demo_needs_only_actions(tmp_path, caplog):
    actions, rewards, _ = play(400)
    numbers = np.searchsorted([0, 1, 3, 4], actions).tolist()
    (tmp_path / "Breakout.demo").write_bytes(
        pickle.dumps({"actions": numbers, "rewards": None, "notes": 1})
    )
    assert imported(tmp_path / "Breakout.demo").steps(0)["reward"].tolist() == rewards.tolist()
    assert "not used: notes" in caplog.text


@pytest.mark.parametrize(
    ("last", "scores"),
    [("30,5,50", [70]), ("30,5,-999950", [70]), ("30,5,null", [70]), ("0,5,0", [20, 0])],
)
def test_a_score_that_wraps_starts_no_new_game(last, scores, tmp_path):
    rows = [f"null,{row},0,null" for row in ("999980,5,20", last)]
    write_trial(tmp_path / "asterix", rows, [shade(1)] * 2)
    assert imported(tmp_path / "asterix", "asterix").episodes["score"].tolist() == scores


def test_averaged_frames_give_way_to_a_replay_or_are_named(tmp_path, caplog):
    actions, _, plain = play()
    ale, averaged = ALEInterface(), []
    ale.setFloat("repeat_action_probability", 0)
    ale.setBool("color_averaging", True)
    ale.loadROM(roms.get_rom_path("breakout"))
    ale.reset_game()
    for action in actions[:30].tolist():
        averaged.append(ale.getScreenRGB())
        ale.act(action)
    assert not np.array_equal(averaged, plain[:30])
    rows, dump = [f"0,0,5,0,{action},null" for action in actions[:30]], tmp_path / "breakout"
    write_trial(dump, rows, averaged)
    index = "GameName,trial_id,load_trial,frame_averaging\nbreakout,7,0,TRUE"
    (dump / "meta_data.csv").write_text(index)
    assert np.array_equal(imported(dump).screens(0), [shrink(screen) for screen in plain[:31]])
    assert not caplog.messages
    write_trial(dump, rows, averaged[::-1])
    assert not imported(dump).episodes.at[0, "replayable"]
    assert "has frame_averaging" in caplog.text
