import shutil

import pytest

import lfd
from lfd.data import Transitions

TINY = {"steps": 1, "encoder": "tiny", "tensorboard": False}
HUMAN = {"starts": "human", "episodes": 3, "max_frames": 4, "prefix_frames": (5, 9), "workers": 1}


def test_an_agents_games_give_no_human_start(run, scripted, tmp_path):
    data = shutil.copytree(scripted, tmp_path / "data")
    brief = {"episodes": 2, "max_frames": 40, "workers": 1}
    lfd.collect(run, out=data, append=True, **brief)
    for starts in ("human", "open-loop"):
        result = lfd.evaluate(run, dataset=data, **HUMAN | {"starts": starts})
        assert result["protocol"]["demonstrations"] == [0]
    lfd.collect(run, out=tmp_path / "collected", **brief)
    with pytest.raises(lfd.LfdError, match="an agent played"):
        lfd.evaluate(run, dataset=tmp_path / "collected", **HUMAN)


def test_a_lone_episode_that_was_trained_on_gives_no_start(scripted_dump, tmp_path):
    lfd.preprocess(scripted_dump / "0.lfd", out=tmp_path / "data")
    lfd.train("bc", tmp_path / "data", out=tmp_path / "run", **TINY)
    for policy in (tmp_path / "run", lambda _: 0):
        with pytest.raises(lfd.LfdError, match="none gives a start"):
            lfd.evaluate(policy, dataset=tmp_path / "data", **HUMAN)


def test_episodes_that_chose_the_weights_give_no_start(scripted, tmp_path):
    lfd.train("bc", scripted, out=tmp_path, keep="best", **TINY)
    with pytest.raises(lfd.LfdError, match="--keep best"):
        lfd.evaluate(tmp_path, **HUMAN)


def test_by_default_nothing_learns_from_the_episodes_that_evaluate_starts_from(scripted):
    result = lfd.evaluate(lambda _: 0, dataset=scripted, **HUMAN)
    assert result["protocol"]["demonstrations"] == [0]
    assert lfd.HybridEnv(scripted).demonstrations == [1, 2, 3]
    assert set(Transitions(scripted).column("episode")) == {1, 2, 3}
