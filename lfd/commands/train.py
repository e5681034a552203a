"""`lfd train`. Its flags are the fields of the agent's, the data's and the training's configs."""

import gc
import inspect
import shlex
import sys
from dataclasses import asdict, replace
from importlib import import_module
from textwrap import fill
from typing import Any

import lfd
from lfd.agents import AUTO, SUMMARIES
from lfd.commands import HELP
from lfd.commands.flags import parse
from lfd.common.errors import LfdError
from lfd.common.settings import as_flags, build
from lfd.common.text import table

BUDGET = (
    "The budget follows from the size of the data, unless you give --steps N, which is exactly "
    "repeatable, or --minutes M by the wall clock. Ctrl-C saves, and --resume continues."
)
MAIN_FLAGS = (
    *("out", "config", "resume", "overwrite", "steps", "minutes", "frames", "init", "preset"),
    *("seed", "observation", "members", "fold", "device", "evaluations"),
)
OWN_FLAGS = 4
"""`--help` also shows this many of the first fields of the agent's own config."""


def run_train(argv: list[str]) -> dict[str, Any]:
    if HELP & {*argv[:1]}:
        print(_usage())
        raise SystemExit(0)
    if not argv or argv[0].startswith("-"):
        agents = ", ".join(SUMMARIES)
        raise LfdError(
            f"name the agent first: lfd train AGENT DATASET --out RUN, with one of {agents}"
        )
    _import_training()
    agent, groups = argv[0], _groups(argv[0])
    example = f"    lfd train {agent} data/game --out runs/{agent.rpartition(':')[2]}"
    example += " --init runs/auto --frames 1000000" if agent == "ppo" else ""
    opening = "\n\n".join(
        [fill(f"{agent}: {SUMMARIES.get(agent, 'your own')}.", 80), example, BUDGET]
    )
    own = [*inspect.get_annotations(type(next(iter(groups.values()))))][:OWN_FLAGS]
    hidden, main = ["agent", "callbacks"], [*MAIN_FLAGS, *own]
    flags = parse(f"train {agent}", lfd.train, argv[1:], groups, hidden, opening, main)
    return lfd.train(agent, **flags)


def _import_training() -> None:
    """Import torch with the garbage collector off, which saves about a second."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import_module("lfd.training.train")
            import_module("torch._dynamo")  # torch's optimisers need it
        finally:
            gc.freeze()
            gc.enable()


def _usage() -> str:
    agents = "\n".join(f"  {name:<22}{summary}" for name, summary in SUMMARIES.items())
    return (
        "usage: lfd train AGENT DATASET --out RUN ...\n\n"
        "    lfd train auto data/game --out runs/auto\n\n"
        f"AGENT is FILE.py:CLASS, for one of your own, or one of:\n\n{agents}\n\n"
        f"{fill(BUDGET, 80)}\n"
        "lfd train AGENT --help lists its main flags, and --help-all the rest."
    )


def _groups(agent: str) -> dict[str, Any]:
    """The agent's configs, with their defaults. The imports are local, since they load torch."""
    from lfd.agents.base import RecipeConfig
    from lfd.training.auto import AutoConfig
    from lfd.training.config import Settings, named_agent

    defaults = Settings.gather(named_agent("bc" if agent == AUTO else agent)[0])
    training = replace(defaults.training, minutes=None)  # or --steps would make two budgets
    groups = {"agent": defaults.agent, "training": training, "data": defaults.data}
    if agent == AUTO:
        return {
            "auto": AutoConfig(),
            **groups,
            "agent": build(RecipeConfig, asdict(defaults.agent)),
        }
    return groups


def show_train(result: dict[str, Any]) -> str:
    pace = f"{result['seconds']:,.0f} s, {result['samples_per_second']:,.0f} samples a second"
    validation = result["validation"]
    held_out = ", ".join(
        f"{name} {value:.3g}"
        for name, value in validation.items()
        if name in ("loss", "gaze_loss", "gaze_baseline_loss")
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
        rows.append(("started from", f"{init}; afresh: {', '.join(result['fresh']) or 'nothing'}"))
    if checks := result.get("scores"):
        rows.append(("score checks", "  ".join(f"{check['score']:,.5g}" for check in checks[-10:])))
    if result.get("kept_step", result["steps"]) != result["steps"]:
        rows.append(("kept", f"the weights of step {result['kept_step']:,}"))
    if recipe := result.get("recipe"):
        chosen = [result.get("played_by"), *(f"{name} {x}" for name, x in recipe.items())]
        rows.append(("chose", ", ".join(filter(None, chosen))))
    rows.append(("online frames", frames_by_use(result)))
    if (majority := validation.get("majority_accuracy")) is not None:
        baseline = f"the majority baseline, always the commonest action, has {majority:.1%}"
        rows.append(("accuracy", f"{validation['accuracy']:.1%} held out; {baseline}"))
    following = f"lfd evaluate {shlex.quote(result['path'])}"
    following += " --trust-code" * bool(result.get("code"))
    return table([*rows, ("next", following)], left=2)


def show_run(info: dict[str, Any]) -> str:
    """For `lfd info RUN`."""
    settings, played_by = info["settings"], info["played_by"]
    budget = {name: settings.get(name) for name in ("steps", "minutes", "frames")}
    given = {name: settings[name] for name in info["asked"] or () if name in settings}
    rows = [
        ("run", info["path"] + ("" if info["finished"] else ", unfinished")),
        ("agent", info["agent"] + (f", as {played_by}" if played_by != info["agent"] else "")),
        ("game", info["game"]),
        ("sees", info["observation"]),
        ("dataset", info["dataset"]),
        ("held out", _episodes(info["held_out_episodes"])),
        ("budget", ", ".join(f"{value:,} {name}" for name, value in budget.items() if value)),
        ("flags", shlex.join(as_flags(given)) or "none"),
        *(("own code", file) for file in info["code"]),
        ("online frames", frames_by_use(info)),
        ("evaluations", f"{info['evaluations']} saved"),
    ]
    return table([(key, "".join(filter(str.isprintable, text))) for key, text in rows], left=2)


def frames_by_use(result: dict[str, Any]) -> str:
    uses = [f"{use.replace('_', ' ')} {x:,}" for use, x in result["online_frames_by_use"].items()]
    return f"{result['online_frames']:,}" + (f" ({', '.join(uses)})" if uses else "")


def _split(train: list[int], held_out: list[int]) -> str:
    part = "the end of " if set(train) & set(held_out) else ""
    return f"trained on {_episodes(train)}; held out {part}{_episodes(held_out)}"


def _episodes(numbers: list[int]) -> str:
    from lfd.store.splits import in_words  # local, so that --help need not load pandas

    return f"episode{'s' * (len(numbers) > 1)} {in_words(numbers)}" if numbers else "none"
