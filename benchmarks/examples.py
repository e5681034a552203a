"""Run the commands of examples/README.md in turn, and keep what each prints as OUT/NAME.txt.

    python -m benchmarks.examples DATA OUT

DATA holds a dataset for each game. The clone and the plots go to OUT/runs. A command that has its
output already is skipped, and one that fails leaves NAME.log.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import tyro

ROOT = Path(__file__).resolve().parents[1]


def main(data: Path, out: Path, /, only: tuple[str, ...] = ()) -> None:
    text = (ROOT / "examples/README.md").read_text(encoding="utf-8")
    commands = {name: line for line, name in re.findall(r"`python (examples/(\w+)\.py.*?)`", text)}
    if unknown := set(only) - commands.keys():
        sys.exit(f"--only: {', '.join(sorted(unknown))} is not among {', '.join(commands)}")
    commands = {name: commands[name] for name in only or commands}
    if any("runs/clone" in line for line in commands.values()):
        (training,) = re.findall(r"(?m)^    (lfd train .*)", text)
        commands = {"clone": f"-m {training} --overwrite"} | commands
    out.mkdir(parents=True, exist_ok=True)
    if failed := [name for name, line in commands.items() if not run(name, line, data, out)]:
        sys.exit(f"failed: {', '.join(failed)}; see their logs in {out}")


def run(name: str, line: str, data: Path, out: Path) -> bool:
    kept, log = out / f"{name}.txt", out / f"{name}.log"
    if kept.exists():
        return True
    homes = {"examples": ROOT / "examples", "data": data.resolve()}
    parts = [word.partition("/") for word in line.split()]
    words = [f"{homes.get(first, first)}{slash}{rest}" for first, slash, rest in parts]
    start = time.perf_counter()
    with log.open("w") as file:
        status = subprocess.call([sys.executable, *words], cwd=out, stdout=file, stderr=file)
    print(f"{name}: {time.perf_counter() - start:.0f} s, status {status}", flush=True)
    if status == 0:
        log.rename(kept)
    return status == 0


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
