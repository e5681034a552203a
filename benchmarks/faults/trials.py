"""The faults. Each trial says what became of its fault, or raises `Wrong`."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import tomli_w

import lfd
from benchmarks.faults.process import Process
from lfd.runs.run import CONFIG, MODEL, Run
from lfd.settings import flag
from lfd.workflows.demo import record_scripted

SETTINGS = {"steps": 20, "encoder": "tiny", "sampler": "prioritized", "threads": 1, "device": "cpu"}
RULES = {"episodes": 1, "max_frames": 300}


class Wrong(Exception):
    """lfd did not survive a fault."""


class Trials:
    """Holds an unbroken result of each command, which the trials compare theirs with."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.dataset = folder, folder / "preprocess"
        for seed in range(2):
            record_scripted(folder / "dump" / f"{seed}.lfd", seed, 300)
        grid = {"agents": ["bc"], "datasets": ["preprocess"], "seeds": [0, 1], "evaluate": RULES}
        train = SETTINGS | {"tensorboard": False}
        (folder / "sweep.toml").write_text(tomli_w.dumps(grid | {"train": train}))
        self.moments = {"preprocess": self._unbroken("preprocess")}
        lfd.train("bc", self.dataset, out=folder / "warm-up", **train)  # for what it imports
        self.moments |= {name: self._unbroken(name) for name in ("train", "sweep")}
        self.run = shutil.copytree(folder / "train", folder / "evaluated")
        lfd.evaluate(self.run, player="all", workers=1, **RULES)
        self._answers: dict[tuple[object, ...], Any] = {}

    def command(self, name: str, out: Path, dataset: Path | None = None) -> list[object]:
        train = ["bc", dataset or self.dataset, "--resume", "--no-tensorboard", *_flags(SETTINGS)]
        arguments: dict[str, list[object]] = {
            "preprocess": [self.folder / "dump", "--workers", 2],
            "train": train,
            "sweep": [self.folder / "sweep.toml", "--workers", 2],
        }
        return [name, *arguments[name], "--out", out]

    def interrupt(self, name: str, fault: str, out: Path, random: Random) -> str:
        """Strike a command at a moment, run it again, and compare."""
        words, moment = self.command(name, out), random.randrange(self.moments[name])
        if name == "train" and fault in ("kill the parent alone", "kill a worker"):
            words += ["--workers", 1]
        strike = partial(INTERRUPTIONS[fault], size=int(2 ** random.uniform(6, 18)))
        first = Process(*words, moment=moment, strike=strike)
        statuses = []
        if fault == "two writers":
            os.waitid(os.P_PID, first.id, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            try:
                statuses.append(_clean(Process(*words))[0])
            finally:
                os.kill(first.id, signal.SIGCONT)
        statuses.append(_clean(first, killed=fault.startswith("kill"))[0])
        if 0 in statuses:  # a success must be true as it stands
            self._check(name, out, f"at moment {moment}, after a success")
        self._check(name, out, f"at moment {moment}, after: {_clean(Process(*words))[1]}")
        return "recovered" if any(statuses) else "unaffected"

    def damage(self, kind: str, fault: str, out: Path, random: Random) -> str:
        """Damage a stored file. `verify` must find it, and no command may give a wrong result."""
        whole, pattern = kind.split(": ")
        if whole == "unfinished":
            return self._damage_unfinished(pattern, fault, out, random)
        original = {"dataset": self.dataset, "run": self.run, "sweep": self.folder / "sweep"}[whole]
        uses = USES[whole]
        for use in uses:
            if (whole, use) not in self._answers:
                self._answers[whole, use] = use(self, _copy(original, out))
        file = random.choice(sorted(original.glob(pattern))).relative_to(original)
        place, refusals = random.random(), 0
        for use in uses:
            DAMAGES[fault](_copy(original, out) / file, place)
            if (answer := use(self, out)) not in (None, self._answers[whole, use]):
                raise Wrong(f"{use.__name__[1:]} gave another result, at {place:.3f} of {file}")
            refusals += answer is None
        if whole == "sweep":
            return "refused" if refusals else "recovered"
        DAMAGES[fault](_copy(original, out) / file, place)
        if _clean(Process("verify", out))[0] == 0:
            raise Wrong(f"verify missed it, at {place:.3f} of {file}")
        return "refused"

    def _damage_unfinished(self, pattern: str, fault: str, out: Path, random: Random) -> str:
        def strike(main: int) -> bool:
            return any(out.glob(".partial/*/done.json")) and _kill_all(main)

        Process(*self.command("preprocess", out), strike=strike).wait()
        folder = min(out.glob(".partial/*/done.json")).parent
        DAMAGES[fault](random.choice(sorted(folder.glob(pattern))), random.random())
        if _clean(Process(*self.command("preprocess", out)))[0]:
            return "refused"
        self._check("preprocess", out, "after a success")
        return "recovered"

    def _unbroken(self, name: str) -> int:
        process = Process(*self.command(name, self.folder / name))
        if (ending := process.wait())[0]:
            raise Wrong(f"{name} fails without any fault: {ending[1]}")
        return process.changes

    def _check(self, name: str, out: Path, when: str) -> None:
        try:
            same = outcome(out) == outcome(self.folder / name)
        except lfd.LfdError as error:
            raise Wrong(f"{error}, {when}") from None
        if not same:
            raise Wrong(f"the result differs from an unbroken one, {when}")


def outcome(folder: Path) -> Any:
    """All of a dataset, a run or a sweep that does not depend on the clock or the path."""
    if (folder / "sweep.json").exists():
        return [outcome(config.parent) for config in sorted(folder.glob(f"*/*/*/{CONFIG}"))]
    lfd.verify(folder)
    if not (folder / CONFIG).exists():
        return (folder / "manifest.json").read_bytes()  # it holds every other file's checksum
    run = Run(folder)
    return (
        (folder / MODEL).read_bytes(),
        [line | {"seconds": None} for line in run.metrics()],
        {saved["player"]: saved["episodes"] for saved in run.evaluations()},
    )


def _kill_all(main: int, size: int = 0) -> bool:
    os.killpg(main, signal.SIGKILL)
    return True


def _kill_parent(main: int, size: int) -> bool:
    os.kill(main, signal.SIGKILL)
    return True


def _kill_worker(main: int, size: int) -> bool:
    """A worker dies at its own write; a loader, which writes nothing, at its parent's."""
    if os.getpid() != main:
        os.kill(os.getpid(), signal.SIGKILL)
    for worker in multiprocessing.active_children():
        worker.kill()
        return True
    return False


def _fill_disk(main: int, size: int) -> bool:
    """From now on no file grows past `size` bytes: a write stops part of the way, and fails."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return False


def _pause(main: int, size: int) -> bool:
    os.kill(main, signal.SIGSTOP)
    return True


def _flip(file: Path, place: float) -> None:
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= 1
    file.write_bytes(content)


def _info(trials: Trials, dataset: Path) -> Any:
    return _json("info", dataset, key="scores")


def _train(trials: Trials, dataset: Path) -> Any:
    return _stored(trials.command("train", dataset / "run", dataset), dataset / "run")


def _evaluate(trials: Trials, run: Path) -> Any:
    return _json("evaluate", run, *_flags(RULES), key="episodes")


def _compare(trials: Trials, run: Path) -> Any:
    return _json("compare", run, key="text")


def _resume(trials: Trials, run: Path) -> Any:
    return _stored([*trials.command("train", run), "--steps", 25], run)


def _sweep(trials: Trials, sweep: Path) -> Any:
    return _stored(trials.command("sweep", sweep), sweep)


def _json(*words: object, key: str) -> Any:
    """Part of a command's answer, or None if it refuses."""
    status, output = _clean(Process(*words, "--json"))
    return None if status else json.loads(output.splitlines()[-1])[key]


def _stored(words: list[object], out: Path) -> Any:
    """What a command leaves in `out`, or None if it refuses or `verify` would."""
    try:
        return None if _clean(Process(*words))[0] else outcome(out)
    except lfd.LfdError:
        return None


def _clean(process: Process, killed: bool = False) -> tuple[int, str]:
    status, output = process.wait()
    if "Traceback" in output or status not in (0, 2, -signal.SIGKILL * killed):
        raise Wrong(f"exit status {status}: {' / '.join(output.splitlines()[-4:])}")
    return status, output


def _copy(original: Path, out: Path) -> Path:
    shutil.rmtree(out, ignore_errors=True)
    return shutil.copytree(original, out)


def _flags(settings: dict[str, Any]) -> list[object]:
    return [word for name, value in settings.items() for word in (flag(name), value)]


INTERRUPTIONS: dict[str, Callable[..., bool]] = {
    "kill": _kill_all,
    "kill the parent alone": _kill_parent,
    "kill a worker": _kill_worker,
    "full disk": _fill_disk,
    "two writers": _pause,
}
DAMAGES: dict[str, Callable[[Path, float], None]] = {
    "cut": lambda file, place: os.truncate(file, int(place * file.stat().st_size)),
    "delete": lambda file, _: file.unlink(),
    "flip": _flip,
}
USES = {"dataset": (_info, _train), "run": (_evaluate, _compare, _resume), "sweep": (_sweep,)}
FILES = {
    "dataset": ("manifest.json", "episodes.parquet", "steps/*", "frames/*"),
    "unfinished": ("done.json", "*.steps", "*.frames"),
    "run": (CONFIG, MODEL, "tape.safetensors", "metrics.jsonl", "checkpoint/*", "evaluations/*"),
    "sweep": ("sweep.json", "*/*/*/trained.json", f"*/*/*/{MODEL}"),
}
CASES = [
    *(
        (Trials.interrupt, name, fault)
        for fault in INTERRUPTIONS
        for name in ("preprocess", "train", "sweep")
    ),
    *(
        (Trials.damage, f"{whole}: {pattern}", fault)
        for whole, patterns in FILES.items()
        for pattern in patterns
        for fault in DAMAGES
        if (pattern, fault) != ("evaluations/*", "delete")  # that is how one is withdrawn
    ),
]
