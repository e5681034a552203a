import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import lfd
from benchmarks.scripted import record_scripted
from lfd.commands import main
from tests.formats.some_real import link_some

# Tests run side by side, so each keeps to one thread, as do the processes that it starts.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or each collection walks all of torch's objects


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("LFD_TEST_STRICT"):
        report.outcome, report.longrepr = "failed", f"skipped under CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def samples():
    """The folder of real recordings, which cannot be shipped with lfd."""
    if not os.environ.get("LFD_TEST_DATA"):
        pytest.skip("needs real recordings: set LFD_TEST_DATA to their folder")
    return Path(os.environ["LFD_TEST_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` calls `make(path)` once for all test processes. Do not change `path`."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root

    def build(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)  # so a failure repeats as itself
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return build


@pytest.fixture(scope="session")
def human(samples, once):
    """`human(game)` is the dataset of a few of that game's real recordings."""

    def dataset(game):
        dump = once(f"{game}-dump", lambda out: link_some(samples / "human-demo", game, out))
        return once(game, lambda out: lfd.preprocess(dump, out=out, workers=1))

    return dataset


@pytest.fixture(scope="session")
def trial(samples, once):
    """The dataset of a real Atari-HEAD trial."""
    return once("head", lambda out: lfd.preprocess(samples / "atari-head", out=out, workers=1))


@pytest.fixture(scope="session")
def scripted_dump(once):
    """Four short games of scripted Breakout."""

    def record(folder):
        for seed in range(4):
            record_scripted(folder / f"{seed}.lfd", seed, 400 + 50 * seed)

    return once("scripted-dump", record)


@pytest.fixture(scope="session")
def scripted(scripted_dump, once):
    return once("scripted", lambda out: lfd.preprocess(scripted_dump, out=out, workers=1))


@pytest.fixture
def run(scripted, once, tmp_path):
    """A test's own copy of a briefly trained run."""
    settings = {"steps": 20, "encoder": "tiny", "tensorboard": False}
    trained = once("run", lambda out: lfd.train("bc", scripted, out=out, **settings))
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def cli(capsys):
    """`cli(*words)` gives a command's output; `cli.fails(*words)` its one line of error."""

    class Cli:
        def __call__(self, *words):
            capsys.readouterr()
            status = main(list(map(str, words)))
            out, self.stderr = capsys.readouterr()
            assert status == 0, self.stderr
            return out

        def fails(self, *words):
            capsys.readouterr()
            status = main(list(map(str, words)))
            out, err = capsys.readouterr()
            assert (status, out, err.count("\n")) == (2, "", 1), err
            return err

    return Cli()
