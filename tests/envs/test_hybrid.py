import pickle
from copy import deepcopy

import gymnasium
import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions

ID = "lfd.envs:lfd/Hybrid-v0"


def test_the_registered_environment_opens_with_training_episodes(scripted, caplog):
    env, data = gymnasium.make(ID, dataset=scripted), Transitions(scripted, "all")
    used = set()
    for seed in range(12):
        observation, info = env.reset(seed=seed)
        used.add(info["demonstration"])
        row = (data.column("episode") == info["demonstration"]).argmax() + info["human_frames"]
        assert np.array_equal(observation, data[row].observations[0])
    assert used == {1, 2, 3}

    _, info = env.reset(options={"demonstration": 2, "human_frames": 77})
    assert (info["demonstration"], info["human_frames"]) == (2, 77)
    assert "demonstration" not in env.reset(options={"starts": "noop"})[1]
    assert env.reset(options={"prefix_fraction": (0, 0), "colour": 1})[1]["human_frames"] == 0
    assert "'colour' is unknown" in caplog.text
    with pytest.raises(lfd.LfdError, match="one of this split's"):
        env.reset(options={"demonstration": 0})


def test_a_copy_goes_on_as_the_original_does(scripted):
    def played(env):
        steps = [env.step(action % 4) for action in range(20)] + [env.reset()]
        return [(step[0].tobytes(), step[1:]) for step in steps]

    env = pickle.loads(pickle.dumps(lfd.HybridEnv(scripted)))
    env.reset(seed=0)
    env.step(2)
    pickled, copied = pickle.loads(pickle.dumps(env)), deepcopy(env)
    assert played(env) == played(pickled) == played(copied)


def test_no_op_starts_need_no_dataset_and_keep_the_mode():
    env = lfd.HybridEnv(game="SpaceInvaders", mode=5, difficulty=1, obs_type="ram", starts="reset")
    ale = env.ale
    assert env.get_action_meanings() == ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
    for _ in range(2):
        assert env.reset()[0].tobytes() == Emulator("space_invaders", mode=5, difficulty=1).ram()
        env.step(1)
    assert env.ale is ale
    for settings, advice in [({}, "game="), ({"game": "pong", "starts": "human"}, "dataset=")]:
        with pytest.raises(lfd.LfdError, match=advice):
            lfd.HybridEnv(**settings)


@pytest.mark.parametrize("obs_type", ["stack", "rgb"])
def test_a_saved_state_goes_on_as_the_original_does(obs_type, scripted):
    def played(env):
        steps = [env.step(action % 4) for action in range(20)]
        return [(step[0].tobytes(), step[1:]) for step in steps]

    env, twin = (lfd.HybridEnv(scripted, [1], sticky=0, obs_type=obs_type) for _ in range(2))
    env.reset(seed=0)
    observation, *_, info = env.step(2)
    saved, original = env.save(), played(env)
    for other in (env, twin, twin):
        restored, restored_info = other.reset(options={"state": saved})
        assert np.array_equal(restored, observation) and restored_info == info
        copied = deepcopy(other)
        assert played(other) == played(copied) == original


def test_a_branch_draws_its_own_sticky_actions():
    def last_picture(seed):
        env.reset(seed=seed, options={"state": saved})
        return [env.step(2 + step % 2)[0] for step in range(30)][-1].tobytes()

    env = lfd.HybridEnv(game="breakout", sticky=0.8)
    env.reset(seed=0)
    saved = env.save()
    assert last_picture(1) == last_picture(1) != last_picture(2)
    for other, options, advice in [
        (lfd.HybridEnv(game="pong"), {"state": saved}, "another game"),
        (env, {"state": 3}, r"what save\(\) gave"),
        (env, {"state": saved, "starts": "noop"}, "no other option"),
    ]:
        with pytest.raises(lfd.LfdError, match=advice):
            other.reset(options=options)


def test_it_counts_what_it_plays_and_not_what_it_replays(scripted):
    env = lfd.HybridEnv(scripted, "train", max_frames=6)
    assert env.demonstrations == [1, 2, 3]
    env.reset(seed=0)
    saved = env.save()
    for _ in range(3):
        env.step(0)  # four frames, two, and none
    env.reset(options={"state": saved})
    env.step(0)
    assert env.online_frames == 6 + 4
    env.reset(options={"starts": "noop"})
    assert env.online_frames == 6 + 4 + env.ale.getEpisodeFrameNumber() > 10


def test_a_restored_game_shows_the_saved_screen_to_wrappers_and_to_render():
    inner = lfd.HybridEnv(game="pong", obs_type="rgb", render_mode="rgb_array")
    env = gymnasium.wrappers.AtariPreprocessing(inner, noop_max=0, frame_skip=1)
    env.reset(seed=0)
    then = [env.step(0)[0] for _ in range(100)][-1]
    saved, rendered = inner.save(), inner.render()
    assert not np.array_equal([env.step(2)[0] for _ in range(40)][-1], then)
    assert np.array_equal(env.reset(options={"state": saved})[0], then)
    assert np.array_equal(inner.render(), rendered)
    assert not np.array_equal(env.step(0)[0], then)


def test_it_renders_at_the_consoles_speed():
    rates = [lfd.HybridEnv(game="pong", frame_skip=n).metadata["render_fps"] for n in (1, 3, 4)]
    assert rates == [60, 20, 15]
