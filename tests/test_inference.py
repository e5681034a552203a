import shutil

import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import lfd
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Start

PLAIN = {"temperature": 0.5, "prior_correction": 0, "stall_steps": 0, "hold_fire": False}
"""The probabilities are then the softmax of twice the logits."""


class Pressing(AgentPolicy):
    def result(self, game):
        return list(game.pressed[:: self.view.frame_skip])


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("acdqn-lstm", {}), ("bc", {"stall_steps": 2, "history": 2, "frame_skip": 3})],
)
def test_a_loaded_policy_presses_the_keys_of_an_evaluation(agent, settings, scripted, tmp_path):
    lfd.train(agent, scripted, out=tmp_path, steps=1, encoder="tiny", tensorboard=False, **settings)
    policy, rules = lfd.load(tmp_path), {"sticky": 0, "max_frames": 120}
    (keys,) = play_group(Pressing(policy.module, policy.player), Protocol(**rules), [Start(seed=7)])
    env, actions = policy.make_env(starts="reset", **rules), []
    policy.reset(seed=7)
    observation, *_ = env.reset()
    for _ in keys:
        actions.append(policy(observation))
        observation, *_ = env.step(actions[-1])
    assert [policy.actions[action] for action in actions] == keys
    assert len(set(keys)) > 1
    assert policy.probabilities([observation] * 3).sum(1) == pytest.approx([1] * 3)
    assert policy.probabilities([observation]).shape == (1, 4)


def test_play_gives_a_games_steps_as_a_plain_loop_does(run):
    policy = lfd.load(run, **PLAIN)
    env = policy.make_env(max_frames=400)
    steps = list(policy.play(env, seed=7))
    assert len(steps) == 400 // 4 and len({action for _, action, _, _ in steps}) > 1
    observation, _ = env.reset(seed=7)
    policy.reset(seed=7)
    for seen, action, reward, info in steps:
        assert np.array_equal(seen, observation) and action == policy(observation)
        observation, *outcome = env.step(action)
        assert (reward, info) == (outcome[0], outcome[3])


def test_it_serves_stable_baselines_and_evaluate(run):
    policy = lfd.load(run, **PLAIN)
    env = Monitor(policy.make_env(starts="human", max_frames=20))
    assert evaluate_policy(policy, env, 2, return_episode_rewards=True)[1] == [5, 5]
    assert {env.reset(seed=seed)[1]["demonstration"] for seed in range(12)} == {1, 2, 3}

    observation, _ = env.reset()
    logits = policy.module.logits(torch.tensor(observation[None]), None)
    assert policy.probabilities(observation[None]) == pytest.approx((2 * logits).softmax(1).numpy())
    assert policy.predict(observation.transpose(1, 2, 0), deterministic=True)[0] == logits.argmax()
    exact = policy.probabilities(observation[None])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert np.array_equal(policy.probabilities(observation[None]), exact)
        assert policy.predict(observation, deterministic=True)[0] == logits.argmax()
    with pytest.raises(lfd.LfdError, match=r"float32 \[4, 84, 84\]; this policy takes uint8"):
        policy(observation / np.float32(255))

    rules = {"episodes": 2, "max_frames": 300, "workers": 1}
    assert lfd.evaluate(policy, **rules) == lfd.evaluate(run, **PLAIN, **rules)


def test_an_adjusted_policy_is_given_the_features_and_plays_what_it_returns(run, scripted):
    given = []

    def stand_still(features, chances):
        given.append((features, chances))
        return torch.eye(4)[[0] * len(chances)]

    clone = lfd.load(run, **PLAIN)
    policy = clone.adjusted(stand_still, online_frames=7)
    observations = clone.make_data(scripted).gather(range(300), lfd.Needs()).observations
    assert policy.predict(observations[-2:])[0].tolist() == [0, 0]
    features, chances = given[-1]
    assert features.numpy() == pytest.approx(clone.features(observations)[-2:].numpy(), abs=1e-5)
    assert chances.numpy() == pytest.approx((2 * clone.module.head(features)).softmax(1).numpy())

    rules = {"episodes": 2, "max_frames": 400, "workers": 1}
    result = lfd.evaluate(policy, **rules)
    assert (result["player"], result["online_frames"]) == ("beta-adjusted", 7)
    assert result["episodes"] == lfd.evaluate(run, player="noop", **rules)["episodes"]
    same = lfd.evaluate(clone.adjusted(lambda _, chances: chances), temperature=2, **rules)
    assert same["play_settings"] == (warm := PLAIN | {"temperature": 2})
    assert same["episodes"] == lfd.evaluate(run, **warm, **rules)["episodes"]
    with pytest.raises(lfd.LfdError, match=r"as a tensor \[1, 4\]"):
        clone.adjusted(lambda features, _: features)(observations[0])
    with pytest.raises(lfd.LfdError, match="train it with --auxiliary"):
        clone.auxiliary(observations)


def test_it_gives_its_own_data_and_its_auxiliary_predictions(scripted, tmp_path):
    scripted = shutil.copytree(scripted, tmp_path / "data")  # RAM is cached beside the shards
    settings = {"history": 2, "held_out": [2], "auxiliary": ["ram", "point"], "memory": "gru"}
    out = tmp_path / "run"
    lfd.train("bc", scripted, out=out, steps=1, encoder="tiny", tensorboard=False, **settings)
    policy = lfd.load(out)
    held_out = policy.make_data(scripted, "validation")
    assert set(held_out.column("episode")) == {2}
    assert set(policy.make_data(scripted).column("episode")) == {0, 1, 3}
    assert policy.make_env(scripted).demonstrations == [0, 1, 3]
    assert policy.make_env(scripted, split="validation").demonstrations == [2]

    batch = held_out.gather([0, 9], lfd.Needs(extras=("ram_labels",)))
    beliefs = policy.auxiliary(batch.observations)
    assert beliefs["point"].sum(-1).flatten().tolist() == pytest.approx([1, 1])
    unknown = batch.extras["ram_labels"] < 0
    assert torch.equal(beliefs["ram"].isnan().any(-1), unknown) and unknown.any()
    with pytest.raises(lfd.LfdError, match="has a memory"):
        policy.adjusted(lambda _, chances: chances)


@pytest.mark.filterwarnings("ignore")
def test_weights_have_the_same_names_with_and_without_compiling(run):
    plain, compiled = lfd.load(run).module, lfd.load(run).module
    compiled.encoder = torch.compile(compiled.encoder, backend="eager")
    assert compiled.state_dict().keys() == plain.state_dict().keys()
    compiled.load_state_dict({name: x * 0 for name, x in plain.state_dict().items()})
    assert not any(weights.any() for weights in compiled.encoder.parameters())
