import numpy as np
import pytest
import torch
from pytest import approx

from lfd.losses import bins, convolve, even_atoms, mean, project, quantile


@pytest.mark.parametrize(
    ("reward", "discount", "masses"),
    [
        (1, 0.5, [0, 0.2 + 0.5 / 2, 0.5 / 2 + 0.3]),  # the points are 1, 1.5 and 2
        (1, 0, [0, 1, 0]),
        (0, 1, [0.2, 0.5, 0.3]),
        (-9, 1, [1, 0, 0]),
        (9, 1, [0, 0, 1]),
    ],
)
def test_the_projection_loses_no_mass_on_an_atom_or_beyond_the_ends(reward, discount, masses):
    atoms, chances = torch.tensor([0.0, 1, 2]), torch.tensor([[0.2, 0.5, 0.3]])
    assert project(reward + discount * atoms[None], chances, atoms)[0].tolist() == approx(masses)


def test_the_projection_equals_the_papers_triangles():
    random, atoms = np.random.default_rng(0), np.linspace(-10, 10, 51)
    points, chances = random.uniform(-12, 12, (5, 7)), random.dirichlet(np.ones(7), 5)
    shares = np.maximum(0, 1 - abs(points.clip(-10, 10)[..., None] - atoms) / 0.4)
    projected = project(*map(torch.tensor, (points, chances, atoms)))
    assert projected.numpy() == approx((chances[..., None] * shares).sum(1))


def test_convolution_adds_two_returns():
    q = convolve(torch.tensor([[0.5, 0.5], [1, 0]]), torch.tensor([[0.2, 0.3, 0.5]] * 2))
    assert q.numpy() == approx(np.array([[0.1, 0.1 + 0.15, 0.15 + 0.25, 0.25], [0.2, 0.3, 0.5, 0]]))
    assert mean(q[0], torch.arange(-1.0, 3)).item() == approx(0.5 + (0.5 - 0.2))


def test_bins_and_quantiles_at_their_edges():
    atoms, chances = even_atoms(0, 3, 4), torch.tensor([[0.25, 0.25, 0.5, 0]])
    assert bins(torch.tensor([-5, 0, 1, 1.2, 3, 9]), atoms).tolist() == [0, 0, 1, 2, 3, 3]
    assert [quantile(chances, atoms, level).item() for level in (0, 0.25, 0.75, 1)] == [0, 1, 2, 3]
    assert even_atoms(2, 2, 3).tolist() == [2, 2.5, 3]
