import json
import os
from functools import partial

import cv2
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.parallel import as_they_end
from lfd.runs.onnx import export_onnx
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.envs.runs import seeing


def test_the_model_and_its_metadata_alone_give_torchs_probabilities(run, scripted, tmp_path):
    path = export_onnx(run, tmp_path / "bc.onnx")["path"]
    session = onnxruntime.InferenceSession(path)
    facts = json.loads(session.get_modelmeta().custom_metadata_map["lfd"])
    assert (facts["actions"], facts["pooling"]) == ([0, 1, 3, 4], "max")
    assert facts["format_version"] == 1
    assert b"site-packages" not in (tmp_path / "bc.onnx").read_bytes()

    # Prepare the input as the metadata says, without lfd's screen pipeline.
    emulator, pictures, frames = Emulator(facts["game"]), [], [100, 200, 300]
    for key in [*Dataset(scripted).keys(0).tolist(), 0]:
        pictures.append(cv2.resize(emulator.grey(), (84, 84), interpolation=cv2.INTER_AREA))
        emulator.act(key)
    ends = np.array(frames)[:, None] - np.arange(facts["history"])[::-1] * facts["frame_skip"]
    observations = np.maximum(np.array(pictures)[ends], np.array(pictures)[ends - 1])
    past = np.arange(3 * 64).reshape(3, 64) % 4
    (probabilities,) = session.run(None, {"observations": observations, "past_actions": past})

    batch = Transitions(scripted, "all").gather(frames, lfd.Needs())
    expected = Run(run).agent().players()["beta"](batch.observations, torch.tensor(past))
    assert probabilities == pytest.approx(expected.numpy(), abs=1e-6)
    assert np.ptp(probabilities, axis=0).max() > 1e-5  # or any input would pass


@pytest.mark.parametrize(("agent", "members"), [("bc", 1), ("lfd-dqn", 5)])
def test_a_model_of_sprites_plays_in_gymnasium_without_its_run(
    agent, members, once, scripted, tmp_path
):
    run = seeing(once, scripted, agent=agent, members=members, temperature=1.0)
    facts, policy = export_onnx(run, path := tmp_path / "it.onnx"), lfd.load(run)
    assert facts["player"] == ("beta" if agent == "bc" else "steered")
    assert "[batch, 1, 64, 10]" in (described := facts["inputs"]["observations"])
    assert "avatar" in described and "grey" not in described

    stock = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1, repeat_action_probability=0)
    env, truth = lfd.PolicyWrapper(stock, path), policy.make_env(starts="reset", sticky=0)
    env.reset(seed=0), truth.reset()
    actions = [1, 2, 2, 3] * 8
    seen = np.array([env.step(action)[0] for action in actions])
    assert np.array_equal(seen, [truth.step(action)[0] for action in actions])

    past, session = np.arange(32 * 64).reshape(32, 64) % 3, onnxruntime.InferenceSession(path)
    tensors = torch.tensor(seen), torch.tensor(past)
    expected = [policy.module.players()[policy.player](*tensors)]
    expected += [value.mean for value in policy.module.values(*tensors).values()][:1]
    assert np.ptp(expected[0].numpy(), axis=0).max() > 1e-3  # or any input would pass
    for size in (1, 3, 32):
        found = session.run(None, {"observations": seen[-size:], "past_actions": past[-size:]})
        for ours, theirs in zip(found, expected, strict=True):
            assert ours == pytest.approx(theirs[-size:].numpy(), abs=1e-4)


def test_an_unknown_player_writes_nothing(run, tmp_path):
    with pytest.raises(lfd.LfdError, match="beta, greedy"):
        export_onnx(run, tmp_path / "pi.onnx", "pi")
    assert not (tmp_path / "pi.onnx").exists()


@pytest.mark.parametrize("shortages", [[True], [False, True]], ids=["before", "meanwhile"])
def test_a_lack_of_memory_is_not_blamed_on_the_player(shortages, run, tmp_path, monkeypatch):
    def trace(*_):
        assert len(shortages) == 2
        raise torch.onnx.OnnxExporterError

    monkeypatch.setattr("lfd.runs.onnx._trace", trace)
    monkeypatch.setattr("lfd.runs.onnx.short_of_memory", iter(shortages).__next__)
    with pytest.raises(MemoryError):
        export_onnx(run, tmp_path / "bc.onnx")


def dying(run, _, jobs, workers):
    return run(os._exit, [1], workers)


def test_a_crash_of_the_tracer_is_one_line(run, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("lfd.commands.data.as_they_end", partial(dying, as_they_end))
    out = tmp_path / "bc.onnx"
    assert "lack of memory" in cli.fails("export", run, "--to", "onnx", "--out", out)
    assert not out.exists()


def test_a_model_minds_its_past_actions_as_the_player_does(scripted, tmp_path):
    lfd.train(
        "bc", scripted, out=tmp_path, steps=1, encoder="strips", stall_steps=4, hold_fire=False
    )
    export_onnx(tmp_path, tmp_path / "bc.onnx")
    batch = Transitions(scripted, "all").gather([100, 100], lfd.Needs())
    past = torch.tensor([[0, 0, 0, 0], [0, 1, 2, 3]])
    inputs = {"observations": batch.observations.numpy(), "past_actions": past.numpy()}
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "bc.onnx").run(None, inputs)
    expected = Run(tmp_path).agent().players()["beta"](batch.observations, past)
    assert probabilities == pytest.approx(expected.numpy(), abs=1e-5)
    assert probabilities[0, 0] < probabilities[1, 0] / 100
