from itertools import islice

import numpy as np
import pytest
from scipy.stats import chisquare
from torch.utils.data import DataLoader

from lfd import LfdError
from lfd.data import PrioritizedBatchSampler, Transitions, WeightedBatchSampler, collate
from lfd.data.samplers import SumTree, UniformBatchSampler, sample_weights
from tests.helpers import dataset, episode


def draws(sampler, batches):
    return np.concatenate(list(islice(sampler, batches)))


def prioritized(priorities, batch_size, **options):
    sampler = PrioritizedBatchSampler(len(priorities), batch_size, **options)
    sampler.update(np.arange(len(priorities)), priorities)
    return sampler


def test_uniform_makes_reshuffled_passes():
    first, second = draws(UniformBatchSampler(10, 4), 5).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


@pytest.mark.parametrize("size", [50, 70_000])  # one level, and three
@pytest.mark.parametrize(
    "make", [WeightedBatchSampler, lambda w, b: prioritized(w**2, b, alpha=0.5)]
)
def test_draws_follow_the_stated_probabilities(make, size):
    random = np.random.default_rng(0)
    weights = np.zeros(size)
    live = random.choice(size, 40, replace=False)
    weights[live] = random.uniform(0.1, 5, 40)
    counts = np.bincount(draws(make(weights, 16), 2000), minlength=size)
    assert counts[live].sum() == 32_000
    assert chisquare(counts[live], weights[live] / weights.sum() * 32_000).pvalue > 0.01


def test_priorities_and_importance_weights():
    sampler = prioritized([1, 4, 9], 6, alpha=0.5, beta=1)
    assert draws(sampler, 1).tolist() == [0, 1, 1, 2, 2, 2]  # one from each sixth of the mass
    assert sampler.weights([0, 1, 2]).tolist() == pytest.approx([1, 1 / 2, 1 / 3])


def test_a_priority_lost_since_the_draw_spares_the_other_weights():
    assert prioritized([0, 1, 4], 3, alpha=1, beta=1).weights([0, 1, 2]).tolist() == [1, 1, 1 / 4]


def test_beta_rises_linearly_to_one():
    sampler = prioritized([1, 4], 2, alpha=1, beta=0.4)
    sampler.anneal(0.5)
    assert sampler.weights([0, 1])[1] == pytest.approx(4**-0.7)


def test_the_last_of_more_than_2_to_the_24_items_is_reached():
    size = 2**24 + 3
    weights = np.ones(size, np.float32)
    weights[-1] = size
    assert size - 1 in draws(WeightedBatchSampler(weights, 32), 1)
    sampler = PrioritizedBatchSampler(size, 32, alpha=1)
    sampler._tree.set(np.array([size - 1]), np.array([size - 1]))
    assert draws(sampler, 1).tolist().count(size - 1) == 16


@pytest.mark.parametrize("error", [1e-4, 3, 1e4])
def test_large_errors_do_not_crowd_out_items_never_drawn(error):
    sampler, seen = PrioritizedBatchSampler(2000, 32), set()
    for indices in islice(sampler, 3 * 2000 // 32):
        seen.update(indices)
        sampler.update(indices, np.full(32, error))
    assert len(seen) / 2000 > 1 - np.exp(-3)  # what uniform draws with replacement reach


def test_the_tree_stays_exact_and_never_finds_a_zero():
    random, tree = np.random.default_rng(0), SumTree(np.zeros(70_001))
    for _ in range(2000):
        values = 10.0 ** random.uniform(-12, 12, 64) * random.integers(2, size=64)
        tree.set(random.integers(70_001, size=64), values)
        assert tree.leaves[tree.find(np.array([0, random.random(), 1 - 2**-53]))].all()
    assert tree.levels[-1].sum() == pytest.approx(tree.leaves.sum(), rel=1e-12)


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [1, np.nan], [1, np.inf], [], [[1]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(LfdError):
        WeightedBatchSampler(weights, 2)
    with pytest.raises(LfdError):
        prioritized(weights, 2).draw()


@pytest.mark.parametrize(
    "make",
    [
        lambda: UniformBatchSampler(9, 4),
        lambda: WeightedBatchSampler(np.arange(9), 4),
        lambda: prioritized(np.arange(9), 4),
    ],
)
def test_saved_state_gives_the_same_draws_through_workers(make, scripted):
    sampler, twin = make(), make()
    draws(sampler, 3)
    twin.load_state_dict(sampler.state_dict())
    loader = DataLoader(
        Transitions(scripted, "all"), batch_sampler=twin, collate_fn=collate, num_workers=1
    )
    assert [batch.indices.tolist() for batch in islice(loader, 5)] == list(islice(sampler, 5))


def test_balancing_actions(tmp_path):
    actions = np.repeat([0, 1, 3], [77, 17, 6])
    weights = sample_weights(
        Transitions(dataset(tmp_path, episode([0] * 100, actions)), "all"), ["actions"]
    )
    shares = np.bincount(actions, weights)[[0, 1, 3]] / weights.sum()
    assert shares == pytest.approx([0.388235, 0.342857, 0.268908], abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "by", "weights"),
    [
        ([1, 3], ["score"], [1, 3]),
        ([0, 0], ["score"], [1, 1]),
        ([-21, -11], ["score"], [0.1, 10.1]),
        ([1, 3], ["return", "recency"], [1, 6]),
    ],
)
def test_other_weights(scores, by, weights, tmp_path):
    data = Transitions(
        dataset(tmp_path, *(episode([score]) for score in scores)), "all", reward="raw"
    )
    assert sample_weights(data, by) == pytest.approx(weights)


def test_a_users_own_column(tmp_path):
    data = Transitions(dataset(tmp_path / "data", episode([0, 0]), episode([0])), "all")
    table = tmp_path / "mine.csv"
    table.write_text("episode,skill\n1,5\n0,2\n")
    assert sample_weights(data, [f"{table}:skill"]).tolist() == [2, 2, 5]
    table.write_text("episode,step,weight\n0,0,1\n1,0,3\n")
    with pytest.raises(LfdError, match="has no row for episode 0, step 1"):
        sample_weights(data, [str(table)])
