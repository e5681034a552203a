import pickle
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

from lfd.formats.arrays import load_pickle


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_numbers_and_arrays_come_back(protocol, tmp_path):
    arrays = [np.arange(6).reshape(2, 3), np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i2")]
    (tmp_path / "p").write_bytes(pickle.dumps([np.float64(1.5), *arrays], protocol))
    scalar, *loaded = load_pickle(tmp_path / "p", "p")
    assert scalar == 1.5
    assert [np.asarray(a).tolist() for a in loaded] == [a.tolist() for a in arrays]


def test_a_foreign_class_is_named_and_never_run(tmp_path, cli):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    (tmp_path / "Pong.demo").write_bytes(pickle.dumps({"actions": Toucher()}))
    assert "names pathlib" in cli.fails(
        "preprocess", tmp_path / "Pong.demo", "--out", tmp_path / "d"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["Pong.demo"]


def test_object_arrays_are_refused(tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps(np.array([1, "a"], object)))
    with pytest.raises(ValueError, match="not plain numbers"):
        np.asarray(load_pickle(tmp_path / "p", "p"))


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x03}r\xff\xff\xff\x0f.",  # a memo index that would take 4 GB
        b"\x80\x05\x96\x00\x00\x00\x00\x01\x00\x00\x00.",  # a length of 4 GB
        pickle.dumps({"actions": reduce(lambda inner, _: [inner] * 9, range(12), 0)}),
    ],
    ids=["memo", "length", "nesting"],
)
def test_a_tiny_pickle_cannot_fill_the_memory(content, tmp_path, cli):
    (tmp_path / "Pong.demo").write_bytes(content)
    assert "ValueError" in cli.fails("preprocess", tmp_path, "--out", tmp_path / "data")
