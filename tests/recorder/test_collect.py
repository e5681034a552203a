import json

import numpy as np
import pytest

import lfd
from lfd.data import Transitions
from lfd.play.protocol import MAX_EPISODES, MAX_SEED
from lfd.recorder import games
from lfd.store.dataset import Dataset

SHORT = {"max_frames": 60, "workers": 1}


def test_collected_games_replay_train_and_can_be_extended(run, tmp_path, cli):
    out = tmp_path / "data"
    words = ["collect", run, "--out", out, "--episodes", 2, "--max-frames", 60, "--workers", 1]
    result = json.loads(cli(*words, "--temperature", 2, "--json"))
    assert result == lfd.info(out)
    assert (result["episodes"], result["replayable"]) == (2, 2)
    assert result["sources"][0]["credit"] == "played by bc:beta --temperature 2.0"
    assert set(Dataset(out).steps(1)["actor"]) == {"agent"}
    assert len(Transitions(out, "all")) == result["steps"]

    assert "add --append" in cli.fails(*words)
    assert "episodes added: 2" in cli(*words, "--append", "--temperature", 2)
    seeds = {int(name.split()[1]) for name in Dataset(out).episodes["name"]}
    assert len(seeds) == 4
    assert min(seeds) >= (MAX_SEED + 1) * MAX_EPISODES
    assert "--noise is 2" in cli.fails(*words, "--overwrite", "--noise", 2)


def test_noise_is_the_share_of_random_steps(run, tmp_path):
    rules = {"starts": "reset", "sticky": 0, "episodes": 1, "max_frames": 400}
    lfd.collect(lambda _: 0, game="pong", frame_skip=1, noise=0.6, out=tmp_path / "it", **rules)
    assert np.mean(Dataset(tmp_path / "it").keys(0) != 0) == pytest.approx(0.6 * 5 / 6, abs=0.08)


def test_no_held_out_demonstration_gives_a_start(run, scripted, tmp_path):
    rules = {"starts": "human", "prefix_frames": (300, 300), "episodes": 4, **SHORT}
    lfd.collect(run, out=tmp_path / "data", **rules)
    openings = [
        [Dataset(path).keys(episode)[:300].tobytes() for episode in range(4)]
        for path in (scripted, tmp_path / "data")
    ]
    assert [openings[0].index(opening) for opening in openings[1]] == [1, 2, 3, 1]
    held_out = Transitions(tmp_path / "data", "validation").column("episode")
    assert set(held_out) == {0, 3}  # games that open alike stay together


def test_a_stopped_collection_keeps_its_finished_games(run, tmp_path, monkeypatch):
    played, play = [], games.play_group

    def stopping(policy, protocol, starts):
        played.append(starts[0].seed % 10)
        if len(played) == 2:
            raise KeyboardInterrupt
        return play(policy, protocol, starts)

    monkeypatch.setattr(games, "play_group", stopping)
    arguments = {"out": tmp_path / "data", "player": "random", "episodes": 2, **SHORT}
    with pytest.raises(KeyboardInterrupt):
        lfd.collect(run, **arguments)
    assert lfd.collect(run, **arguments)["episodes"] == 2
    assert played == [0, 1, 1]
