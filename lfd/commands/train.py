import gc
import sys
from dataclasses import replace
from importlib import import_module
from textwrap import fill
from typing import Any

import lfd
from lfd.agents import AUTO, SUMMARIES, agent_class
from lfd.commands.flags import parse
from lfd.common.errors import LfdError
from lfd.common.text import table

BUDGET = (
    "The budget follows from the size of the data, unless you give --steps N, which also repeats "
    "exactly, or --minutes M by the wall clock."
)


def run_train(argv: list[str]) -> dict[str, Any]:
    if argv[:1] in (["-h"], ["--help"]):
        print(_usage())
        raise SystemExit(0)
    if not argv or argv[0].startswith("-"):
        agents = ", ".join(SUMMARIES)
        raise LfdError(
            f"name the agent first: lfd train AGENT DATASET --out RUN, with one of {agents}"
        )
    _import_training()
    agent, groups = argv[0], _groups(argv[0])
    hidden = ["agent", "callbacks"]
    opening = _opening(agent, plays=any(hasattr(config, "frames") for config in groups.values()))
    flags = parse(f"train {agent}", lfd.train, argv[1:], groups, hidden, opening)
    return lfd.train(agent, **flags)


def _import_training() -> None:
    """Without the garbage collector, which would spend a second on torch's lasting objects."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import_module("lfd.training.train")
        finally:
            gc.freeze()
            gc.enable()


def _usage() -> str:
    agents = "\n".join(f"  {name:<22}{summary}" for name, summary in SUMMARIES.items())
    return (
        "usage: lfd train AGENT DATASET --out RUN ...\n\n"
        "    lfd train auto data/game --out runs/auto\n\n"
        f"AGENT is one of:\n\n{agents}\n\n{fill(BUDGET, 80)}\n"
        "lfd train AGENT --help lists its settings."
    )


def _opening(agent: str, plays: bool) -> str:
    example = " --init runs/auto --frames 1000000" if agent == "ppo" else ""
    frames = " --frames N learns in the emulator, until N frames are used." * plays
    budget = f"{BUDGET}{frames} Ctrl-C saves, and --resume goes on."
    command = f"    lfd train {agent} data/game --out runs/{agent}{example}"
    return "\n\n".join([fill(f"{agent}: {SUMMARIES[agent]}.", 80), command, fill(budget, 80)])


def _groups(agent: str) -> dict[str, Any]:
    """The agent's settings, with their defaults. These imports bring torch."""
    from lfd.training.auto import AutoConfig, shared_config
    from lfd.training.config import Settings

    defaults = Settings.gather(agent_class("bc" if agent == AUTO else agent))
    training = replace(defaults.training, minutes=None)  # or --steps would make two budgets
    groups = {"training": training, "agent": defaults.agent, "data": defaults.data}
    if agent == AUTO:
        return {"auto": AutoConfig()} | groups | {"agent": shared_config(defaults.agent)}
    return groups


def show_train(result: dict[str, Any]) -> str:
    pace = f"{result['seconds']:,.0f} s, {result['samples_per_second']:,.0f} samples a second"
    held_out = ", ".join(
        f"{name} {value:.3g}"
        for name, value in result["validation"].items()
        if name in ("loss", "accuracy", "gaze_loss", "gaze_baseline_loss")
        or name.endswith(("_relative_rmse", "_calibration_error"))
    )
    rows = [
        ("run", result["path"]),
        ("trained", f"{result['agent']} on {result['game']}, {result['steps']:,} steps in {pace}"),
        ("sees", result.get("observation", "grey")),
        ("split", _split(result["train_episodes"], result["held_out_episodes"])),
        ("held out", held_out or "nothing"),
        ("players", ", ".join(result["players"])),
    ]
    if init := result.get("init"):
        rows.append(("began as", f"{init}; afresh: {', '.join(result['fresh']) or 'nothing'}"))
    if checks := result.get("scores"):
        rows.append(("score checks", "  ".join(f"{check['score']:,.5g}" for check in checks[-10:])))
    if result.get("kept_step", result["steps"]) != result["steps"]:
        rows.append(("kept", f"the weights of step {result['kept_step']:,}"))
    if recipe := result.get("recipe"):
        chosen = [result.get("played_by"), *(f"{name} {x}" for name, x in recipe.items())]
        rows.append(("chose", ", ".join(filter(None, chosen))))
    rows.append(("online frames", f"{result['online_frames']:,}"))
    return table(rows, left=2)


def _split(train: list[int], held_out: list[int]) -> str:
    from lfd.store.splits import in_words  # brings pandas, which --help does without

    part = "the end of " if set(train) & set(held_out) else ""
    held = f"{part}episode{'s' * (len(held_out) > 1)} {in_words(held_out)}" if held_out else "none"
    return f"trained on episode{'s' * (len(train) > 1)} {in_words(train)}; held out {held}"
