import json

import numpy as np
import onnxruntime
import pytest

import lfd
from lfd.data import Transitions
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.recorder.pilot import Pilot
from lfd.recorder.take import Take
from lfd.store.dataset import Dataset
from tests.play.openings import exact_start
from tests.play.recurrent import Counter


@pytest.fixture(scope="module")
def counter(scripted, once):
    settings = {"steps": 1, "tensorboard": False}
    return once("counter", lambda out: lfd.train(Counter, scripted, out=out, **settings))


def test_a_state_begins_with_the_game_and_runs_through_the_opening(counter, scripted):
    class Telling(AgentPolicy):
        def result(self, game):
            return game.memory.state.tolist(), game.pressed[0]

    policy = Telling(lfd.load(counter, agent=Counter).module, "count", width=2)
    handovers = [200, 0, 40, 100, 200]  # so that places are filled again
    starts = [exact_start(Dataset(scripted), 0, frames, 0) for frames in handovers]
    played = play_group(policy, Protocol(sticky=0, max_frames=4), starts)
    for frames, (state, key) in zip(handovers, played, strict=True):
        seen = (
            Transitions(scripted, "all").gather(range(0, frames + 1, 4), lfd.Needs()).observations
        )
        assert state == pytest.approx([len(seen), seen[:, -1].float().mean((1, 2)).sum().item()])
        assert key == (0, 1, 3, 4)[len(seen) % 4]


def test_a_loaded_policy_keeps_a_state_for_each_game(counter):
    policy, black = lfd.load(counter, agent=Counter), np.zeros((4, 84, 84), np.uint8)
    assert [policy(black) for _ in range(2)] == [1, 2]
    assert policy.probabilities([black, black]).argmax(1).tolist() == [3, 3]
    policy.observe(black, 0)
    assert policy(black) == 0
    policy.reset()
    assert policy.predict([black] * 2)[0].tolist() == [1, 1]
    assert policy.predict([black] * 2, episode_start=[False, True])[0].tolist() == [2, 1]


def test_a_rewind_takes_the_pilots_memory_back(counter, tmp_path):
    pilot, take = Pilot(counter, "breakout", None, Counter), Take("breakout", tmp_path, 14)
    for back in (8, 0):
        while len(take.steps) < 16:
            take.play(pilot.key(take), "agent")
        assert [key for key, *_ in take.steps[::4]] == [1, 3, 4, 0]
        take.rewind(back)
    take.close()


def test_onnx_hands_the_state_on(counter, tmp_path):
    lfd.export(counter, to="onnx", out=tmp_path / "it.onnx", agent=Counter)
    session = onnxruntime.InferenceSession(tmp_path / "it.onnx")
    first = json.loads(session.get_modelmeta().custom_metadata_map["lfd"])["initial_state"]
    state, grey = np.float32([first] * 3), np.full((3, 4, 84, 84), 7, np.uint8)
    for action in (1, 2):
        chances, state = session.run(None, {"observations": grey, "state": state})
        assert (chances[0].argmax(), state[2].tolist()) == (action, [action, 7 * action])
