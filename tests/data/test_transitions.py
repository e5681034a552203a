import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from lfd import LfdError, Needs
from lfd.data import Transitions, collate
from lfd.data.labels import relabel
from lfd.episode import LOST
from tests.helpers import dataset, episode

PLAIN = {"frame_skip": 1, "pooling": "none", "reward": "raw", "discount": 0.5}


def everything(data, **needs):
    return data.gather(range(len(data)), Needs(**needs))


def shades(observations):
    return observations[..., 0, 0].tolist()


def test_n_step_and_monte_carlo_returns(tmp_path):
    data = Transitions(dataset(tmp_path, episode([1, 0, 2, 4]), episode([8, 8])), "all", **PLAIN)
    batch = everything(data, n_steps=(2, 3))
    two, three = batch.ahead
    assert (two.rewards[0], two.discounts[0]) == (1, 0.25)
    assert batch.returns["discounted"][0] == 1 + 0 / 2 + 2 / 4 + 4 / 8
    assert (three.rewards[2], three.discounts[2]) == (2 + 4 / 2, 0)
    # The mean score is (7 + 16) / 2.
    assert batch.returns["short"][0] == pytest.approx(2 / 11.5)
    assert batch.returns["final"].tolist() == pytest.approx(np.array([7, 6, 6, 4, 16, 8]) / 11.5)
    assert batch.expert_weights[[0, 4]].tolist() == pytest.approx([7 / 11.5, 16 / 11.5])


def test_a_cut_recording_bootstraps_and_its_last_returns_are_unknown(tmp_path):
    data = Transitions(dataset(tmp_path, episode([1] * 8, terminated=False)), "all", **PLAIN)
    batch = everything(data, n_steps=(3,))
    assert batch.ahead[0].discounts[-3:].tolist() == [1 / 8, 1 / 4, 1 / 2]
    assert shades(batch.ahead[0].observations)[-1] == [5, 6, 7, 8]
    assert batch.known["discounted"].tolist() == [True] * 2 + [False] * 6  # 3 / (1 - γ) = 6
    assert not batch.known["final"].any()


def test_nothing_bootstraps_from_a_repeated_last_picture(tmp_path):
    cut = episode([0, 0, 0], shades=[1, 2, 3, 3], terminated=False, final_screen=False)
    batch = everything(Transitions(dataset(tmp_path, cut), "all", history=1, **PLAIN), n_steps=(5,))
    assert shades(batch.observations) == [[1], [2]]
    assert batch.ahead[0].discounts.tolist() == [1 / 4, 1 / 2]


def test_a_step_sums_its_frames_before_clipping_and_pools_adjacent_frames(tmp_path):
    played = episode([3, 4, 0, 0, 0, -9], shades=[10, 50, 20, 30, 70, 40, 60])
    data = Transitions(dataset(tmp_path, played), "all", frame_skip=2, history=3, discount=0.5)
    batch = everything(data, n_steps=(1,))
    assert batch.ahead[0].rewards.tolist() == [1, 1, 0, 0, -1, -1]
    assert batch.returns["discounted"][0] == 1 + 0 - 1 / 4
    assert shades(batch.observations)[5] == [max(10, 50), max(20, 30), max(70, 40)]
    assert shades(batch.observations)[2] == [10, 10, max(50, 20)]


def test_a_lost_life_can_end_the_return_and_the_bonus_is_added(tmp_path):
    path = dataset(tmp_path, episode([1, 2, 4, 8], lives=np.array([3, 2, 2, 0])))
    data = Transitions(path, "all", life_terminal=True, terminal_bonus=-4, **PLAIN)
    batch = everything(data, n_steps=(1,))
    assert batch.ahead[0].rewards.tolist() == [1, 2 - 4, 4, 8 - 4]
    assert batch.ahead[0].discounts.tolist() == [0.5, 0, 0.5, 0]
    assert (batch.returns["final"] * 15).tolist() == pytest.approx([15, 14, 12, 8])


def test_a_setting_that_needs_lives_is_refused_without_them(tmp_path):
    with pytest.raises(LfdError, match="does not record lives"):
        Transitions(dataset(tmp_path, episode([0, 0])), "all", life_terminal=True)


