"""Workers give the same results, also where paths hold blanks and any letters."""

import io
import json
import pickle
import shlex
import shutil
from contextlib import suppress

import pytest

import lfd
from lfd.agents import AGENTS
from lfd.commands import demo as demo
from lfd.commands import main
from lfd.play.policies import AgentPolicy
from lfd.runs.run import Run
from tests.agents.made_up import make
from tests.helpers import contents, without_cache

SWEEP = """
agents = ["bc"]
datasets = ["données 1"]
train = {steps = 20, encoder = "tiny", tensorboard = false, threads = 1}
evaluate = {episodes = 1, max_frames = 8}
"""


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "Zoë's 游戏 [1]"
    folder.mkdir()
    return folder


def weights(run):
    return (run / "model.safetensors").read_bytes()


def test_preprocessing_gives_the_same_bytes(scripted_dump, scripted, home, cli):
    dump = shutil.copytree(scripted_dump, home / "mes parties")
    cli("preprocess", dump, "--out", home / "données 1", "--workers", 2)
    assert contents(home / "données 1") == without_cache(scripted)


def test_a_loader_and_a_sweep_give_the_same_weights(scripted, run, home, cli):
    data = shutil.copytree(scripted, home / "données 1")
    words = ["--steps", 20, "--encoder", "tiny", "--tensorboard", "--workers", 1]
    cli("train", "bc", data, "--out", home / "essai 1", *words)
    (home / "grille 1.toml").write_text(SWEEP, encoding="utf-8")
    cli("sweep", home / "grille 1.toml", "--out", home / "grille 1")
    cell = home / "grille 1/données 1/bc/seed-0"
    assert weights(home / "essai 1") == weights(cell) == weights(run)
    assert "beta" in cli("compare", home / "grille 1")


def test_evaluation_gives_the_same_scores(run, home):
    run = run.rename(home / "essai 1")
    rules = {"starts": "human", "prefix_frames": (9, 30), "episodes": 5, "max_frames": 20}
    filmed = lfd.evaluate(run, workers=2, video=home / "vidéos 1", **rules)
    assert filmed["episodes"] == lfd.evaluate(run, workers=1, **rules)["episodes"]
    assert len([*(home / "vidéos 1").iterdir()]) == 5


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_can_be_sent_to_a_worker(name):
    agent = make(name)
    policy = pickle.loads(pickle.dumps(AgentPolicy(agent, next(iter(agent.players())))))
    assert policy.agent.state_dict().keys() == agent.state_dict().keys()


def test_the_demo_prints_commands_that_repeat_it(home, cli, monkeypatch):
    monkeypatch.setattr(demo, "RECORDED_FRAMES", 1)  # one game
    monkeypatch.setattr("lfd.training.presets.MAX_PASSES", 1)
    monkeypatch.setattr(demo, "RULES", demo.RULES | {"episodes": 1, "max_frames": 8})
    out = home / "démo 1"
    result = json.loads(cli("demo", "--out", out, "--json"))
    assert "--overwrite" in cli.fails("demo", "--out", out)
    first = weights(out / "run")
    for name in ("dataset", "run"):
        shutil.rmtree(out / name)
    for command in result["commands"]:
        cli(*shlex.split(command)[1:])
    assert weights(out / "run") == first
    assert len(Run(out / "run").evaluations()) == len(result["evaluation"]["players"])


@pytest.mark.parametrize("to", ["minari", "d3rlpy"])
def test_exports_and_archives_of_them_come_back(to, scripted_dump, home):
    data = lfd.preprocess(scripted_dump / "0.lfd", out=home / "données 1")
    lfd.export(
        home / "données 1",
        to=to,
        out=home / "à part" / f"jeu 1{'.h5' * (to == 'd3rlpy')}",
        lossless=True,
    )
    archive = shutil.make_archive(home / "boîte 1", "zip", home, "à part")
    assert lfd.preprocess(archive, out=home / "retour 1")["fingerprint"] == data["fingerprint"]


def test_help_prints_where_stdout_is_cp1252(monkeypatch):
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    for name in ("cql", "detached", "ppo"):
        with suppress(SystemExit):
            assert main(["train", name, "--help"]) == 0
    stdout.flush()
    assert stdout.buffer.getvalue().count(b"--steps") >= 3
