"""The README's and the manual's commands and Python run as printed, but on tiny budgets.

A page's commands run in order, in one folder. A dump, dataset or run that a page of the manual
takes as given is supplied; the README and the tutorial must make their own. What needs a network,
a window or minutes is only parsed.
"""

import re
import shlex
import shutil
import tomllib
from functools import wraps
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pytest
import tomli_w
from torch.distributed.run import parse_args as parse_torchrun

import lfd
from lfd.agents import AGENTS
from lfd.commands import COMMANDS
from lfd.results import report_run
from lfd.results.sweep import read_sweep
from lfd.runs.config import write_config
from lfd.runs.run import Run
from tests.formats.made_up import shades, write_d3rlpy

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in ("README.md", "docs/*.md", "datasets/*.md")
    for path in sorted(ROOT.glob(pattern))
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TRAINING = {"steps": 2, "encoder": "tiny", "tensorboard": False}
RULES = {"episodes": 1, "max_frames": 8}
GAMES = ("ms_pacman", "qbert")
SELF_CONTAINED = ("README.md", "docs/tutorial.md")


def blocks(page, *languages):
    """The page's blocks of code. Indented ones have the language ''."""
    indented = r"(?<=\n\n)((?: {4}.*\n)+)"
    found = re.findall(f"(?s:{FENCE.pattern})|{indented}", PAGES[page], re.MULTILINE)
    return [
        fenced or re.sub(r"(?m)^ {4}", "", plain)
        for language, fenced, plain in found
        if language in languages
    ]


def commands(page):
    """The words of each command, without variables that are set before it."""
    text = "".join(blocks(page, "", "sh", "bash")).replace("\\\n", " ")
    found = re.findall(r"(?m)(?:^|&& )(?:\w+=\S+ )*(?:\.venv/bin/)?([a-z]\w* .*?)(?= &&|$)", text)
    programs = ("lfd ", "torchrun ", "make ", "python ")
    return [shlex.split(line, comments=True) for line in found if line.startswith(programs)]


class Parsed(Exception):
    """The flags were accepted."""


def wrap(patch, name, replacement):
    """Send `lfd.name` through `replacement(function, ...)`. Its flags stay what they were."""
    function = getattr(lfd, name)
    patch.setitem(vars(lfd), name, wraps(function)(lambda *a, **k: replacement(function, *a, **k)))


def parse(words, cli):
    def stop(*_, **__):
        raise Parsed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
        wrap(patch, words[0], stop)
        cli(*words)


def train(function, agent, dataset, **settings):
    if "frames" in settings:
        settings |= {"frames": 20} | ({} if agent == "auto" else {"games": 1})
    if agent == "auto":
        return function(agent, dataset, **settings | {"minutes": None, "steps": 2, "threads": 1})
    if "evaluations" in settings:
        settings |= {"evaluation_episodes": 1, "evaluation_frames": 8}
    return function(agent, dataset, **TRAINING | settings | {"minutes": None, "steps": 2})


def evaluate(function, run, **settings):
    return function(run, **settings | RULES | {"workers": 1})


def collect(function, run, **settings):
    return function(run, **settings | RULES | {"workers": 1, "max_frames": 40})


def sweep(function, file, **settings):
    read_sweep(Path(file), Path("runs"))  # all of it is checked, and a run of each agent made
    grid = tomllib.loads(Path(file).read_text(encoding="utf-8"))
    grid |= {"datasets": grid["datasets"][:1], "seeds": [0], "grid": {}, "train": TRAINING}
    tables = grid.get("evaluate", {})
    grid["evaluate"] = [x | RULES for x in (tables if isinstance(tables, list) else [tables])]
    Path(file).write_text(tomli_w.dumps(grid), encoding="utf-8")
    return function(file, **settings)


