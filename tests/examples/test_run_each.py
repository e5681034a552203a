"""Every example runs on real recordings at a tiny budget, and uses only the public interface."""

import ast
import importlib
import json
import math
from pathlib import Path

import pytest
import tyro

import lfd
from tests.helpers import SPRITES

FOLDER = Path(__file__).parents[2] / "examples"
NAMES = sorted(path.stem for path in FOLDER.glob("[!_]*.py"))

GAMES = "--episodes 2 --max-frames 120"


def played(least):
    return lambda figures: figures["online_frames"] >= least and len(figures["gains"]) > 0


TINY = {
    "ensemble": (
        f"{{run}} {{data}} --steps 60 {GAMES}",
        lambda figures: figures["reward"]["ensemble"].mean > 0 and len(figures["gains"]) == 1,
    ),
    "object_graph": (
        f"{{data}} --steps 40 {GAMES}",
        lambda figures: figures["cross-entropy"]["graph"].mean < math.log(4),
    ),
    "side_inputs": ("{data} --steps 40", lambda figures: figures["RAM"].mean < math.log(4)),
    "skewed_vae": (
        "{data} --steps 20",
        lambda figures: figures["rarest tenth"]["loss"].mean > figures["the rest"]["loss"].mean,
    ),
    "style_encoder": (
        f"{{run}} {{data}} --steps 40 {GAMES}",
        lambda figures: figures["held out"]["encoder"].mean < math.log(4),
    ),
    "waypoints": (
        f"{{data}} --steps 20 --waypoints 10 {GAMES}",
        lambda figures: figures["steps"]["distance"].mean < figures["steps"]["constant"].mean,
    ),
    "world_model": (
        "{data} --steps 5",
        lambda figures: figures["step 1"]["last image"] < figures["step 12"]["last image"],
    ),
    "danger_switch": (f"{{run}} --frames 400 --steps 5 {GAMES}", played(400)),
    "information_bonus": (f"{{run}} --frames 300 {GAMES}", played(300)),
    "latent_search": (f"{{run}} --frames 400 --pairs 2 {GAMES}", played(400)),
    "novelty": (
        "{data} --frames 300 --repeats 2",
        lambda figures: figures["online_frames"] >= 1800 and figures["cells"]["counts"].mean > 1,
    ),
    "parameter_value": (f"{{run}} {{data}} --frames 400 --warmup-games 2 {GAMES}", played(400)),
    "planner_teaching": (f"{{run}} --frames 600 --horizon 6 {GAMES}", played(600)),
    "start_choice": (f"{{run}} {{data}} --frames 300 --steps 32 {GAMES}", played(300)),
    "three_sources": (
        "{run} {data} --frames 1200 --steps 100",
        lambda figures: figures["ratios"]["human"].mean > figures["ratios"]["random"].mean,
    ),
}
"""For each example: its flags, and what must be true of the figures that `main` returns.

In the flags, {data} is a dataset of real recordings and {run} a brief run of `auto` on its sprites.
"""


def test_each_example_has_a_row_here_and_in_the_readme():
    assert sorted(TINY) == NAMES
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if f"python examples/{name}.py " not in readme] == []


@pytest.fixture
def places(human, once):
    data = human("breakout")
    settings = SPRITES | {"steps": 20, "batch_size": 32, "auxiliary": ["life"]}
    run = once("breakout-clone", lambda out: lfd.train("auto", data, out=out, **settings))
    return {"data": data, "run": run}


@pytest.mark.parametrize("name", NAMES)
def test_runs(name, places, tmp_path, monkeypatch, capsys):
    flags, holds = TINY[name]
    monkeypatch.chdir(tmp_path)
    main = importlib.import_module(f"examples.{name}").main
    figures = tyro.cli(main, args=[word.format(**places) for word in flags.split()])
    json.dumps(figures, allow_nan=False)  # plain numbers, and all finite
    assert holds(figures), figures
    assert capsys.readouterr().out


def private_names(source):
    """What the source takes from lfd's internals, or from another example."""
    public = {"lfd", "lfd.data", *(f"lfd.{name}" for name in lfd.__all__)}
    public |= {f"lfd.data.{name}" for name in lfd.data.__all__}
    used, private = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module or 'examples'}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if owner in ("lfd", "lfd.data"):
                used.add(ast.unparse(node))
            elif node.attr.startswith("_") and not node.attr.endswith("__") and owner != "self":
                private.add(ast.unparse(node))
    ours = {"lfd", "examples", "benchmarks", "tests", *NAMES}
    return private | {name for name in used - public if name.partition(".")[0] in ours}


@pytest.mark.parametrize("name", NAMES)
def test_imports_only_public_names(name):
    assert private_names((FOLDER / f"{name}.py").read_text(encoding="utf-8")) == set()


@pytest.mark.parametrize(
    "source",
    ["import lfd.nets", "from lfd.data import table", "lfd.play.Game", "a._b", "from . import a"],
)
def test_a_private_name_is_found(source):
    assert private_names(source)
