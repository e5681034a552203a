from dataclasses import replace
from typing import Any

import lfd
from lfd.agents import AGENTS, AUTO, agent_class
from lfd.commands.flags import parse
from lfd.errors import LfdError
from lfd.reporting.text import table


def run(argv: list[str]) -> dict[str, Any]:
    agents = ", ".join([AUTO, *AGENTS])
    if argv[:1] in (["-h"], ["--help"]):
        print(f"usage: lfd train AGENT DATASET --out RUN ...\n\nAGENT is one of: {agents}.")
        print("lfd train AGENT --help lists its settings.")
        raise SystemExit(0)
    if not argv or argv[0].startswith("-"):
        raise LfdError(
            f"name the agent first: lfd train AGENT DATASET --out RUN, with one of {agents}"
        )
    flags = parse(f"train {argv[0]}", lfd.train, argv[1:], _groups(argv[0]), hidden=["agent"])
    return lfd.train(argv[0], **flags)


def _groups(agent: str) -> dict[str, Any]:
    """The agent's settings, with their defaults. These imports bring torch."""
    if agent == AUTO:
        from lfd.workflows.auto.train import AutoConfig

        return {"auto": AutoConfig()}
    from lfd.training.config import Settings

    defaults = Settings.gather(agent_class(agent))
    training = replace(defaults.training, minutes=None)  # or --steps would make two budgets
    return {"agent": defaults.agent, "data": defaults.data, "training": training}


def show(result: dict[str, Any]) -> str:
    pace = f"{result['seconds']:,.0f} s, {result['samples_per_second']:,.0f} samples a second"
    held_out = ", ".join(
        f"{name} {value:.3g}"
        for name, value in result["validation"].items()
        if name in ("loss", "accuracy") or name.endswith(("_relative_rmse", "_calibration_error"))
    )
    rows = [
        ("run", result["path"]),
        ("trained", f"{result['agent']} on {result['game']}, {result['steps']:,} steps in {pace}"),
        ("held out", held_out or "nothing"),
        ("players", ", ".join(result["players"])),
    ]
    if recipe := result.get("recipe"):
        chosen = ["encoder", "label", "temperature", "prior_correction", "stall_steps", "hold_fire"]
        rows.append(("chose", ", ".join(f"{name} {recipe[name]}" for name in chosen)))
    if recipe or result["online_frames"]:
        rows.append(("online frames", f"{result['online_frames']:,}"))
    return table(rows, left=2)
