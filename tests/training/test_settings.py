"""What a run sees, how long it trains and how many members it has, where the user does not say."""

from math import ceil

import pytest
import torch

import lfd
from lfd.agents import AGENTS, agent_class
from lfd.agents.base import Agent
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training import presets
from lfd.training.config import Settings
from tests.agents.made_up import OFFLINE, make
from tests.helpers import PLAIN, SPRITES, dataset, episode


def gathered(agent, data, *layers):
    kind = agent_class(agent) if isinstance(agent, str) else agent
    return Settings.gather(kind, *layers, dataset=Dataset(data))


@pytest.fixture(scope="module")
def grey(tmp_path_factory):
    """It trains on 100 steps, and has no full screens."""
    return dataset(tmp_path_factory.mktemp("grey"), episode([0] * 30), episode([0] * 100))


def test_built_in_agents_see_sprites_where_they_can_and_a_users_own_sees_grey(scripted, grey):
    class Own(Agent):
        pass

    assert {gathered(name, scripted).data.observation for name in AGENTS} == {"sprites"}
    assert {gathered(name, grey).data.observation for name in AGENTS} == {"grey"}
    assert gathered(Own, scripted).data.observation == "grey"
    assert gathered(Own, scripted, {"observation": "sprites"}).data.observation == "sprites"


@pytest.mark.parametrize(
    ("layers", "observation"),
    [
        ([{"encoder": "nature"}], "grey"),
        ([{"pooling": "max-raw"}], "grey"),
        ([{"pooling": "none"}], "sprites"),
        ([{"random_shift": 2}], "grey"),
        ([{"frame_differences": True}], "grey"),
        ([{"random_shift": 0, "frame_differences": False}], "sprites"),
        ([{"encoder": "tiny", "observation": "color"}], "color"),
        ([{"observation": "color"}, {"encoder": "tiny"}], "color"),
        ([{"observation": "sprites"}, {"encoder": "tiny"}], "grey"),
        ([{"encoder": "tiny"}, {"observation": "sprites"}], "sprites"),
    ],
)
def test_the_strongest_layer_says_or_implies_the_observation(layers, observation, scripted):
    assert gathered("cql", scripted, *layers).data.observation == observation


def test_a_flag_implies_grey_even_with_its_default_value(scripted, tmp_path, cli):
    words = ["train", "bc", scripted, "--out", tmp_path, "--steps", 1, "--batch-size", 2]
    cli(*words, "--encoder", "nature")
    assert Run(tmp_path).stats.observation == "grey"


def test_sprites_are_refused_without_full_screens(grey, tmp_path, cli):
    words = ["train", "bc", grey, "--out", tmp_path, "--observation", "sprites"]
    assert "needs full screens" in cli.fails(*words)


@pytest.mark.parametrize(
    ("samples", "passes", "steps"),
    [(250, 16, ceil(250 / 8)), (10**6, 3, ceil(3 * 100 / 8)), (10, 16, ceil(100 / 8))],
)
def test_the_default_budget_is_so_many_samples_within_one_and_a_few_passes(
    samples, passes, steps, grey, monkeypatch
):
    monkeypatch.setattr(presets, "DEFAULT_SAMPLES", samples)
    monkeypatch.setattr(presets, "MAX_PASSES", passes)
    training = gathered("bc", grey, {"batch_size": 8}).training
    assert (training.steps, training.minutes) == (steps, None)


def test_every_offline_agents_default_budget_is_in_steps_until_minutes_are_given(grey):
    for name in OFFLINE:
        assert gathered(name, grey).training.steps > 0
        assert gathered(name, grey, {"minutes": 2.0}).training.steps is None


def test_a_run_keeps_its_default_budget(grey, tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "MAX_PASSES", 1)
    assert lfd.train("bc", grey, out=tmp_path, **PLAIN | {"batch_size": 40})["steps"] == 3
    monkeypatch.setattr(presets, "MAX_PASSES", 2)
    assert lfd.train("bc", grey, out=tmp_path, resume=True)["steps"] == 3


def test_each_member_learns_from_its_own_share_of_a_batch_and_all_play():
    agent = make("bc", members=3)
    pictures = torch.randint(256, (6, 4, 84, 84), generator=torch.Generator().manual_seed(0)).byte()
    each = torch.stack([agent.head(member(pictures)) for member in agent.encoder.members])
    assert not torch.allclose(each[0], each[1], atol=1e-3)
    torch.testing.assert_close(agent.logits(pictures, None), each[[0, 1, 2] * 2, range(6)])
    torch.testing.assert_close(agent.eval().logits(pictures, None), each.mean(0))


@pytest.mark.parametrize("name", ["bc", "lfd-dqn"])
def test_members_each_get_a_whole_batch(name, scripted, tmp_path):
    sizes = []

    class Watch(lfd.Callback):
        def on_step(self, trainer):
            sizes.append(len(trainer.batch.actions))

    settings = SPRITES | {"members": 3, "batch_size": 4, "steps": 2}
    lfd.train(name, scripted, out=tmp_path, callbacks=[Watch()], **settings)
    assert sizes == [12, 12]
    policy = lfd.load(tmp_path)
    observations = policy.make_data(scripted).__getitems__([9, 70, 150, 200]).observations
    together = policy.probabilities(observations)
    assert policy.probabilities(observations[1:2]) == pytest.approx(together[1:2], abs=1e-5)


@pytest.mark.parametrize(
    ("frames", "rewards", "strength"),
    [(3000, 3, 0.35), (3001, 3, 0), (45_000, 900, 0.6), (90_000, 900, 1)],
)
def test_the_training_episodes_set_the_steering(frames, rewards, strength, tmp_path):
    paid = [1] * rewards + [0] * (frames // 3 - rewards)
    extra = [episode([0])] if frames % 3 else []
    made = dataset(tmp_path, episode([1] * 50), episode(paid, frame_skip=3), *extra)
    settings = {"held_out": (0,), "encoder": "tiny"}
    assert gathered("lfd-dqn", made, settings).agent.steering_strength == strength


def test_flags_for_pictures_and_for_sprites(scripted, tmp_path, cli):
    words = [scripted, "--out", tmp_path, "--steps", 1, "--overwrite"]
    assert "grey" in cli("train", "bc", *words, "--pooling", "max-raw", "--batch-size", 2)
    (tmp_path.parent / "gail.toml").write_text("imitation_reward = 'gail'")
    words += ["--config", tmp_path.parent / "gail.toml", "--games", 1, "--rollout-steps", 8]
    cli("train", "ppo", *words, "--game-weight", 0, "--mirror")  # valid only with the file
    assert "--mirror has no effect" in cli.stderr


def test_rare_rewards_turn_mirrors_off(scripted, monkeypatch):
    assert gathered("bc", scripted).training.mirror
    monkeypatch.setattr(presets, "MAX_FRAMES_PER_REWARD", 1)
    rare = gathered("bc", scripted)
    assert (rare.training.mirror, rare.agent.temperature) == (False, 0.5)
