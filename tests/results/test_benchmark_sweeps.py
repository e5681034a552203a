"""The sweeps in benchmarks/, with their budgets cut down."""

import tomllib
from pathlib import Path

import tomli_w

import lfd
from lfd.agents import agent_class
from lfd.results.sweep import read_sweep
from lfd.store.dataset import Dataset
from lfd.training.config import Settings
from lfd.training.presets import PAPER

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def load(name, dataset):
    return tomllib.loads((BENCHMARKS / name).read_text()) | {"datasets": [str(dataset)]}


def departures(agent, settings, dataset):
    """The shared settings that differ from the papers' usual ones."""
    gathered = Settings.gather(agent_class(agent), settings, dataset=Dataset(dataset)).flat()
    return {name for name in PAPER if gathered.get(name, PAPER[name]) != PAPER[name]} - {"features"}


def test_the_preset_paper_undoes_the_whole_recipe(scripted):
    assert departures("bc", {}, scripted)
    assert departures("cql", {"preset": "paper"}, scripted) == set()
    config = Settings.gather(agent_class("cql"), {"preset": "paper"}).agent
    assert (config.alpha, config.n_step, config.encoder) == (1, 1, "nature")


def test_the_rbi_experiment_has_none_of_the_recipe(scripted):
    tables = load("rbi-2020.toml", "")["train"]
    assert departures("rbi", tables["rbi"], scripted) == set()
    papers = {"learning_rate", "reward", "sampler", "priority_alpha", "priority_beta"}
    assert departures("dqfd", tables["dqfd"], scripted) <= papers | {"priority_epsilon"}


def test_the_rbi_experiment_counts_the_openings(scripted, tmp_path):
    sweep = load("rbi-2020.toml", scripted)
    sweep["evaluate"].pop("prefix_frames", None)  # the scripted games are short
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(sweep))
    (each,) = read_sweep(tmp_path / "sweep.toml", tmp_path)[0].evaluations
    assert (each.protocol.starts, each.protocol.include_prefix) == ("open-loop", True)


def test_the_rbi_experiment_runs_on_the_grand_challenge_sample(samples, tmp_path):
    dataset = tmp_path / "ms_pacman"
    lfd.preprocess(samples / "agc/generated-v2.tar.gz", game="ms_pacman", out=dataset, workers=1)
    sweep = load("rbi-2020.toml", dataset)
    for agent in sweep["agents"]:
        sweep["train"][agent] |= {
            "steps": 2,
            "encoder": "tiny",
            "features": 16,
            "tensorboard": False,
        }
    # The sample's one game is trained on, so it gives no start.
    sweep["evaluate"] |= {"episodes": 1, "max_frames": 20, "starts": "noop"}
    sweep["evaluate"] = {k: x for k, x in sweep["evaluate"].items() if "prefix" not in k}
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(sweep))
    lfd.sweep(tmp_path / "sweep.toml", out=tmp_path / "runs", workers=1)
    result = lfd.compare(tmp_path / "runs")
    players = {(row["agent"], row["player"]) for row in result["rows"]}
    assert players >= {("rbi", "beta"), ("rbi", "reroute"), ("dqfd", "greedy")}
