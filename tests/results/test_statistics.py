import numpy as np
import pytest
from scipy import stats

from lfd.results.statistics import interquartile_mean, mean, mean_over_games

TRIALS = 400  # so a coverage of 95% is measured to within about 1%


def play(random, seeds, demonstrations, seed_spread=0.2, openings=None):
    """Skewed scores [30 starts, seeds] whose true mean is 1, and the starts' demonstrations.

    One seed's interval is of that seed's own mean, so it has no spread.
    """
    groups = np.arange(30) % max(demonstrations, 1)
    if openings is None:
        openings = factors(random, 0.3 * (demonstrations > 0), 30)
    skills = factors(random, seed_spread * (seeds > 1), seeds)
    return openings[groups, None] * skills * random.gamma(1.5, 1 / 1.5, (30, seeds)), groups


def factors(random, spread, count):
    return random.lognormal(-(spread**2) / 2, spread, count)


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("seeds", [1, 3, 5])
@pytest.mark.parametrize("demonstrations", [0, 2, 3, 5])
def test_intervals_cover_the_truth(seeds, demonstrations):
    random, means, differences = np.random.default_rng([seeds, demonstrations]), [], []
    for _ in range(TRIALS):
        openings = factors(random, 0.3 * (demonstrations > 0), 30)
        ours, groups = play(random, seeds, demonstrations, openings=openings)
        theirs, _ = play(random, seeds, demonstrations, openings=openings)
        means.append(mean(ours, groups).ci95)
        differences.append(mean(2 * ours, groups, theirs).ci95)
    assert 0.92 <= coverage(means, 1) <= 0.995
    assert 0.92 <= coverage(differences, 2 - 1) <= 0.995


@pytest.mark.parametrize("seeds", [1, 3, 5])
def test_aggregates_cover_the_truth(seeds):
    random, levels, means, iqms = np.random.default_rng(seeds), np.array([1, 1.2, 1.5, 3]), [], []
    for _ in range(TRIALS // 2):
        games = [mean(*play(random, seeds, 0)).scaled(0, 1 / level) for level in levels]
        means.append(mean_over_games(games).ci95)
        iqms.append(interquartile_mean(games).ci95)
    many = np.outer(factors(random, 0.2 * (seeds > 1), 10**5), levels)
    assert 0.91 <= coverage(means, levels.mean()) <= 0.995
    assert 0.91 <= coverage(iqms, stats.trim_mean(many.ravel(), 0.25)) <= 0.995


def test_one_source_of_luck_gives_students_interval():
    values = np.array([1.0, 2, 4, 6, 7])  # symmetric, so no tail is extended
    expected = pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert mean(values[:, None], np.zeros(5)).ci95 == expected
    assert mean(np.tile(values, (9, 1)), np.zeros(9)).ci95 == expected
    assert mean(np.repeat(values, 9)[:, None], np.repeat(range(5), 9)).ci95 == expected


def test_seeds_that_agree_do_not_hide_the_luck_of_the_starts():
    starts = np.array([[0.0], [100], [200], [300]])
    alone, pooled = (mean(x, np.zeros(4)).ci95 for x in (starts, starts + np.array([-1, 0, 1])))
    assert pooled == pytest.approx(alone, abs=0.1)


def test_one_sample_has_no_interval():
    one, two = mean(np.ones((1, 1)), np.zeros(1)), mean(np.eye(2), np.zeros(2))
    assert one.ci95 is mean(np.array([[1.0, 2]]), np.zeros(1), np.ones((1, 1))).ci95 is None
    assert mean_over_games([one, two]).ci95 is interquartile_mean([one, two]).ci95 is None
    assert mean(np.ones((3, 2)), np.zeros(3)).ci95 == [1, 1]
