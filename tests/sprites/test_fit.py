"""The truth here is the console's RAM, which the fit never sees."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator, allowed_actions
from lfd.data import Transitions
from lfd.sprites.model import BOTTOM, LEFT, RIGHT, TOP
from lfd.store.dataset import Dataset
from tests.helpers import SPRITES


def random_play(folder, game, episodes=2, frames=1200, seed=0):
    random, rows = np.random.default_rng(seed), ["episode,action"]
    for episode in range(episodes):
        emulator = Emulator(game)
        for key in random.choice(allowed_actions(game), frames // 12).repeat(12).tolist():
            if not emulator.game_over:
                emulator.act(key)
                rows.append(f"{episode},{key}")
    (dump := folder.with_suffix(".csv")).write_text("\n".join(rows))
    lfd.preprocess(dump, out=folder, game=game, frame_skip=1, action_set="full", workers=1)
    return folder


def sprites(dataset, split="train", **settings):
    return Transitions(dataset, split, observation="sprites", history=1, n_step=0, **settings)


def held_out_avatars(dataset, address):
    """The avatar's box on each frame of episode 0, and a byte of RAM."""
    data, source = sprites(dataset, "validation"), Dataset(dataset)
    emulator, truth = Emulator(source.game, source.ram_write(0)), []
    for key in source.keys(0)[: np.count_nonzero(data.column("episode") == 0)].tolist():
        truth.append(emulator.ram()[address])
        emulator.act(key)
    avatars = data.gather(range(len(truth)), lfd.Needs()).observations[:, 0, 0].numpy()
    return avatars.astype(int), np.array(truth)


def test_in_pong_the_avatar_is_the_right_paddle_and_right_mirrors_up(tmp_path):
    dataset = random_play(tmp_path / "pong", "pong")
    avatars, paddle_y = held_out_avatars(dataset, 51)
    assert np.mean(avatars[:, LEFT] == 140) > 0.99
    assert np.corrcoef(avatars[9:, TOP] + avatars[9:, BOTTOM], paddle_y[9:])[0, 1] > 0.95
    # NOOP, FIRE, RIGHT, LEFT, RIGHTFIRE, LEFTFIRE
    assert sprites(dataset).stats().sprite_model.mirrors == ((), (0, 1, 3, 2, 5, 4))


def test_a_large_avatar_is_found(tmp_path):
    avatars, boxer_y = held_out_avatars(random_play(tmp_path / "boxing", "boxing"), 34)
    assert np.median(avatars[:, BOTTOM] - avatars[:, TOP]) == 47
    errors = avatars[:, TOP] - boxer_y
    assert np.mean(np.abs(errors - np.median(errors)) <= 2) > 0.9


def test_a_first_person_view_has_no_avatar_and_training_says_so(tmp_path, caplog):
    dataset = random_play(tmp_path / "tank", "battle_zone", frames=600)
    lfd.train("bc", dataset, out=tmp_path / "run", steps=1, **SPRITES)
    assert "no sprite follows the joystick" in caplog.text
    assert lfd.load(tmp_path / "run").module.stats.sprite_model.mirrors == ((), ())


def test_ms_pacman_is_found_in_human_play_and_dies_long_before_the_count_falls(human):
    avatars, x = held_out_avatars(human("ms_pacman"), 10)
    errors = (avatars[:, LEFT] + avatars[:, RIGHT]) / 2 - x
    assert np.mean(np.abs(errors - np.median(errors)) <= 4) > 0.9
    assert 60 <= sprites(human("ms_pacman")).stats().sprite_model.life_lag <= 130


def test_a_lost_life_costs_at_the_fatal_move_and_rewards_are_relative(tmp_path):
    dataset = random_play(tmp_path / "data", "breakout", episodes=3)
    settings = {"reward": "relative", "life_cost": 3, "discount": 0}
    usual = sprites(dataset, **settings)
    model = replace(usual.stats().sprite_model, life_lag=40)
    early = sprites(dataset, sprite_model=model, **settings).column("return")
    assert set(usual.column("return").round(6)) == {-3, 0, 1}  # every brick here pays the same
    assert np.array_equal(
        np.flatnonzero(early < -1), np.flatnonzero(usual.column("return") < -1) - 40
    )


def test_held_out_episodes_change_nothing_that_is_fitted(scripted_dump, scripted, tmp_path):
    shutil.copytree(scripted_dump, tmp_path / "dump", ignore=shutil.ignore_patterns("0.lfd"))
    lfd.preprocess(tmp_path / "dump", out=tmp_path / "data", workers=1)
    model = sprites(scripted).stats().sprite_model
    assert model == sprites(tmp_path / "data", fold="none").stats().sprite_model
    assert model != sprites(scripted, fold="2/8").stats().sprite_model


def test_a_second_reading_replays_and_extracts_nothing(scripted, monkeypatch):
    first = sprites(scripted)[77].observations
    monkeypatch.delattr(Emulator, "act")
    monkeypatch.delattr("lfd.sprites.tokens.find")
    assert sprites(scripted)[77].observations.equal(first)


@pytest.mark.parametrize("settings", [{}, {"frame_skip": 3, "history": 2}, {"pooling": "none"}])
@pytest.mark.parametrize("opening", [0, 2, 7, 241])
def test_play_shows_the_very_sprites_of_training(scripted, settings, opening):
    settings = {"observation": "sprites", "history": 1} | settings
    data, env = (
        Transitions(scripted, "all", **settings),
        lfd.HybridEnv(scripted, "all", sticky=0, **settings),
    )
    seen, _ = env.reset(options={"demonstration": 0, "human_frames": opening})
    assert np.array_equal(seen, data[opening].observations[0])
    skip, keys = settings.get("frame_skip", 4), Dataset(scripted).keys(0).tolist()
    for frame in range(opening, opening + 10 * skip, skip):
        env._game.step(keys[frame : frame + skip])
        assert np.array_equal(env._game.observation, data[frame + skip].observations[0])


def test_the_real_atari_head_trial_gives_sprites_and_colour(trial, tmp_path):
    dataset = shutil.copytree(trial, tmp_path / "data")
    assert (
        lfd.train("bc", dataset, out=tmp_path / "run", steps=1, **SPRITES)["observation"]
        == "sprites"
    )
    avatars = sprites(dataset).gather(range(0, 15_000, 50), lfd.Needs()).observations[:, 0, 0]
    colors = Transitions(dataset, "all", observation="color", history=1)[900].observations
    assert (avatars[:, 1] == 21).float().mean() > 0.95  # her yellow, (210, 164, 74)
    assert not colors[0, 0, 0].equal(colors[0, 0, 2])
