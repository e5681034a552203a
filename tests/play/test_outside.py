from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

import lfd

ID = "lfd.envs:lfd/Hybrid-v0"
BRIEF = {"episodes": 1, "max_frames": 24}


def ppo(env, **options):
    small = {"features_extractor_kwargs": {"features_dim": 8}, **options}
    return PPO("CnnPolicy", env, n_steps=8, batch_size=8, n_epochs=1, policy_kwargs=small)


def inputs_of(model):
    seen = []
    model.policy.features_extractor.register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    return seen


@pytest.mark.parametrize("answer", [[2, 2.05, 2.1, 1.95], [0.1] * 4, [-1, 1, 1, 0], [np.nan] * 4])
def test_q_values_and_logits_are_not_taken_for_probabilities(answer):
    with pytest.raises(lfd.LfdError, match="argmax"):
        lfd.evaluate(lambda _: answer, game="breakout", **BRIEF)


def test_probabilities_may_be_bfloat16():
    thirds = torch.tensor([1 / 3, 1 / 3, 1 / 3, 0], dtype=torch.bfloat16)  # their sum is 1.002
    assert lfd.evaluate(lambda _: thirds, game="breakout", **BRIEF)["episodes"][0]["frames"] == 24


def test_the_atari_wrappers_are_read_and_a_model_without_them_is_asked_about(tmp_path):
    env = make_atari_env("ale_py:BreakoutNoFrameskip-v4", wrapper_kwargs={"frame_skip": 3})
    model = ppo(VecFrameStack(env, 2)).learn(8)
    result = lfd.evaluate(model, **BRIEF)
    facts = [result[name] for name in ("game", "history", "frame_skip", "pooling", "online_frames")]
    assert facts == ["breakout", 2, 3, "max-raw", 8 * 3]
    for settings, cause in [
        ({"game": "pong"}, "has 4 actions, and pong has 6"),
        ({"game": "atlantis"}, "trained on breakout"),  # which has 4 too
        ({"pooling": "max"}, "leave out pooling="),
    ]:
        with pytest.raises(lfd.LfdError, match=cause):
            lfd.evaluate(model, **settings, **BRIEF)

    model.save(tmp_path / "model")
    loaded, told = PPO.load(tmp_path / "model"), {"frame_skip": 3, "pooling": "max-raw"}
    with pytest.raises(lfd.LfdError, match="pass frame_skip= and pooling="):
        lfd.evaluate(loaded, game="breakout", **BRIEF)
    assert lfd.evaluate(loaded, game="breakout", **told, **BRIEF) == result


def test_an_unknown_wrapper_is_asked_about():
    class Twice(gymnasium.Wrapper):
        def step(self, action):
            return [self.env.step(action) for _ in range(2)][-1]

    with pytest.raises(lfd.LfdError, match="pass frame_skip="):
        lfd.evaluate(ppo(Twice(lfd.HybridEnv(game="breakout"))), **BRIEF)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_model_sees_what_its_normaliser_gave_it(transposed, tmp_path):
    raw = {"game": "breakout", "obs_type": "rgb", "starts": "reset", "sticky": 0}
    plain = {"noop_max": 0, "terminal_on_life_loss": False}
    env = make_atari_env(ID, env_kwargs=raw, wrapper_kwargs=plain)
    env = VecNormalize(VecTransposeImage(env)) if transposed else VecTransposeImage(env)
    env = VecFrameStack(env, 2, "first") if transposed else VecNormalize(VecFrameStack(env, 2))
    model = ppo(env, normalize_images=False).learn(8)
    seen, frames = inputs_of(model), []
    lfd.evaluate(model, starts="reset", episodes=1, max_frames=4)
    rules = {"game": "breakout", "starts": "reset", "episodes": 1, "max_frames": 4}
    lfd.evaluate(lambda x: frames.append(x) or 0, history=2, pooling="max-raw", **rules)
    statistics = model.get_vec_normalize_env().obs_rms
    expected = ((frames[0] - statistics.mean) / np.sqrt(statistics.var + 1e-8)).clip(-10, 10)
    assert seen[-1].numpy() == pytest.approx(expected, abs=1e-4)

    model.save(tmp_path / "model")
    with pytest.raises(lfd.LfdError, match="VecNormalize"):
        lfd.evaluate(PPO.load(tmp_path / "model"), frame_skip=4, pooling="max-raw", **rules)


def test_a_model_gives_no_start_from_what_its_environment_opened_with(scripted):
    rules = {"dataset": scripted, "starts": "human", **BRIEF}
    model = ppo(make_vec_env(ID, env_kwargs={"dataset": scripted, "frame_skip": 2}))
    result = lfd.evaluate(model, **rules)
    assert (result["frame_skip"], result["protocol"]["demonstrations"]) == (2, [0])
    with pytest.raises(lfd.LfdError, match="none gives a start"):
        lfd.evaluate(ppo(lfd.HybridEnv(scripted, "all")), **rules)


class Recurrent:
    """An actor-critic with the interface of RecurrentPPO. Its state counts its steps."""

    observation_space = gymnasium.spaces.Box(0, 255, (1, 84, 84), np.uint8)
    get_distribution = None

    def __init__(self):
        self.calls = []

    def predict(self, observation, state, episode_start, deterministic):
        self.calls.append((0 if deterministic else int(torch.randint(4, ())), state))
        return self.calls[-1][0], (state or 0) + 1


def test_a_recurrent_actor_critic_is_sampled_by_the_episodes_seed():
    rules = {"game": "breakout", "episodes": 2, "max_frames": 160, "starts": "reset"}
    models, before = [Recurrent(), Recurrent()], torch.get_rng_state()
    for model in models:
        lfd.evaluate(model, **rules)
    actions, states = zip(*models[0].calls[1:], strict=True)
    assert models[0].calls == models[1].calls
    assert min(Counter(actions)[action] for action in range(4)) > 8  # 20 are expected
    assert list(states) == [None, *range(1, 40)] * 2
    assert torch.equal(torch.get_rng_state(), before)