@given(
    lengths=st.lists(st.integers(1, 40), min_size=2, max_size=4),
    skip=st.integers(1, 5),
    n=st.integers(1, 12),
    cache_mb=st.sampled_from([0, 1]),
)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
def test_nothing_crosses_an_episodes_edge(tmp_path_factory, lengths, skip, n, cache_mb):
    random = np.random.default_rng(lengths)
    rewards = [random.integers(-3, 4, length) for length in lengths]
    episodes = [
        episode(
            r, [3 + e % 2] * len(r), shades=range(50 * e, 50 * e + len(r) + 1), terminated=e % 2
        )
        for e, r in enumerate(rewards)
    ]
    path = dataset(tmp_path_factory.mktemp("data"), *episodes)
    data = Transitions(path, "all", frame_skip=skip, reward="raw", discount=0.9, cache_mb=cache_mb)
    batch = everything(data, n_steps=(n,), past_actions=2, future_actions=3)
    (ahead,) = batch.ahead
    for i, (e, t) in enumerate(zip(data.column("episode"), data.column("step"), strict=True)):
        steps = [rewards[e][u : u + skip].sum() for u in range(t, lengths[e], skip)]
        terms = [0.9**k * reward for k, reward in enumerate(steps)]
        later, key = min(t + n * skip, lengths[e]), 2 + e % 2
        ended = later == lengths[e] and e % 2
        assert batch.returns["discounted"][i] == pytest.approx(sum(terms), abs=1e-5)
        assert ahead.rewards[i] == pytest.approx(sum(terms[:n]), abs=1e-5)
        assert ahead.discounts[i] == pytest.approx(0 if ended else 0.9 ** len(terms[:n]))
        for stack, at in ((batch.observations[i], t), (ahead.observations[i], later)):
            assert shades(stack) == [50 * e + max(0, at - k * skip) for k in (3, 2, 1, 0)]
        assert batch.past_actions[i].tolist() == [key * (t >= k * skip) for k in (2, 1)]
        assert batch.future_actions[i].tolist() == [key] * 3


def test_actions_count_by_the_games_set_and_lost_ones_are_no_samples(tmp_path):
    data = Transitions(dataset(tmp_path, episode([0] * 4, [4, LOST, 2, 6])), "all", **PLAIN)
    assert data.actions == (0, 1, 3, 4, 11, 12)
    assert everything(data).actions.tolist() == [3, 0, 2]  # LEFT, UP as NOOP, UPRIGHT as RIGHT
    assert data.stats().action_frequencies == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3, 0, 0])


