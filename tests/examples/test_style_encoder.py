import math

import torch
from pytest import approx

from examples import style_encoder as example


def test_each_segment_that_is_present_counts_alike():
    embeddings = torch.tensor([[[1.0, 3], [4, 9], [9, 9]]])[..., None]
    real = torch.tensor([[[True, True], [True, False], [False, False]]])
    assert example.pool(embeddings, real).item() == 3  # (2 + 4) / 2, and not 8 / 3


def test_the_loss():
    kl = example.gaussian_kl(torch.tensor([[1.0]]), torch.tensor([[0.5]]))
    assert kl.item() == approx(0.818147, abs=1e-6)
    loss = example.style_loss(torch.zeros(1, 2), torch.tensor([0]), kl, 0.1)
    assert loss.item() == approx(0.774962, abs=1e-6)


def test_the_encoder_reads_which_key_an_episode_favours():
    torch.manual_seed(0)
    episodes = (torch.arange(24) // 12)[:, None].expand(24, 4)  # each holds the key of its number
    data = example.Segments(torch.zeros(24, 4, 1), episodes, episodes, episodes >= 0)
    model = example.Encoded(1, 2, 2)
    example.train(model, data, 40, 1e-2)
    own, other, target = (data[torch.tensor(n)] for n in ([[0, 1]], [[12, 13]], [2]))
    assert example.errors(model.eval(), own, target).mean() < 0.1
    assert example.errors(model, other, target).mean() > math.log(2)
