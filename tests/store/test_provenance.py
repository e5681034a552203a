"""Who played each episode, what that cost, and which side of the split it is on."""

import shutil

import numpy as np
import pytest

import lfd
from lfd.common.ledger import by_use
from lfd.store.dataset import Dataset
from lfd.store.splits import split
from tests.helpers import dataset, episode


def takeover():
    return episode([0] * 4, actors=np.array(["agent"] * 3 + ["human"]), rewinds=0)


def test_collected_games_are_not_human_and_cost_their_frames(scripted, tmp_path):
    def policy(observation):
        return 1

    policy.online_frames = 700
    data = shutil.copytree(scripted, tmp_path / "data")
    rules = {"episodes": 2, "max_frames": 40, "noise": 0.5}
    lfd.collect(policy, game="breakout", out=data, append=True, frame_skip=4, **rules)
    lfd.export(data, to="d3rlpy", out=tmp_path / "play.h5", lossless=True)
    lfd.preprocess(tmp_path / "play.h5", out=tmp_path / "back", workers=1)
    for made in map(Dataset, (data, tmp_path / "back")):
        assert made.episodes["human"].tolist() == [True] * 4 + [False] * 2
        assert made.ledger(range(4)) == {}
        frames = made.episodes["frames"][4:].sum()
        assert by_use(made.ledger(range(6))) == {"collected": frames, "learning": 700}


def test_a_correction_always_trains_and_costs_the_agents_frames(tmp_path):
    games = [episode([n]) for n in range(8)]
    data = Dataset(dataset(tmp_path / "data", *games, takeover()))
    assert data.episodes["human"].tolist() == [True] * 8 + [False]
    assert by_use(data.ledger([0, 8])) == {"corrections": 3}
    for k in range(1, 9):
        assert [span.episode for span in split(data.episodes, f"{k}/8")[1]] == [k - 1]


@pytest.mark.parametrize("first", [1, 2, 5])
def test_appending_changes_no_episodes_side(first, tmp_path):
    episodes = Dataset(dataset(tmp_path / "data", *[episode([0] * 8)] * 10)).episodes
    episodes.loc[first:, "import_number"] = 1
    for k in range(1, 5):
        sides = split(episodes, f"{k}/4")
        for count in range(first, 10):
            expected = tuple([span for span in side if span.episode < count] for side in sides)
            assert split(episodes[:count], f"{k}/4") == expected
            assert all(expected)
