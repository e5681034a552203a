"""A stored run of sprites plays only while the sprites and their features stay as they were."""

import json
import shutil
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest

import lfd


def played(run):
    """What the run sees and answers along fixed keys, in a game with walls and flicker."""
    policy = lfd.load(run)
    env = policy.make_env(starts="reset", sticky=0)
    env.reset(seed=0)
    seen = np.array([env.step(step // 7 % 5)[0] for step in range(200)])
    return {"sprites": crc32(seen.data), "answers": policy.probabilities(seen[::40]).tolist()}


def test_a_run_of_format_2_sees_and_answers_as_it_did(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("run-2.zip"), tmp_path)
    then, now = json.loads((tmp_path / "played.json").read_text()), played(tmp_path / "run")
    assert now["sprites"] == then["sprites"]
    assert np.array(now["answers"]) == pytest.approx(np.array(then["answers"]), abs=1e-4)
    assert np.ptp(then["answers"], axis=0).max() > 0.01