@pytest.fixture
def supply(scripted_dump, scripted, run, tmp_path, monkeypatch):
    """Budgets are cut, and `supply(path)` makes what a page takes as given, if it is not there."""
    for replacement in (train, evaluate, collect, sweep):
        wrap(monkeypatch, replacement.__name__, replacement)
    monkeypatch.setattr(report_run, "CLIP_FRAMES", 8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def supply(name):
        if Path(name := name.partition(":")[0]).exists():
            return
        if name.startswith("runs/"):
            copy = Run(shutil.copytree(run, name))
            seed = {"seed": len(list(Path("runs").iterdir()))}  # or it would count as a copy
            write_config(copy.path, copy.config | {"settings": copy.settings | seed})
            lfd.evaluate(name)
        elif name.startswith("data/"):
            shutil.copytree(scripted, name)
        elif name == "DUMP":
            shutil.copytree(scripted_dump, name)
        elif name == "buffer.h5":
            write_d3rlpy(name, [0, 1, 0, 0, 1], version="1.0")
        elif name == "trajectories":
            write_imitations(Path(name))

    return supply


def write_imitations(folder):
    stacks = shades(1, 2, 3)[:, None].tolist()
    table = pa.Table.from_pylist([{"obs": stacks, "acts": [1, 2], "rews": [0, 1]}] * 2)
    folder.mkdir()
    with pa.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write_table(table)


def stand_in_for_download(words, scripted_dump):
    dump = Path(*Path(words[1]).parts[:2])
    if "breakout" in words:
        shutil.copytree(scripted_dump, dump, dirs_exist_ok=True)
        return
    for game in GAMES:
        folder = dump / game
        folder.mkdir(parents=True, exist_ok=True)
        for key in ("NOOP", "FIRE"):
            (folder / f"{key}.csv").write_text("action\n" + f"{key}\n" * 300)


def write_files(page, words, supply):
    """A table, a sweep or code that the page shows is the file that its command names."""
    for file, name in re.findall(r"(\w+\.py):(\w+)", " ".join(words)):
        Path(file).write_text(next(b for b in blocks(page, "python") if f" {name}(" in b))
    if words[0] == "preprocess" and words[1].endswith(".csv"):
        Path(words[1]).write_text(next(b for b in blocks(page, "") if b.startswith("action")))
    if words[0] == "sweep":
        text = next(block for block in blocks(page, "toml") if "agents" in block)
        Path(words[1]).write_text(text, encoding="utf-8")
        for dataset in tomllib.loads(text)["datasets"]:
            supply(dataset)
        for config in re.findall(r'config = "(.*?)"', text):
            Path(config).touch()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_run(page, supply, cli, scripted_dump, tmp_path):
    for program, *words in commands(page):
        print(program, *words)
        words = [re.sub("^~", lambda _: str(tmp_path), word) for word in words]
        if program == "make":
            targets = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text())
            assert set(words) <= set(targets)
        elif program == "python":
            path = ROOT / (words[1].replace(".", "/") if words[0] == "-m" else words[0])
            assert path.is_dir() or path.with_suffix(".py").exists()
        elif program == "torchrun":
            parse(parse_torchrun(words).training_script_args, cli)
        elif (
            page.startswith("datasets/")
            or words[0] in ("demo", "fetch", "record")
            or any(word == "--ray" or word.startswith("benchmarks/") for word in words)
        ):
            parse(words, cli)
            assert all((ROOT / word).exists() for word in words if word.startswith("benchmarks/"))
        else:
            if words[0] == "preprocess" and words[1].startswith("datasets/"):
                stand_in_for_download(words, scripted_dump)
            write_files(page, words, supply)
            for before, word in pairwise(words):
                if page not in SELF_CONTAINED and before != "--out":
                    supply(word)
            cli(*words)


def test_flags_in_running_text_exist(cli, capsys):
    mentions = re.findall(r"`lfd ([a-z][^`]*)`", FENCE.sub("", "\n".join(PAGES.values())))
    asked = {}
    for command, *words in map(str.split, mentions):
        assert command in COMMANDS
        agent = next((word for word in words if word in (*AGENTS, "auto")), "bc")
        key = (command, agent) if command == "train" else (command,)
        asked.setdefault(key, set()).update(word for word in words if word.startswith("--"))
    assert any(asked.values())
    for key, flags in asked.items():
        with pytest.raises(SystemExit):
            cli(*key, "--help-all")
        assert flags <= set(re.findall(r"--[\w-]+", capsys.readouterr().out)), key


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, "python"))
        if "lfd.Agent" not in text  # that one has a test beside the other agents'
    ],
)
def test_python_runs(text, supply):
    for name in re.findall(r'(?<!out=)"(data/[^"]+)"', text):
        supply(name)
    exec(text, {"__name__": "manual"})


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "examples/README.md"])
def test_links_lead_somewhere(page):
    def prose(path):
        return FENCE.sub("", path.read_text(encoding="utf-8"))

    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(ROOT / page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
            assert anchor in anchors, file


def test_the_pages_are_understood():
    """Or the tests above would pass with nothing to run."""
    found = {words[1] for page in PAGES for words in commands(page) if words[0] == "lfd"}
    assert found >= {"preprocess", "train", "evaluate", "sweep", "report", "export"}
    for page, text in PAGES.items():
        printed = re.findall(r"(?m)^(?: {4})?lfd (\w+) ", "".join(blocks(page, "", "sh", "bash")))
        assert printed == [words[1] for words in commands(page) if words[0] == "lfd"]
        assert ("```python" in text) == bool(blocks(page, "python"))
