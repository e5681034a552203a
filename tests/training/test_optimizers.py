import torch

from lfd.training.optimizers import Muon, orthogonal


def test_muon_moves_a_stack_of_members_as_it_moves_each():
    torch.manual_seed(0)
    stack, rate = torch.nn.Parameter(torch.randn(3, 5, 4)), torch.tensor(0.1)
    members = [torch.nn.Parameter(matrix.clone()) for matrix in stack.detach()]
    optimizers = [Muon([{"params": ps, "lr": rate}], 0.1, False) for ps in ([stack], members)]
    before = stack.detach().clone()
    for _ in range(3):
        stack.grad = torch.randn_like(stack)
        for member, gradient in zip(members, stack.grad, strict=True):
            member.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(stack, torch.stack(members))
    assert not torch.allclose(stack, before)


def test_muon_keeps_directions_and_evens_out_their_sizes():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(9, 4), full_matrices=False)
    matrix = left @ torch.tensor([9.0, 3, 1, 0.3]).diag() @ right
    result, beside = orthogonal(torch.stack([matrix, 100 * matrix]))
    assert torch.allclose(result, beside, atol=1e-3)
    sizes = left.T @ result @ right.T
    assert torch.allclose(sizes, sizes.diag().diag(), atol=1e-3)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.3
