import numpy as np
import pytest
import torch

import lfd
from lfd.data import Transitions
from lfd.nets.sprites import SpriteEncoder, shared_features
from lfd.sprites.model import BOTTOM, KIND, LEFT, MIRRORED, MOVE_X, RIGHT, STILL, TOP
from lfd.training.augment import Mirror
from tests.helpers import dataset, episode


@pytest.fixture
def data(scripted):
    return Transitions(scripted, "all", observation="sprites", history=1, label_window=4)


@pytest.fixture
def batch(data):
    return data.gather(range(100, 356), lfd.Needs(past_actions=2, n_steps=(1,)))


def encoder(data, own_motion=False):
    return SpriteEncoder(data.stats().sprite_model, 1, 16, 0.0, own_motion).eval()


def test_the_order_of_the_other_sprites_changes_nothing(data, batch):
    network = encoder(data)
    order = [0, *range(network.tokens - 1, 0, -1), *range(network.tokens, 64)]
    assert torch.allclose(network(batch.observations[:, :, order]), network(batch.observations))


def test_sprites_are_measured_from_the_avatar(data, batch):
    moved = batch.observations.clone()
    moved[..., [TOP, BOTTOM]] += 9 * moved[..., [KIND]].sign()
    (each, own), (each_moved, own_moved) = map(encoder(data).inputs, (batch.observations, moved))
    assert each.equal(each_moved)
    assert not own.equal(own_moved)


def test_only_a_critic_sees_the_avatar_move(data, batch):
    other = batch.observations.clone()
    other[:, 0, 0, MOVE_X] += 5
    for own_motion in (False, True):
        network = encoder(data, own_motion)
        assert network(other).equal(network(batch.observations)) != own_motion


def test_the_mirror_bit_shows_the_mirrored_screen(data, batch):
    flagged, turned = batch.observations.clone(), batch.observations.int()
    flagged[:, 0, 0, MIRRORED] = 1
    turned[..., [LEFT, RIGHT]] = 160 - turned[..., [RIGHT, LEFT]]
    turned[..., MOVE_X] = 2 * STILL - turned[..., MOVE_X]
    network = encoder(data, own_motion=True)
    (each, own), (expected, own_expected) = network.inputs(flagged), network.inputs(turned)
    assert torch.allclose(each, expected, atol=1e-6)
    differs = ~torch.isclose(own, own_expected, atol=1e-5)
    assert differs.sum() == differs.all(0).sum() * len(own) == len(own)  # the one that says so


def test_mirroring_swaps_left_and_right_in_just_the_mirrored_samples(data, batch):
    turned, swap = (
        Mirror(data.stats().sprite_model, 4, False, torch.device("cpu"))(batch),
        torch.tensor([0, 1, 3, 2]),
    )
    chosen = turned.observations[:, 0, 0, MIRRORED].bool()
    assert 80 < chosen.sum() < 176
    assert turned.actions.equal(torch.where(chosen, swap[batch.actions], batch.actions))
    assert turned.past_actions[chosen].equal(swap[batch.past_actions[chosen]])
    assert turned.targets[chosen].equal(batch.targets[chosen][:, swap])
    assert turned.targets[~chosen].equal(batch.targets[~chosen])
    assert turned.ahead[0].observations.equal(batch.ahead[0].observations)


def test_members_learn_from_their_own_samples_and_play_as_their_mean(data, batch):
    ensemble, each = SpriteEncoder(data.stats().sprite_model, 1, 16, 0.0, False, 3).eval(), []
    for index in range(3):
        member = ensemble.first_member()
        member.load_state_dict({k: x[index : index + 1] for k, x in ensemble.state_dict().items()})
        each.append(member(batch.observations))
    each, samples = torch.stack(each), torch.arange(256)
    torch.testing.assert_close(ensemble(batch.observations), each.mean(0))
    ensemble.always_apart = True
    torch.testing.assert_close(ensemble(batch.observations), each[samples % 3, samples])
    ensemble.train()(batch.observations)[1::3].sum().backward()
    assert ensemble.weights[0].grad.flatten(1).any(1).tolist() == [False, True, False]


def test_sharing_the_features_changes_no_output(data, batch):
    clone, critic, other = encoder(data), encoder(data, True), batch.observations.flip(0)
    alone = [clone(batch.observations), critic(batch.observations), critic(other)]
    with shared_features():
        shared = [clone(batch.observations), critic(batch.observations), critic(other)]
    assert all(map(torch.equal, alone, shared))


def test_soft_labels_weigh_near_frames_and_success_more(tmp_path):
    made = dataset(tmp_path, episode([0, 1, 0, 0], actions=[0, 1, 1, 3]))
    batch = Transitions(made, "all", label_window=3, success_weight=3).__getitems__([0, 2])
    # The frames count 3, 2 and 1. Two steps of four lead to the point, so weights are 3/2 and 1/2.
    expected = [np.array([3, 2 + 1, 0]) / 6 * 3 / 2, np.array([0, 3, 2 + 1]) / 6 / 2]
    assert np.allclose(batch.targets[:, :3], expected)


def test_the_label_window_can_follow_the_length_of_a_key_press(tmp_path):
    made = dataset(tmp_path, episode([0] * 17, actions=[0] * 9 + [1] * 2 + [3] * 2 + [1] * 4))
    fitted, two = (Transitions(made, "all", label_window=x).__getitems__(range(17)) for x in (0, 2))
    assert fitted.targets.equal(two.targets)
