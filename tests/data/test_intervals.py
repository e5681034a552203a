import numpy as np
import pytest
import torch

from lfd import LfdError
from lfd.data import serial_mean, serial_means


def test_a_few_values_get_students_interval():
    margin = 4.302653 * 2 / 3**0.5  # t of 2 degrees of freedom, and a deviation of 2
    interval = serial_mean(torch.tensor([1, 3, 5]))
    assert interval == pytest.approx((3, 3 - margin, 3 + margin))
    assert str(interval) == "3.0 (-2.0 to 8.0)"
    assert str(serial_mean([2, 2])) == "2.00 (2.00 to 2.00)"


def test_repeating_each_value_does_not_narrow_it():
    values = np.random.default_rng(0).normal(size=20)
    assert serial_mean(values.repeat(50)) == pytest.approx(serial_mean(values))


@pytest.mark.parametrize("values", [[], [1], [[1, 2], [3, 4]], [1, np.nan]])
def test_what_has_no_interval_is_refused(values):
    with pytest.raises(LfdError, match="two or more finite numbers"):
        serial_mean(values)


def test_a_pair_is_subtracted_value_by_value():
    table = serial_means({"new": np.uint8([1, 3, 5]), "old": np.uint8([3, 5, 7])}, ("new", "old"))
    assert table["new less old"] == (-2, -2, -2)  # unpaired, it would be as wide as the others
    assert str(table).splitlines() == [
        "new           3.0 (-2.0 to 8.0)",
        "old           5.0 (0.0 to 10.0)",
        "new less old  -2.00 (-2.00 to -2.00)",
    ]


@pytest.mark.parametrize("other", ["longer", "missing"])
def test_what_cannot_be_paired_is_refused(other):
    with pytest.raises(LfdError, match=f"cannot pair short with {other}"):
        serial_means({"short": [1, 2], "longer": [1, 2, 3]}, ("short", other))
