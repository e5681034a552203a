"""List lfd's public interface. `python -m tests.interface` writes it to `interface.txt`."""

import inspect
import io
import json
import typing
from collections import defaultdict
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import lfd
from lfd.agents import AGENTS, AUTO, agent_class
from lfd.commands import COMMANDS, main
from lfd.common.settings import field_names, flag
from lfd.data.config import DataConfig
from lfd.envs.hybrid import SETTINGS
from lfd.formats import FORMATS
from lfd.formats.fetch import DUMPS
from lfd.recorder.window import Controls
from lfd.results.sweep import KEYS
from lfd.store.dataset import EPISODE_SCHEMA, STEP_SCHEMA
from lfd.training.config import Settings

LISTING = Path(__file__).with_name("interface.txt")

SHORT = "--episodes 1 --max-frames 8 --workers 1"
CALLS = [
    "demo --out demo",
    "fetch human-demo --out fetched",
    "record breakout --out dump",
    "preprocess dump --out data --append --workers 1",
    "preprocess dump --out games --game all --workers 1",
    "info data",
    "verify data",
    "train bc demo/dataset --out run --steps 1 --encoder tiny --no-tensorboard",
    "train auto demo/dataset --out auto --steps 1 --members 1 --batch-size 8 --threads 1",
    f"evaluate run {SHORT} --starts human --takeover 1 --video videos",
    f"collect run {SHORT} --out collected --append",
    "estimate run --samples 100",
    "sweep sweep.toml --workers 1",
    "evaluate run --episodes 1 --workers 1",  # whole games, or there would be no published scale
    "evaluate run --episodes 1 --workers 1 --player random",
    "compare run --starts noop --against run:random",
    "compare runs/sweep",
    "report data --out report.html",
    "export data --to d3rlpy --out data.h5",
    "export run --to onnx --out run.onnx",
]
"""Flags are chosen to bring out the keys that are not always there."""

SWEEP = """
agents = ["bc"]
datasets = ["demo/dataset"]
train = { steps = 1, encoder = "tiny", tensorboard = false }
evaluate = { episodes = 1, max_frames = 8 }
"""
BY_NAME = {"datasets", "games", "play_settings", "players", "recipe", "settings", "validation"}
"""Objects whose keys are the names of games, players, settings or figures."""
REPEATS = ("datasets.*.", "evaluation.", "players.*.")
"""Where a result holds another whole, whose keys are listed once."""


def listing():
    """A line for each name, so that a comparison shows just what came and went."""
    with TemporaryDirectory() as folder, chdir(folder):
        sections = {
            "Python": list(_python()),
            "Commands and flags": list(_commands()),
            "Keys of --json, and of what the functions return": list(_results()),
            "Names that settings and files take": list(_names()),
        }
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())


def _python():
    yield from (f"class lfd.agents.{name}" for name in lfd.agents.__all__)
    for module in (lfd, lfd.data):
        for name in sorted(module.__all__):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                yield from _class(path, thing)
            else:
                yield path + _signature(thing)


def _class(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lfd.")]
    members = {name for base in ours for name in vars(base) if not name.startswith("_")}
    if is_dataclass(kind):
        yield f"class {path}"
        yield from (f"{path}.{name}" for name in field_names(kind))
        members -= set(field_names(kind))
    else:
        yield f"class {path}" + (_signature(kind.__init__) if "__init__" in vars(kind) else "")
    for name in sorted(members):
        member = getattr(kind, name)
        yield f"{path}.{name}" + (_signature(member) if inspect.isfunction(member) else "")


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def _commands():
    for command in COMMANDS:
        if command != "train":
            yield from (f"lfd {command} {word}" for word in _flags(command))
    by_agent = {agent: _flags("train", agent) for agent in AGENTS}
    shared = [word for word in by_agent["bc"] if all(word in own for own in by_agent.values())]
    yield from (f"lfd train AGENT {word}" for word in shared)
    for agent, own in by_agent.items():
        yield from (f"lfd train {agent} {word}" for word in own if word not in shared)
    yield from (f"lfd train {AUTO} {word}" for word in _flags("train", AUTO))


def _flags(command, *words):
    """From what the command hands its parser: the layout of --help is tyro's to change."""
    with patch("tyro.cli", side_effect=lfd.LfdError) as parser, redirect_stderr(io.StringIO()):
        main([command, *words])
    parameters = inspect.signature(getattr(lfd, command)).parameters
    positional = [name for name, p in parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    found = {}
    for field in fields(parser.call_args.args[0]):
        for inner in fields(field.type) if is_dataclass(field.type) else [field]:
            found[inner.name] = _choices(inner.type)
    options = [
        f"{flag(name)} {choice}".strip()
        for name, choices in found.items()
        for choice in choices or [""]
        if name not in positional
    ]
    return [name.upper() for name in positional if name in found] + sorted(options)


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for inner in typing.get_args(annotation) for choice in _choices(inner)]


def _results():
    Path("sweep.toml").write_text(SWEEP)
    Path("dump").mkdir()
    Path("dump/damaged.lfd").write_text("so that an episode is skipped")
    window = Mock()
    window.controls.side_effect = [Controls(pressed=frozenset([x])) for x in ("go", "up", "quit")]
    brief_demo = {
        "RECORDED_FRAMES": 1500,
        "train": partial(lfd.train, steps=1, members=1, batch_size=8),
        "RULES": {"episodes": 1, "max_frames": 8},
    }
    keys = defaultdict(set)
    with (
        patch.multiple("lfd.commands.demo", **brief_demo),
        patch("lfd.formats.fetch._download"),
        patch("lfd.recorder.record.open_window", lambda: nullcontext(window)),
    ):
        for call in CALLS:
            keys[call.split()[0]] |= set(_keys(json.loads(_printed(f"{call} --json"))))
    for command in COMMANDS:
        assert keys[command], f"add a call of {command} to CALLS"
        yield from (f"{command}: {k}" for k in sorted(keys[command]) if not k.startswith(REPEATS))
    header = _printed("compare runs/sweep --format csv").partition("\n")[0]
    yield f"compare --format csv: {header}"
    _, info = lfd.HybridEnv("demo/dataset").reset(seed=0)
    yield from (f"HybridEnv info: {key}" for key in sorted(info))


def _printed(call):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        assert main(call.split()) == 0, err.getvalue()
    return out.getvalue()


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if path.rpartition(".")[2] in BY_NAME:
                yield from _keys(item, f"{path}.*")
            else:
                yield (inner := f"{path}.{key}".lstrip("."))
                yield from _keys(item, inner)


def _names():
    data = lfd.data.Transitions("demo/dataset", "all")
    columns = typing.get_args(typing.get_type_hints(data.column)["name"])
    names = {
        "Transitions attribute": [name for name in vars(data) if not name.startswith("_")],
        "Transitions setting": field_names(DataConfig),
        "Transitions column": columns,
        "Batch returns": data[0].returns,
        "HybridEnv setting": SETTINGS,
        "dump format": FORMATS,
        "public dump": DUMPS,
        "sweep key": KEYS,
        "step column": [f"{field.name} {field.type}" for field in STEP_SCHEMA],
        "episode column": [f"{field.name} {field.type}" for field in EPISODE_SCHEMA],
    }
    for agent in AGENTS:
        kind = agent_class(agent)
        config = Settings.gather(kind, {"encoder": "tiny"}).agent
        names[f"{agent} player"] = kind(config, data.stats()).players()
    for title, some in names.items():
        yield from (f"{title}: {name}" for name in some)


if __name__ == "__main__":
    LISTING.write_text(listing())
