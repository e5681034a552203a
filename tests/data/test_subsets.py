"""Choosing the episodes to train on, and torch's own ways to combine and load samples."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import lfd
from lfd.data import Transitions
from lfd.runs.run import Run
from tests.helpers import PLAIN, dataset, episode

SCORES = [9, 1, 5, 3, 7]


@pytest.fixture
def data(tmp_path):
    """Episode 0 is held out, and episode 5 is a correction."""
    actors = np.array(["agent"] * 4 + ["human"] * 4)
    games = [episode([0] * 7 + [score], actors="human") for score in SCORES]
    return dataset(tmp_path / "data", *games, episode([0] * 8, actors=actors, rewinds=0))


@pytest.mark.parametrize(
    ("settings", "trained"),
    [
        ({"subset": "best:2"}, [2, 4, 5]),
        ({"subset": "worst:1"}, [1, 5]),
        ({"top_percent": 25}, [4, 5]),
        ({"train_episodes": [3, 1]}, [1, 3]),
        ({"train_episodes": [1, 2, 3], "subset": "best:1"}, [2]),
    ],
)
def test_a_run_trains_on_its_choice_and_holds_out_the_same(data, tmp_path, settings, trained):
    result = lfd.train("bc", data, out=tmp_path / "run", steps=1, **PLAIN, **settings)
    assert (result["train_episodes"], result["held_out_episodes"]) == (trained, [0])
    scores = [[*SCORES, 0][number] for number in trained]
    assert Run(tmp_path / "run").stats.mean_score == pytest.approx(np.mean(scores))


def test_the_tape_is_a_persons_even_where_a_correction_scores_more(tmp_path):
    games = [episode([1] * 4, [key] * 4, actors="human") for key in (1, 3)]
    taken_over = episode([9] * 4, [4] * 4, actors=np.array(["agent", "human"] * 2), rewinds=0)
    lfd.train(
        "bc", dataset(tmp_path / "data", *games, taken_over), out=tmp_path / "run", steps=1, **PLAIN
    )
    assert Run(tmp_path / "run").tape().tolist() == [3] * 4


def test_random_subsets_nest_and_follow_the_seed(data, tmp_path):
    def drawn(count, seed):
        return set(Transitions(data, subset=f"random:{count}", subset_seed=seed).column("episode"))

    for seed in range(5):
        assert {5} < drawn(1, seed) < drawn(2, seed) < drawn(4, seed) == {1, 2, 3, 4, 5}
    seed = next(seed for seed in range(1, 20) if drawn(1, seed) != drawn(1, 0))
    settings = {"steps": 1, "subset": "random:1", "seed": seed, **PLAIN}
    result = lfd.train("bc", data, out=tmp_path / "run", **settings)
    assert set(result["train_episodes"]) == drawn(1, seed)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--subset", "best:5"], "4 episode(s) can train"),
        (["--subset", "some:2"], "best:N"),
        (["--train-episodes", 0, 1], "episode 0 is held out"),
        (["--train-episodes", 6], "episode 6 does not exist"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(data, tmp_path, cli, words, cause):
    assert cause in cli.fails("train", "bc", data, "--out", tmp_path / "run", *words)


def test_a_run_that_moves_its_split_for_init_holds_out_no_correction(data, tmp_path):
    lfd.train("bc", data, out=tmp_path / "first", steps=1, held_out=[2, 5], **PLAIN)
    settings = {"init": tmp_path / "first", "steps": 1, "fold": "1/4", **PLAIN}  # holds out 0 and 4
    assert lfd.train("bc", data, out=tmp_path / "run", **settings)["held_out_episodes"] == [2]


def test_a_sweep_whose_runs_would_get_different_starts_is_refused(scripted, tmp_path, cli):
    (tmp_path / "study.toml").write_text(f"""
        agents = ["bc"]
        datasets = ["{scripted.as_posix()}"]
        grid = {{held_out = [[0], [0, 1]]}}
        evaluate = {{starts = "human", dataset = "{scripted.as_posix()}"}}
    """)
    assert "would differ" in cli.fails("sweep", tmp_path / "study.toml", "--out", tmp_path / "runs")


def test_the_default_collation_serves_subsets_and_concatenations(data):
    first, second = Transitions(data, [0]), Transitions(data, [2, 1])
    assert (set(first.column("episode")), set(second.column("episode"))) == ({0}, {1, 2})
    with pytest.raises(lfd.LfdError, match="did you mean train"):
        Transitions(data, "tran")
    both = ConcatDataset([first, Subset(second, [15, 3])])
    for source, shades in (
        (first, range(8)),
        (Subset(first, [5, 2]), [5, 2]),
        (both, [*range(8), 7, 3]),
    ):
        batches = [*DataLoader(source, batch_size=3)]
        assert torch.cat([x.observations[:, -1, 0, 0] for x in batches]).tolist() == [*shades]
    assert torch.cat([x.returns["final"] for x in batches])[-2:].tolist() == pytest.approx(
        [5 / 3, 1 / 3]
    )
