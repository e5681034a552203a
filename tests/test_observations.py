"""`--observation color` and `ram`, from the dataset to a table of scores."""

import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.results import report_run
from lfd.runs.onnx import export_onnx
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode

QUICK = {"steps": 2, "batch_size": 4, "features": 16, "tensorboard": False}
RULES = {"starts": "human", "prefix_frames": (20, 30), "max_frames": 24, "episodes": 2}


@pytest.fixture(scope="module")
def data(once):
    def walk(out):
        for seed in range(2):
            actions = np.random.default_rng(seed).choice([0, 1, 3, 4], 30).repeat(4)
            (dump := out.with_name("walk-dump")).mkdir(exist_ok=True)
            (dump / f"{seed}.csv").write_text(
                "action,reward\n" + "".join(f"{a},0\n" for a in actions)
            )
        lfd.preprocess(dump, game="breakout", action_set="full", out=out, workers=1)

    return once("breakout-walk", walk)


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("observations")
    for kind in ("color", "ram"):
        own = {"encoder": "tiny", "random_shift": 2, "frame_differences": True, "norm": "batch"}
        own |= {"stall_steps": 0, "temperature": 1.0}
        lfd.train("bc", data, out=folder / kind, observation=kind, **QUICK, **own)
    return folder


def test_batches_hold_the_consoles_own_colours_and_bytes(data):
    emulator, colors, rams = Emulator("breakout"), [], []
    for key in Dataset(data).keys(0)[:101].tolist():
        colors.append(cv2.resize(emulator.rgb(), (84, 84), interpolation=cv2.INTER_AREA))
        rams.append(list(emulator.ram()))
        emulator.act(key)
    frames, colors = np.array([88, 92, 96, 100]), np.moveaxis(colors, -1, 1)
    pooled = np.maximum(colors[frames], colors[frames - 1])
    assert np.array_equal(
        Transitions(data, "all", observation="color")[100].observations[0], pooled
    )
    assert np.array_equal(
        Transitions(data, "all", observation="ram")[100].observations[0], np.array(rams)[frames]
    )


@pytest.mark.parametrize(
    ("kind", "pooling"), [("color", "max"), ("color", "max-raw"), ("ram", None)]
)
def test_a_hybrid_episode_shows_the_bytes_of_training(kind, pooling, data):
    seen = {"observation": kind, "pooling": pooling}
    batch = Transitions(data, "all", **seen).gather(range(40, 120, 4), lfd.Needs())
    env = lfd.HybridEnv(data, "all", sticky=0, prefix_frames=(40, 40), **seen)
    first, _ = env.reset(options={"demonstration": 0, "human_frames": 40})
    shown = [first, *(env.step(action)[0] for action in batch.actions.tolist())]
    assert np.array_equal(batch.observations, shown[:-1])
    assert first in env.observation_space


@pytest.mark.parametrize("kind", ["color", "ram"])
def test_a_run_plays_alike_when_loaded_and_as_onnx(kind, runs, tmp_path):
    policy = lfd.load(runs / kind)
    observation, _ = policy.make_env().reset(seed=0)
    assert policy.predict(observation)[0].shape == ()
    noise = np.random.default_rng(0).integers(256, size=observation.shape, dtype=np.uint8)
    expected = policy.probabilities(both := np.stack([observation, noise]))
    assert np.ptp(expected, axis=0).max() > 1e-4
    facts = export_onnx(runs / kind, tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(facts["path"]).run(None, {"observations": both})
    assert found == pytest.approx(expected, abs=1e-5)
    assert str(list(observation.shape))[1:] in facts["inputs"]["observations"]
    with pytest.raises(lfd.LfdError, match="this policy takes uint8"):
        policy(torch.zeros(4, 84, 84, dtype=torch.uint8))
    rules = RULES | {"episodes": 1, "max_frames": 8, "workers": 1}
    assert lfd.evaluate(policy, lookahead=True, **rules)["simulated_frames"] > 0


def test_scores_from_ram_are_marked_and_stand_apart(runs, tmp_path, cli, monkeypatch):
    color, ram = (shutil.copytree(runs / kind, tmp_path / kind) for kind in ("color", "ram"))
    assert lfd.evaluate(color, workers=1, **RULES)["observation"] == "color"
    assert lfd.evaluate(ram, workers=1, **RULES)["observation"] == "ram"
    result = lfd.compare([ram, color], against=color)
    plain, apart, differences, *others = result["text"].split("\n\n")
    assert "observation=color" in plain
    assert not any("observation=ram" in block for block in (plain, *others))
    assert "RAM" in apart
    assert "observation=ram" in apart
    assert differences.startswith("Differences of the RAM scores")
    assert [row["from_ram"] for row in result["rows"] if not row["reference"]] == [False, True]
    assert "observation=ram" in lfd.compare([ram], format="csv")["text"]

    monkeypatch.setattr(report_run, "CLIP_FRAMES", 4)
    cli("report", ram, "--out", page := tmp_path / "report.html")
    assert "Scores from RAM" in page.read_text()
    assert "reads RAM" in cli.fails("evaluate", ram, "--video", tmp_path / "v", "--saliency")


def test_init_takes_the_observation_unless_told_otherwise(runs, data, tmp_path):
    assert lfd.train("bc", data, out=tmp_path / "a", init=runs / "ram", **QUICK)["fresh"] == []
    assert lfd.load(tmp_path / "a").observation == "ram"
    result = lfd.train(
        "bc", data, out=tmp_path / "b", init=runs / "ram", observation="grey", **QUICK
    )
    assert "encoder" in result["fresh"]


@pytest.mark.parametrize(("agent", "kind"), [("ppo", "color"), ("dqfd", "ram")])
def test_agents_that_learn_in_the_emulator_see_the_same(agent, kind, runs, data, tmp_path):
    settings = {"frames": 160, "games": 2, "batch_size": 4, "tensorboard": False}
    result = lfd.train(agent, data, out=tmp_path, init=runs / kind, **settings)
    assert result["online_frames"] > 0
    assert lfd.load(tmp_path).observation == kind


def test_auto_passes_the_inputs_on(data, tmp_path):
    inputs = {"observation": "ram", "auxiliary": ["point"]}
    with pytest.raises(lfd.LfdError, match="does not record gaze"):
        lfd.train("auto", data, out=tmp_path, steps=1, auxiliary=["gaze"])
    result = lfd.train("auto", data, out=tmp_path, steps=1, threads=1, **inputs)
    assert result["recipe"]["observation"] == "ram"
    assert "point" in lfd.load(tmp_path).module._auxiliary
    assert lfd.load(tmp_path).observation == "ram"


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("color", "needs full screens, and 1 of its 1 episodes neither store them nor replay"),
        ("ram", "made by replay, and 1 of its 1 episodes do not replay"),
    ],
)
def test_recordings_that_do_not_replay_are_refused(kind, cause, tmp_path, cli):
    data = dataset(tmp_path / "data", episode([0] * 9))
    error = cli.fails("train", "bc", data, "--out", tmp_path / "run", "--observation", kind)
    assert cause in error
