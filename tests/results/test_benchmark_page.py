"""How `make results` writes its tables into the manual."""

import shutil
from pathlib import Path

import pytest

from benchmarks.results import page
from benchmarks.results.tables import TABLES

ROOT = Path(__file__).parents[2]


@pytest.fixture
def root(tmp_path):
    for name in "README.md", "docs/results.md":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "benchmarks").mkdir()
    return tmp_path


@pytest.mark.parametrize("name", TABLES)
def test_the_manual_and_the_readme_are_as_the_command_writes_them(root, name):
    title, cells = next(iter(page.read_table(root / "docs/results.md", name).items()))
    page.write_row(root, name, TABLES[name].header, title_to_game(title), [*cells.values()])
    for path in "README.md", "docs/results.md":
        assert (root / path).read_bytes() == (ROOT / path).read_bytes()


def title_to_game(title):
    return {title: game for game, title in page.TITLES.items()}.get(title, title.lower())


def test_the_readme_shows_the_mean_of_the_fine_tuned_seeds(root):
    row = ["0", "0", "-1,000 (-2,000 to 0)", "0", "-2,000 (-3,000 to 0)"]
    page.write_row(root, "fine-tuned", TABLES["fine-tuned"].header, "pong", row)
    assert page.read_table(root / "README.md", "headline")["Pong"]["fine-tuned"] == "−1,500"
