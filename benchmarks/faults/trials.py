"""Each trial says what became of its fault, or raises `Wrong`."""

import json
import os
import shutil
import signal
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import lfd
from benchmarks.faults.commands import COMMANDS, RULES, files, flags, make_inputs, stored
from benchmarks.faults.faults import CTRL_C_SENT, DAMAGES, INTERRUPTIONS, kill_all
from benchmarks.faults.process import Process
from lfd.runs.config import CONFIG, MODEL

TO_WORKERS = ("kill the parent alone", "kill a worker")
PLAIN = ("lfd: ", "x264 [error]: malloc")
"""How a line may begin when a command fails. Nothing silences the video encoder's."""


class Wrong(Exception):
    """lfd did not survive a fault."""


class Trials:
    """Holds an unbroken result of each command, which the trials compare theirs with."""

    def __init__(self, folder: Path, mirror: str, names: Iterable[str]) -> None:
        """Within `surroundings`. `names` are of the commands that will be tried."""
        make_inputs(folder)
        self.folder, self.mirror, self.dataset = folder, mirror, folder / "data"
        self.moments = {name: self._unbroken(name) for name in {"preprocess", "train", *names}}
        self.run = shutil.copytree(folder / "train", folder / "evaluated")
        lfd.evaluate(self.run, player="all", workers=1, **RULES)
        self._answers: dict[tuple[object, ...], Any] = {}

    def command(self, name: str, out: Path) -> list[Any]:
        return COMMANDS[name].line(self.folder, out, self.mirror)

    def interrupt(self, name: str, fault: str, out: Path, random: Random) -> str:
        """Strike a command at a moment, run it again, and compare."""
        COMMANDS[name].prepare(self.folder, out)
        words, moment = self.command(name, out), random.randrange(self.moments[name])
        strike = partial(INTERRUPTIONS[fault], size=int(2 ** random.uniform(6, 18)))
        first = Process(*words, moment=moment, strike=strike)
        statuses = []
        if fault == "two writers":
            os.waitid(os.P_PID, first.id, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            try:
                statuses.append(_clean(Process(*words))[0])
            finally:
                os.kill(first.id, signal.SIGCONT)
        status, output = _clean(first, killed=fault.startswith("kill"))
        statuses.append(status)
        # Training stops after the step in hand, and if that was the last, it has succeeded.
        last_step = name == "train" and moment >= 0.75 * self.moments[name]
        if CTRL_C_SENT in output and name == "record":  # there it is a way to stop
            statuses = [130]
        elif CTRL_C_SENT in output and status != 130 and not last_step:
            raise Wrong(f"at moment {moment}, Ctrl-C ended in exit status {status}")
        if 0 in statuses and "was not saved" not in output:  # a success must be true as it stands
            self._check(name, out, f"at moment {moment}, after a success")
        if COMMANDS[name].whole_or_absent:
            unbroken = files(self.folder / name)
            for file in (file for file, found in files(out).items() if found != unbroken.get(file)):
                raise Wrong(f"at moment {moment}, it left an unfinished {file}")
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
            return any(out.glob(".partial/*/done.json")) and kill_all(main)

        Process(*self.command("preprocess", out), strike=strike).wait()
        folder = min(out.glob(".partial/*/done.json")).parent
        DAMAGES[fault](random.choice(sorted(folder.glob(pattern))), random.random())
        if _clean(Process(*self.command("preprocess", out)))[0]:
            return "refused"
        self._check("preprocess", out, "after a success")
        return "recovered"

    def _unbroken(self, name: str) -> int:
        COMMANDS[name].prepare(self.folder, self.folder / name)
        process = Process(*self.command(name, self.folder / name))
        if (ending := process.wait())[0]:
            raise Wrong(f"{name} fails without any fault: {ending[1]}")
        return process.changes

    def _check(self, name: str, out: Path, when: str) -> None:
        try:
            same = COMMANDS[name].outcome(out) == COMMANDS[name].outcome(self.folder / name)
        except lfd.LfdError as error:
            raise Wrong(f"{error}, {when}") from None
        if not same:
            raise Wrong(f"the result differs from an unbroken one, {when}")


def _info(trials: Trials, dataset: Path) -> Any:
    return _json("info", dataset, key="scores")


def _train(trials: Trials, dataset: Path) -> Any:
    command, agent, _, *rest = trials.command("train", dataset / "run")
    return _stored([command, agent, dataset, *rest], dataset / "run")


def _evaluate(trials: Trials, run: Path) -> Any:
    return _json("evaluate", run, *flags(RULES), key="episodes")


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
        return None if _clean(Process(*words))[0] else stored(out)
    except lfd.LfdError:
        return None


def _clean(process: Process, killed: bool = False) -> tuple[int, str]:
    status, output = process.wait()
    lines = output.replace(CTRL_C_SENT, "").splitlines()
    noisy = status > 0 and not (lines and all(line.startswith(PLAIN) for line in lines))
    if "Traceback" in output or noisy or status not in (0, 2, 130, -signal.SIGKILL * killed):
        raise Wrong(f"exit status {status}: {' / '.join(output.splitlines()[-4:])}")
    return status, output


def _copy(original: Path, out: Path) -> Path:
    shutil.rmtree(out, ignore_errors=True)
    return shutil.copytree(original, out)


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
        for name, command in COMMANDS.items()
        if command.has_workers or fault not in TO_WORKERS
    ),
    *(
        (Trials.damage, f"{whole}: {pattern}", fault)
        for whole, patterns in FILES.items()
        for pattern in patterns
        for fault in DAMAGES
        if (pattern, fault) != ("evaluations/*", "delete")  # that is how one is withdrawn
    ),
]
