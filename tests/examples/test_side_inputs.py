import torch

from examples.side_inputs import Join, with_planes


def test_planes_run_from_minus_one_to_one():
    image, down, across = with_planes(torch.full((1, 1, 2, 3), 7.0))[0].tolist()
    assert image == [[7] * 3] * 2
    assert down == [[-1] * 3, [1] * 3] and across == [[-1, 0, 1]] * 2


def test_a_side_input_joins_the_features_as_a_share_of_its_most():
    join = Join(2, most=torch.tensor([3]), branch=1, outputs=1)
    for layer, weights in ((join.branch, [1.0]), (join.joint, [1, -1, 0.5])):
        layer.load_state_dict({"weight": torch.tensor([weights]), "bias": torch.zeros(1)})
    assert join(torch.tensor([[2.0, 1]]), torch.tensor([[3]])).item() == 1.5
