import torch
from pytest import approx

from examples.world_model import IMAGINED, SEEN, SIDE, WorldModel, categorical_kl, lambda_return


def test_an_imagined_return():
    rewards, survival, values = torch.tensor([[[1.0, 2]], [[1, 0.5]], [[2, 4]]])
    # G₁ = 2 + .5 · .5 · 4 = 3, and G₀ = 1 + .5 · (.5 · 2 + .5 · 3)
    assert lambda_return(rewards, survival, values, 0.5, 0.5).item() == 2.25


def test_the_kl_of_the_posterior_from_the_prior():
    posterior, prior = torch.tensor([[[0.5, 0.5]], [[0.25, 0.75]]]).log()
    assert categorical_kl(posterior, prior).item() == approx(0.143841, abs=1e-6)


def test_imagining_reads_the_actions_and_no_later_image():
    def imagined(images, key):
        torch.manual_seed(0)
        return model.imagine(images, torch.full((1, SEEN + IMAGINED), key))[0]

    model = WorldModel(2, torch.zeros(SIDE, SIDE))
    images = 255 * torch.rand(1, SEEN + IMAGINED, SIDE, SIDE)
    hidden = images * (torch.arange(SEEN + IMAGINED) < SEEN)[:, None, None]
    assert torch.equal(imagined(images, 0), imagined(hidden, 0))
    assert not torch.equal(imagined(images, 0), imagined(images, 1))