def test_the_delay_counts_frames_and_label_rules_leave_actions_alone(tmp_path):
    path = dataset(tmp_path, episode([0] * 5, [0, 0, 1, 0, 3], frame_skip=4, pooling="max"))
    assert everything(Transitions(path, "all", action_delay=8)).actions.tolist() == [1, 0, 2, 2, 2]
    batch = everything(Transitions(path, "all", label="next:4"))
    assert (batch.actions.tolist(), batch.labels.tolist()) == ([0, 0, 1, 0, 2], [0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    ("rule", "labels"),
    [
        ("raw", [0, 0, 0, 1, 0, 0, 0, 2, 0]),
        ("delayed:2", [0, 1, 0, 0, 0, 2, 0, 0, 0]),
        ("next:2", [0, 1, 1, 1, 0, 2, 2, 2, 0]),
        ("last:2", [0, 0, 0, 1, 1, 1, 0, 2, 2]),
    ],
)
def test_label_rules(rule, labels):
    assert relabel(np.array([0, 0, 0, 1, 0, 0, 0, 2, 0]), rule, row_frames=1).tolist() == labels


def episodes_of(path, split, **options):
    return sorted(set(Transitions(path, split, **options).column("episode").tolist()))


def test_the_split_is_by_episode_and_keeps_chains_together(tmp_path):
    chains = [None, "a", None, "a", None]
    path = dataset(tmp_path, *(episode([score], chain=c) for score, c in enumerate(chains)))
    assert [episodes_of(path, "validation", fold=f"{k}/3") for k in (1, 2, 3)] == [
        [0, 4],
        [1, 3],
        [2],
    ]
    assert episodes_of(path, "train", fold="2/3") == [0, 2, 4]
    assert episodes_of(path, "train", top_percent=50) == [3, 4]


def test_a_lone_episode_gives_up_its_tail_and_no_reward_leaks(tmp_path):
    path = dataset(tmp_path, episode([0] * 14 + [5, 5]))
    train, validation = (Transitions(path, split, **PLAIN) for split in ("train", "validation"))
    assert validation.column("step").tolist() == [14, 15]
    assert shades(everything(validation).observations)[0] == [11, 12, 13, 14]
    assert train.column("return").tolist() == [0] * 14


def test_an_agents_steps_are_left_out_of_a_shared_recording(tmp_path):
    path = dataset(tmp_path, episode([0] * 3, actors=np.array(["agent", "human", "agent"])))
    assert Transitions(path, "all").column("step").tolist() == [1]
    assert len(Transitions(path, "all", include_agent_steps=True)) == 3


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_give_the_same_batches_after_the_parent_has_read(method, workers, scripted):
    data = Transitions(scripted, "all", cache_mb=1)

    def batches(**options):
        shuffled = {"shuffle": True, "generator": torch.Generator().manual_seed(0)}
        loader = DataLoader(data, batch_size=256, collate_fn=collate, **shuffled, **options)
        return torch.cat([batch.ahead[0].observations for batch in loader])

    assert torch.equal(batches(), batches(num_workers=workers, multiprocessing_context=method))


def test_a_lost_life_costs_each_step_that_covers_it_and_the_return_goes_on(tmp_path):
    path = dataset(tmp_path, episode([0, 5, 0, 5], lives=np.array([3, 2, 2, 2])), episode([1, 0]))
    data = Transitions(path, "all", frame_skip=2, discount=0.5, life_cost=3)
    batch = everything(data, n_steps=(1,))
    assert batch.ahead[0].rewards.tolist() == [1 - 3, 1 - 3, 1, 1, 1, 0]
    assert batch.returns["discounted"][0] == 1 - 3 + 1 / 2


def test_extras_come_by_name(tmp_path):
    looked = episode([0, 0], gaze=np.array([[10, 20], [np.nan, np.nan]]))
    path = dataset(tmp_path / "gaze", episode([0, 0, 0], [0, LOST, 0]), looked)
    extras = (
        everything(Transitions(path, "all"), extras=("episode", "step", "gaze")).to("cpu").extras
    )
    assert extras["episode"].tolist() == [0, 0, 1, 1]
    assert extras["step"].tolist() == [0, 2, 0, 1]
    assert extras["gaze"].nan_to_num(-1).tolist() == [[-1, -1], [-1, -1], [10, 20], [-1, -1]]
    blind = Transitions(dataset(tmp_path / "blind", episode([0, 0])), "all")
    with pytest.raises(LfdError, match="does not record gaze"):
        everything(blind, extras=("gaze",))
    with pytest.raises(LfdError, match="unknown extra 'steps'; did you mean step"):
        everything(blind, extras=("steps",))


@pytest.mark.parametrize(("hold", "expected"), [(4, range(3, 203, 4)), (3, range(203))])
def test_aligned_steps_begin_only_where_a_regular_player_chose(hold, expected, tmp_path):
    keys = [0] * 3 + ([3] * hold + [4] * hold) * 40
    data = dataset(tmp_path, episode([0] * 203, keys[:203]))
    assert Transitions(data, "all", aligned_steps=True).column("step").tolist() == list(expected)
    assert len(Transitions(data, "all")) == 203


def test_an_aligned_step_has_the_action_chosen_and_not_the_one_that_stuck(tmp_path):
    right_and_left = [3] * 4 + [4] * 4
    late = [4, 3, 3, 3, 3, 3, 4, 4]  # the same choices, which took effect one and two frames late
    data = dataset(tmp_path, episode([0] * 200, (right_and_left * 4 + late) * 5, game="breakout"))
    assert Transitions(data, "all", aligned_steps=True).column("action").tolist() == [2, 3] * 25


def test_trajectories_lie_a_step_apart_within_an_episode(tmp_path):
    data = Transitions(dataset(tmp_path, episode([0] * 5), episode([0] * 4)), "all", frame_skip=2)
    assert [run.tolist() for run in data.trajectories()] == [[0, 2, 4], [5, 7]]


def test_in_order_holds_each_step_once_with_its_observations_transformed(tmp_path):
    long = episode([0] * 600, shades=np.arange(601) // 4)  # more steps than are read at a time
    games = dataset(tmp_path, episode([1, 0, 2, 0, 3, 0]), long)
    data = Transitions(games, "all", history=1, **PLAIN | {"frame_skip": 2})
    batch = data.in_order(lambda frames: frames[:, 0, 0, 0] + 0.5)
    assert (batch.observations - 0.5).tolist() == [0, 2, 4, *np.arange(300) // 2]
    assert batch.ahead[0].observations[:2].tolist() == [2.5, 4.5]
    assert batch.ahead[0].rewards[:4].tolist() == pytest.approx([1, 2, 3, 0])
    assert batch.extras["steps_left"].tolist() == [2, 1, 0, *range(299, -1, -1)]
    assert data.in_order().observations.shape == (303, 1, 84, 84)


def test_trajectories_stop_at_a_lost_life_and_at_an_unknown_action(tmp_path):
    game = episode([0] * 7, [0, 0, 0, 0, LOST, 0, 0], lives=np.array([3, 2, 2, 2, 2, 2, 2]))
    data = Transitions(dataset(tmp_path, game), "all", life_terminal=True, **PLAIN)
    steps = data.column("step")
    assert [steps[run].tolist() for run in data.trajectories()] == [[0, 1], [2, 3], [5, 6]]
