"""CUDA graphs, with a stand-in that does on the CPU what they do: repeat the very same kernels."""

from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import lfd
from lfd.agents.bc import Cloning
from lfd.episode import CHUNK_SCREENS
from lfd.runs.run import Run
from tests.agents.made_up import OFFLINE
from tests.agents.test_every_agent import quick
from tests.helpers import SPRITES


class Tape(TorchDispatchMode):
    """No Python runs in a replay, so a branch or a number stays as it was recorded."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.just_recorded = [], True

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        # On the CPU, `one_hot` alone checks its input's range, through `aminmax`.
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *operation.tags
        }
        if operation is torch.ops.aten.index.Tensor:
            waits = any(x is not None and x.dtype == torch.bool for x in arguments[1])
        checks_range = any(call[0] is torch.ops.aten.aminmax.default for call in self.calls[-2:])
        assert checks_range or not waits, f"{operation} would wait for the device"
        from_python = operation is torch.ops.aten.lift_fresh.default and arguments[0].ndim
        assert not from_python, "a list would be copied from the host"
        result = operation(*arguments, **options or {})
        if operation.namespace == "aten":
            inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options or {}))
            outputs = tree_map_only(torch.Tensor, torch.Tensor.detach, result)
            self.calls.append((operation, inputs, outputs))
        return result

    def replay(self):
        if self.just_recorded:  # a real recording runs nothing, and its first replay does the step
            self.just_recorded = False
            return
        Tape.replays += 1
        for operation, (arguments, options), outputs in self.calls:
            if operation.is_view or torch.Tag.inplace_view in operation.tags:
                continue
            results = tree_leaves(operation(*arguments, **options))
            for old, new in zip(tree_leaves(outputs), results, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def pretend_cuda(monkeypatch):
    @contextmanager
    def recording(tape, **_):
        with tape:
            yield

    def all_frames(frames, _):
        numbers = np.arange(len(frames._locations) * CHUNK_SCREENS)
        return frames.stacks(numbers[:, None, None])[:, 0]

    cuda = MagicMock(CUDAGraph=Tape, graph=recording, stream=lambda _: nullcontext())
    monkeypatch.setattr("lfd.training.learner.torch", MagicMock(cuda=cuda))
    monkeypatch.setattr("lfd.training.learner.EAGER_STEPS", 1)
    monkeypatch.setattr("lfd.data.frames.Frames.on", all_frames)
    for module in ("learner", "offline"):
        monkeypatch.setattr(f"lfd.training.{module}.can_replay", lambda _: True)
    monkeypatch.setattr(Tape, "replays", 0)


def weights_with_and_without(agent, data, folder, monkeypatch, **settings):
    settings |= {"cuda_graph": True, "precision": "float32", "schedule": "cosine"}
    lfd.train(agent, data, out=folder / "replayed", **settings)
    assert Tape.replays
    for module in ("learner", "offline"):
        monkeypatch.setattr(f"lfd.training.{module}.can_replay", lambda _: False)
    lfd.train(agent, data, out=folder / "eager", **settings)
    return [(folder / run / "model.safetensors").read_bytes() for run in ("replayed", "eager")]


@pytest.mark.usefixtures("pretend_cuda")
@pytest.mark.parametrize("name", OFFLINE)
def test_replayed_steps_give_the_weights_of_eager_ones(name, scripted, tmp_path, monkeypatch):
    settings = quick(name, sampler="prioritized", random_shift=2)
    replayed, eager = weights_with_and_without(name, scripted, tmp_path, monkeypatch, **settings)
    assert replayed == eager


@pytest.mark.usefixtures("pretend_cuda")
@pytest.mark.parametrize("name", ["detached", "dqfd", "ppo"])
def test_so_do_those_on_sprites_and_in_the_emulator(name, scripted, tmp_path, monkeypatch):
    settings = SPRITES | {"members": 2, "steps": 4, "frames": 1200, "games": 2}
    if name == "ppo":
        settings |= {"pretrain": True, "rollout_steps": 64, "epochs": 1, "imitation_reward": "gail"}
    replayed, eager = weights_with_and_without(name, scripted, tmp_path, monkeypatch, **settings)
    assert replayed == eager


@pytest.mark.usefixtures("pretend_cuda")
def test_the_stand_in_notices_a_loss_that_follows_the_progress(scripted, tmp_path, monkeypatch):
    class Drifting(Cloning):
        def loss(self, batch, progress):
            return lfd.LossOutput(super().loss(batch, progress).per_sample ** (1 + progress))

    replayed, eager = weights_with_and_without(
        Drifting, scripted, tmp_path, monkeypatch, **quick("bc")
    )
    assert replayed != eager


def test_without_a_gpu_the_flag_is_named(scripted, tmp_path, caplog):
    lfd.train("bc", scripted, out=tmp_path, device="cpu", cuda_graph=True, **quick("bc", steps=1))
    assert "--cuda-graph has no effect" in caplog.text
    assert Run(tmp_path).config["finished"]
