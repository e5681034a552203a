"""The manual's Python runs as printed. Its own agent has a test beside the others'."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text()
EXAMPLES = [t for t in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "lfd.Agent" not in t]


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(text, scripted, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/game").symlink_to(scripted)
    monkeypatch.chdir(tmp_path)
    exec(text, {"__name__": "manual"})
