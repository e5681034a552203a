import numpy as np
import torch
from pytest import approx

from examples.skewed_vae import cell_counts, gaussian_kl, rank_density, skewed


def test_weights_follow_a_power_of_the_density():
    weights = skewed(np.array([0.64, 0.32, 0.04]), -0.5)
    assert weights == approx([0.155904, 0.220481, 0.623615], abs=1e-6)
    assert weights @ [1, 2, 4] == approx(3.091326, abs=1e-6)


def test_no_image_outweighs_twenty_median_ones():
    assert skewed(np.array([1, 1, 1e-9]), -1) == approx([1 / 22, 1 / 22, 20 / 22])


def test_the_kl_from_a_unit_gaussian():
    assert gaussian_kl(torch.ones(1, 1), torch.ones(1, 1)).item() == 0.5


def test_both_densities_are_lowest_for_the_odd_image():
    assert rank_density(torch.tensor([1.0, 9, 2])).tolist() == [3, 1, 2]
    shades = torch.tensor([0, 200, 5], dtype=torch.uint8)
    assert cell_counts(shades[:, None, None].expand(3, 42, 42)).tolist() == [2, 1, 2]
