import pytest

import lfd
from lfd.agents.base import Agent
from lfd.runs.run import Run
from tests.agents import tabular


@pytest.fixture
def solve(once, tmp_path, monkeypatch):
    """`solve(agent, **settings)` trains on the tabular problem, and opens the saved run."""
    data = once("tabular", tabular.record)
    monkeypatch.setattr(Agent, "make_encoder", lambda *_, **__: tabular.Table())

    def train(agent, **settings):
        out = tmp_path / "run"
        lfd.train(agent, data, out=out, overwrite=True, **tabular.SETTINGS | settings)
        return Run(out).agent()

    return train
