import json
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import onnx
import pytest

import lfd
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.envs.runs import seeing


def stock(game="Breakout", **settings):
    settings = {"frameskip": 1, "repeat_action_probability": 0} | settings
    return gymnasium.make(f"ale_py:ALE/{game}-v5", **settings)


@pytest.mark.parametrize(
    ("observation", "settings", "made"),
    [
        ("sprites", {}, {}),
        ("sprites", {"history": 2, "frame_skip": 3}, {"obs_type": "ram"}),
        ("grey", {"frame_skip": 1}, {"full_action_space": True}),
        ("color", {}, {"obs_type": "grayscale"}),
        ("ram", {}, {"mode": 0, "difficulty": 0}),
    ],
)
def test_it_shows_the_bytes_of_evaluation_and_training(
    observation, settings, made, once, scripted, tmp_path
):
    policy = lfd.load(seeing(once, scripted, observation, **settings))
    ours, theirs = policy.wrap(stock(**made)), policy.make_env(starts="reset", sticky=0)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.get_action_meanings() == theirs.get_action_meanings()
    ours.reset(seed=1), ours.step(1)  # an earlier game must leave nothing behind

    seen, actions, over = [ours.reset(seed=0)[0]], [], False
    assert np.array_equal(seen[0], theirs.reset()[0])
    random, score = np.random.default_rng(1), 0
    while not over:
        actions.append(random.integers(4))
        (found, *rest, _), (expected, *truth, _) = ours.step(actions[-1]), theirs.step(actions[-1])
        assert np.array_equal(found, expected) and rest == truth
        seen.append(found)
        score, over = score + rest[0], rest[1]
    assert score > 0

    # The first 100 steps as a recording, which reaches `Transitions` by another road.
    keys = np.repeat(np.array(policy.actions)[actions[:100]], policy.frame_skip)
    (tmp_path / "keys.csv").write_text("\n".join(map(str, ["action", *keys])))
    lfd.preprocess(tmp_path / "keys.csv", out=tmp_path / "data", game="breakout", workers=1)
    assert np.array_equal(Dataset(tmp_path / "data").keys(0), keys)
    batch = policy.make_data(tmp_path / "data", "all").gather(
        range(0, len(keys), policy.frame_skip), lfd.Needs()
    )
    assert np.array_equal(batch.observations, seen[:100])


def test_a_folder_serves_and_a_limit_ends_a_step_early(once, scripted):
    env = lfd.PolicyWrapper(stock(max_num_frames_per_episode=6), str(seeing(once, scripted)))
    env.reset(seed=0)
    (*_, first, _), (observation, *_, second, info) = env.step(0), env.step(0)
    assert (first, second, info["episode_frame_number"]) == (False, True, 6)
    assert observation in env.observation_space
    assert gymnasium.make(env.spec).observation_space == env.observation_space
    with pytest.raises(lfd.LfdError, match="action is 4; use 0 to 3"):
        env.step(4)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ({"game": "Pong"}, "env plays pong, but the policy plays breakout"),
        ({"mode": 4}, "make it with mode=0"),
        ({"difficulty": 1}, "make it with difficulty=0"),
        ({"frameskip": 4}, "make it with frameskip=1"),
        ({"continuous": True}, "continuous=False"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(made, cause, once, scripted):
    with pytest.raises(lfd.LfdError, match=cause):
        lfd.PolicyWrapper(stock(**made), seeing(once, scripted))


def test_a_missing_action_and_hidden_frames_are_refused(once, scripted):
    run = seeing(once, scripted)
    wider = SimpleNamespace(_view=replace(View.of(Run(run).stats), actions=(0, 2)))
    with pytest.raises(lfd.LfdError, match=r"lacks the policy's action UP; .* full_action_space"):
        lfd.PolicyWrapper(stock(), wider)
    env = lfd.PolicyWrapper(gymnasium.wrappers.AtariPreprocessing(stock()), run)
    env.reset()
    with pytest.raises(lfd.LfdError, match="a step played 16 frames, not 4"):
        env.step(0)
    with pytest.raises(lfd.LfdError, match="env is a CartPoleEnv"):
        lfd.PolicyWrapper(gymnasium.make("CartPole-v1"), run)


def test_a_source_that_is_no_policy_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("no model")
    onnx.save(model := onnx.ModelProto(ir_version=10), tmp_path / "foreign.onnx")
    model.metadata_props.add(key="lfd", value=json.dumps({"format_version": 99}))
    onnx.save(model, tmp_path / "newer.onnx")
    env = stock()
    for source, cause in {
        tmp_path / "absent": "no such run",
        tmp_path / "absent.onnx": "cannot be read",
        tmp_path / "text.onnx": "cannot be read",
        tmp_path / "foreign.onnx": "no model that lfd exported",
        tmp_path / "newer.onnx": "upgrade lfd",
        print: "source is of type",
    }.items():
        with pytest.raises(lfd.LfdError, match=cause):
            lfd.PolicyWrapper(env, source)
