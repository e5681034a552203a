import shutil

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import lfd
from lfd.data import Transitions
from tests.helpers import contents, dataset, episode, flip_byte

RULES = {"starts": "reset", "sticky": 0}


@pytest.fixture
def data(once, tmp_path):
    def walk(out):
        rules = {"game": "ms_pacman", "episodes": 1, "max_frames": 320, **RULES}
        lfd.collect(lambda observation: 0, noise=1, out=out, **rules)

    return shutil.copytree(once("walk", walk), tmp_path / "data")


def stacks(data, pooling="max-raw"):
    return Transitions(data, "all", pooling=pooling).gather(range(0, 320, 4), lfd.Needs())


def test_max_raw_gives_the_pixels_of_gymnasiums_preprocessing(data):
    gymnasium.register_envs(ale_py)
    stock = AtariPreprocessing(gymnasium.make("MsPacmanNoFrameskip-v4"), noop_max=0)
    batch = stacks(data)
    for env in FrameStackObservation(stock, 4), lfd.HybridEnv(data, pooling="max-raw", **RULES):
        seen = [env.reset()[0], *(env.step(action)[0] for action in batch.actions.tolist())]
        assert np.array_equal(batch.observations, seen[:-1])
    assert not np.array_equal(batch.observations, stacks(data, "max").observations)


def test_the_cache_is_reused_mended_and_kept_out_of_a_read_only_dataset(
    data, tmp_path, monkeypatch
):
    before, right = contents(data), stacks(data).observations
    (file,) = (data / "cache").iterdir()
    made = file.stat().st_mtime_ns
    stacks(data)
    assert file.stat().st_mtime_ns == made
    flip_byte(file)
    assert np.array_equal(stacks(data).observations, right)

    shutil.rmtree(data / "cache")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    monkeypatch.setattr("os.access", lambda path, _: data not in path.parents)  # even for root
    assert np.array_equal(stacks(data).observations, right)
    assert contents(data) == before
    assert len([*(tmp_path / "lfd").iterdir()]) == 1


def test_pictures_that_do_not_replay_cannot_be_pooled_raw(tmp_path):
    with pytest.raises(lfd.LfdError, match="not every episode replays; use max"):
        Transitions(dataset(tmp_path, episode([0] * 9)), "all", pooling="max-raw")
