import pandas as pd
import pytest

from lfd.store.dataset import common_rate


@pytest.mark.parametrize(
    ("stored", "common"),
    [
        ([(1, "none"), (1, "none")], (1, "none")),
        ([(1, "none"), (4, "max")], (4, "max")),
        ([(4, "max-raw"), (4, "max-raw")], (4, "max-raw")),
        ([(1, "none"), (4, "max-raw")], None),  # its frames were resized before any pooling
        ([(1, "none"), (3, "max"), (4, "max")], None),
        ([(4, "none"), (4, "max")], None),
    ],
)
def test_single_frames_adapt_to_one_coarser_rate(stored, common):
    assert common_rate(pd.DataFrame(stored, columns=["frame_skip", "pooling"])) == common
