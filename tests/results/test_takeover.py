import json

import numpy as np

import lfd
from lfd.play.policies import Tape
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_all
from lfd.play.starts import Starts
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset


def test_the_curve_sets_the_player_and_random_beside_the_demonstrator(run, scripted, cli):
    words = ["evaluate", run, "--starts", "human", "--takeover", 4, "--episodes", 5, "--workers", 1]
    result = json.loads(cli(*words, "--json"))
    rewards = Dataset(scripted).steps(0)["reward"]  # 400 frames, held out
    further = [rewards[frame:].sum() for frame in (0, 100, 200, 300)]
    assert further[0] > further[-1]
    assert (result["protocol"]["sticky"], result["protocol"]["episodes"]) == (0, 8)
    assert list(result["players"]) == [e["player"] for e in Run(run).evaluations()]
    assert list(result["players"]) == ["beta", "random"]
    for player in result["players"].values():
        episodes, curve = player["episodes"], player["takeover"]
        assert [e["human_frames"] for e in episodes] == [0, 100, 200, 300] * 2
        # The recording stops in mid-game, and so the player may go no further.
        assert {e["human_frames"] + e["frames"] for e in episodes} == {400}
        assert [point["human_fraction"] for point in curve] == [0, 0.25, 0.5, 0.75]
        assert [point["human_further_score"] for point in curve] == further
        scores = np.reshape([e["score"] for e in episodes], (2, 4))
        assert [point["mean"] for point in curve] == scores.mean(0).tolist()


def test_the_demonstrators_own_keys_tie_with_the_demonstrator(run, scripted):
    data, protocol = (
        Dataset(scripted),
        Protocol.of({"starts": "human", "takeover": 3, "episodes": 1, "max_frames": 301}),
    )
    tape = Tape(View.of(Run(run).stats), data.keys(3).tolist())
    episodes = play_all(tape, protocol, Starts(protocol, data, [3]).all(), 1, "tape")
    assert [e["score"] for e in episodes] == [e["human_further_score"] for e in episodes]
    assert 0 < episodes[0]["score"] < data.episodes.at[3, "score"]


def test_sticky_actions_can_be_asked_for_and_other_openings_cannot(run, cli):
    rules = {"starts": "human", "takeover": 1, "episodes": 1, "max_frames": 4, "workers": 1}
    assert lfd.evaluate(run, sticky=0.25, **rules)["protocol"]["sticky"] == 0.25
    words = ["evaluate", run, "--takeover"]
    assert "add --starts human" in cli.fails(*words, 2)
    assert "--takeover is 0" in cli.fails(*words, 0, "--starts", "human")
    assert "--prefix-frames" in cli.fails(*words, 2, "--starts", "human", "--prefix-frames", 1, 2)
