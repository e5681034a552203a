"""`rlu_atari.zip` holds two games of scripted Breakout in RL Unplugged's two layouts.

TensorFlow 2.22 wrote `bucket/` with `tf.io.TFRecordWriter`, and the `rlu_atari` builder of
tensorflow-datasets 4.9.10 made `tfds/` from that. The sums below are what TensorFlow read back.
"""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import lfd
from lfd.formats.rlds import checksum
from tests.formats.made_up import imported, png, shade, stored, tf_example
from tests.helpers import flip_byte

FIXTURE = Path(__file__).with_name("rlu_atari.zip")


@pytest.fixture
def dump(tmp_path):
    shutil.unpack_archive(FIXTURE, tmp_path / "dump")
    return tmp_path / "dump"


@pytest.mark.parametrize("layout", ["bucket", "tfds"])
def test_what_tensorflow_wrote(layout, dump, caplog):
    data = imported(dump / layout, game=None)
    short, whole = data.episodes.sort_values("steps").itertuples()
    assert (data.game, short.steps, short.terminated) == ("breakout", 12, False)
    assert (whole.steps, whole.terminated, whole.final_screen) == (150, True, True)
    assert (whole.frame_skip, whole.pooling, whole.clipped_rewards) == (4, "max-raw", True)
    assert [data.screens(row.Index).sum() for row in (short, whole)] == [3_840_705, 44_227_951]
    assert np.flatnonzero(data.steps(whole.Index)["reward"]).tolist() == [31]
    assert data.actions(short.Index)[:8].tolist() == [1, 3, 3, 4, 4, 4, 3, 0]
    assert "RL Unplugged" in data.manifest["sources"][0]["credit"]
    assert not caplog.messages


def test_damage_costs_only_its_episode(dump):
    flip_byte(file := next(dump.glob("tfds/**/*.tfrecord*")))
    (skipped,) = imported(file).manifest["skipped"]
    assert "checksum differs" in skipped["cause"]
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(lfd.LfdError, match="ends early"):
        imported(file)


def test_the_checksum_is_tensorboards():
    random = np.random.default_rng(0)
    for content in map(random.bytes, [*range(40), 5000]):
        assert checksum(content) == struct.pack("<I", masked_crc32c(content))


def write(path, features):
    record = tf_example(features)
    pieces = [struct.pack("<Q", len(record)), record]
    path.write_bytes(b"".join(p + struct.pack("<I", masked_crc32c(p)) for p in pieces))
    return path


@pytest.mark.parametrize(
    ("total", "expected"), [(7, ([1, 2, 2], [3, 4], False)), (3, ([1, 2], [3], False))]
)
def test_a_last_reward_counts_if_the_return_counts_it(total, expected, tmp_path):
    steps = {"observation": [png(shade(1)), png(shade(2))], "action": [1, 1], "reward": [3, 4]}
    features = {f"steps/{key}": values for key, values in steps.items()}
    dump = write(tmp_path / "a.tfrecord", features | {"episode_return": [total]})
    assert stored(imported(dump)) == [expected]


def test_other_records_are_named(tmp_path):
    with pytest.raises(lfd.LfdError, match=r"has no steps/observation, only \['a_t'\]"):
        imported(write(tmp_path / "a.tfrecord", {"a_t": [1]}))
