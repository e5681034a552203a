import torch

from lfd.training.optimizers import AdamW, orthogonal


def test_adamw_is_torchs_to_the_bit_also_after_a_reload():
    torch.manual_seed(0)
    ours = [torch.randn(4, 3, 2, 2).to(memory_format=torch.channels_last), torch.randn(5)]
    theirs = [weights.clone() for weights in ours]
    groups = [{"params": theirs[:1], "lr": 0.01}, {"params": theirs[1:], "lr": 0.005}]
    peer, moments = torch.optim.AdamW(groups, weight_decay=0.1, fused=True), {}
    for step in range(6):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = other.grad = None if own.ndim == step == 1 else torch.randn_like(own)
        optimizer = AdamW([(ours[:1], 1.0), (ours[1:], 0.5)], weight_decay=0.1)
        optimizer.load_state_dict(moments)
        optimizer.step(0.01)
        peer.step()
        saved = optimizer.state_dict().items()
        moments = {n: {name: x.contiguous() for name, x in state.items()} for n, state in saved}
        assert all(map(torch.equal, ours, theirs))


def test_muon_keeps_directions_and_evens_out_their_sizes():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(9, 4), full_matrices=False)
    matrix = left @ torch.tensor([9.0, 3, 1, 0.3]).diag() @ right
    result, beside = orthogonal(torch.stack([matrix, 100 * matrix]))
    assert torch.allclose(result, beside, atol=1e-3)
    sizes = left.T @ result @ right.T
    assert torch.allclose(sizes, sizes.diag().diag(), atol=1e-3)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.3
