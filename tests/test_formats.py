"""Stored formats carry a version, and a newer one is refused."""

import shutil

import pytest


@pytest.mark.parametrize(
    ("kind", "name"),
    [("run", "config.json"), ("scripted", "manifest.json"), ("scripted_dump", "0.lfd")],
)
def test_a_newer_format_asks_for_an_upgrade(kind, name, request, tmp_path, cli):
    copy = shutil.copytree(request.getfixturevalue(kind), tmp_path / "copy")
    text = (copy / name).read_text()
    (copy / name).write_text(text.replace('"format_version": 1', '"format_version": 2'))
    words = ["verify", copy]
    if kind == "scripted_dump":
        words = ["preprocess", copy / name, "--out", tmp_path / "out"]
    assert "upgrade lfd" in cli.fails(*words)
