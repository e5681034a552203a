import torch

from examples.object_graph import RADIUS, GraphPolicy, edges, mean_message, objects


def test_near_nodes_hear_each_other():
    places = torch.tensor([[[0.0], [1], [3], [0]]])
    pairs = edges(places, torch.tensor([[True, True, True, False]]), 2)
    assert torch.stack(pairs, 1).tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert mean_message(places[0, :3], *pairs, lambda i, j: j - i)[:, 0].tolist() == [1, 0.5, -2]


def test_no_edge_joins_two_graphs():
    pairs = edges(torch.zeros(2, 2, 1), torch.tensor([[True, False], [True, True]]), 1)
    assert torch.stack(pairs, 1).tolist() == [[1, 2], [2, 1]]


def bat_and_ball():
    sprites = torch.zeros(1, 1, 64, 10, dtype=torch.uint8)
    sprites[0, 0, 0] = torch.tensor([1, 35, 130, 146, 189, 193, 255, 128, 128, 0])  # it stands
    sprites[0, 0, 1] = torch.tensor([2, 7, 138, 140, 150, 154, 255, 125, 136, 0])  # it falls left
    return sprites


def test_sprites_become_nodes_with_their_motion():
    nodes, colours, real = objects(bat_and_ball())
    assert nodes[real].tolist() == [[138, 191, 16, 4, 0, 0, 1], [139, 152, 2, 4, -1.5, 4, 0]]
    assert colours[real].tolist() == [35, 7]


def test_an_empty_row_changes_nothing():
    torch.manual_seed(0)
    policy, sprites = GraphPolicy(4, RADIUS), bat_and_ball()
    ghost = sprites.clone()
    ghost[0, 0, 2] = torch.tensor([0, 9, 120, 124, 170, 174, 255, 128, 128, 0])
    assert torch.equal(policy(ghost), policy(sprites))
    ghost[0, 0, 2, 0] = 1
    assert not torch.equal(policy(ghost), policy(sprites))
