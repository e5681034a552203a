import inspect
import pickle

import numpy as np
import pytest

import lfd
from lfd.common.settings import checked

FUNCTIONS = [name for name in lfd.__all__ if name.islower()]


class Wrong:
    pass


class Located:
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_of_a_wrong_type_is_refused(name):
    function = getattr(lfd, name)
    assert pickle.loads(pickle.dumps(function)) is function
    named = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
    required = {p.name: "onnx" for p in named if p.default is p.empty}
    for parameter in named:
        with pytest.raises(lfd.LfdError, match=f"^{name}: {parameter.name} is <tests.*; use "):
            function(**required | {parameter.name: Wrong()})


def test_what_stands_for_the_right_type_is_converted(run, scripted):
    assert lfd.info(Located(scripted))["episodes"] == 4
    counts = {"episodes": np.int64(2), "max_frames": np.int32(8), "workers": np.int64(1)}
    assert len(lfd.evaluate(Located(run), overwrite=0, **counts)["episodes"]) == 2
    for runs in (run, (run,), {run}, run.parent.glob("run"), np.array([str(run)]), [Located(run)]):
        assert lfd.compare(runs)["rows"][0]["games"]["breakout"]["runs"] == [str(run)]


def test_messages():
    @checked
    def function(count: int, flag: bool = False):
        return count, flag

    assert function(2.0, np.True_) == (2, True)
    with pytest.raises(lfd.LfdError, match=r"count is None; use a valid integer$"):
        function(None)
    with pytest.raises(lfd.LfdError, match=r"flag is 'no'; use a valid boolean$"):
        function(1, "no")
    with pytest.raises(TypeError, match="unexpected keyword"):
        function(1, other=2)


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ({"steps": "100"}, "--steps is '100'; use a valid integer"),
        ({"keep": "first"}, "--keep is 'first'; use 'last', 'best' or 'score'"),
        ({"held_out": 3}, "--held-out is 3; use a valid tuple"),
        ({"seed": np.eye(2)}, "--seed is array([[1., 0.], [0., 1.]]); use a valid integer"),
    ],
)
def test_a_setting_of_a_wrong_type_gets_the_same_line(setting, line, scripted, tmp_path):
    with pytest.raises(lfd.LfdError) as error:
        lfd.train("bc", scripted, out=tmp_path / "run", **setting)
    assert str(error.value) == line
