from dataclasses import asdict
from math import e

import pytest
import torch

from lfd import AgentConfig
from lfd.agents.bc import Cloning, CloningConfig
from lfd.data import Transitions
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Start
from tests.agents.made_up import fix
from tests.helpers import dataset, episode


def test_play_settings(tmp_path):
    # Pong: NOOP, FIRE, RIGHT, LEFT, RIGHTFIRE, LEFTFIRE.
    stats = Transitions(dataset(tmp_path, episode([0] * 10, [0] * 8 + [3] * 2)), "all").stats()
    logits = torch.tensor([[0.8, 0, 0.2, 0, 0, 0]]).log()

    def played(past=(), **settings):
        agent = Cloning(CloningConfig(**asdict(AgentConfig(encoder="tiny", **settings))), stats)
        return agent.sampling(lambda *_: logits)(None, torch.tensor([past]).long())[0].tolist()

    assert played(temperature=0.5) == pytest.approx([64 / 68, 0, 4 / 68, 0, 0, 0])
    assert played(prior_correction=0.5) == pytest.approx([2 / 3, 0, 1 / 3, 0, 0, 0], abs=1e-3)
    assert played(hold_fire=True) == pytest.approx([0, 0.8, 0, 0, 0.2, 0])
    # NOOP filled half of the last four steps, which takes 8 / 2^4 off its logit.
    noop = 0.8 / e**0.5 / (0.8 / e**0.5 + 0.2)
    assert played([2, 0, 3, 0, 3], stall_steps=4) == pytest.approx([noop, 0, 1 - noop, 0, 0, 0])
    firing = played([1, 5, 1, 5], stall_steps=4, hold_fire=True)
    assert firing == pytest.approx([0, noop, 0, 0, 1 - noop, 0])


def test_stall_steps_get_a_clone_moving_that_would_wait_for_ever(scripted):
    stats = Transitions(scripted, "all").stats()

    def score(stall_steps):
        agent = Cloning(
            CloningConfig(encoder="tiny", temperature=0.1, stall_steps=stall_steps), stats
        )
        fix(agent.head, [3.0, 1, 0, 0])  # FIRE, which serves, is only its second choice
        rules = Protocol(max_frames=1500, stuck_frames=800)
        return play_group(AgentPolicy(agent, "beta"), rules, [Start(seed=0)])[0]

    assert score(stall_steps=0)["frames"] == 800
    assert score(stall_steps=16)["frames"] != 800
