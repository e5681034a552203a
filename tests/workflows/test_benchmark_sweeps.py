"""The sweeps in benchmarks/, with their budgets cut down."""

import tomllib
from pathlib import Path

import tomli_w

import lfd
from lfd.agents.parts.defaults import SMALL_DATA

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def load(name, dataset):
    return tomllib.loads((BENCHMARKS / name).read_text()) | {"datasets": [str(dataset)]}


def test_the_rbi_experiment_has_none_of_the_defaults_for_small_data():
    sweep = load("rbi-2020.toml", "")
    for agent in sweep["agents"]:
        settings = sweep["train"][agent]
        assert all(settings[name] != value for name, value in SMALL_DATA.items())


def test_the_rbi_experiment_runs_on_the_grand_challenge_sample(samples, tmp_path):
    dataset = tmp_path / "ms_pacman"
    lfd.preprocess(samples / "agc/generated-v2.tar.gz", game="ms_pacman", out=dataset, workers=1)
    sweep = load("rbi-2020.toml", dataset)
    for agent in sweep["agents"]:
        sweep["train"][agent] |= {"steps": 2, "encoder": "tiny", "tensorboard": False}
    sweep["evaluate"] |= {"episodes": 1, "max_frames": 20}
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(sweep))
    lfd.sweep(tmp_path / "sweep.toml", out=tmp_path / "runs", workers=1)
    result = lfd.compare(tmp_path / "runs")
    assert (result["protocol"]["starts"], result["protocol"]["include_prefix"]) == (
        "open-loop",
        True,
    )
    players = {(row["agent"], row["player"]) for row in result["rows"]}
    assert players >= {("rbi", "beta"), ("rbi", "reroute"), ("dqfd", "greedy")}
