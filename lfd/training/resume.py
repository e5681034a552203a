"""What must be the same for a run to go on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lfd.agents.base import Agent
from lfd.common.errors import LfdError
from lfd.common.settings import flag
from lfd.runs.run import CHECKPOINT, MODEL, Run
from lfd.runs.tensors import load_state
from lfd.store.dataset import Dataset
from lfd.training.config import FREE_ON_RESUME, Settings, TrainConfig


def check_resumable(run: Run, agent: str, dataset: Dataset) -> None:
    if run.config["agent"] != agent:
        raise LfdError(f"{run.path}: is a run of {run.config['agent']}; resume it with that agent")
    if run.config["dataset"]["fingerprint"] != dataset.fingerprint:
        raise LfdError(
            f"{run.path}: was trained on other data than {dataset.path} holds; "
            f"resume with {run.config['dataset']['path']} as it was, or use --overwrite"
        )


def resumed_settings(
    run: Run, kind: type[Agent], name: str, dataset: Dataset, layers: Sequence[Mapping[str, Any]]
) -> Settings:
    """The run's own settings. Only those that leave the steps made so far valid may change."""
    check_resumable(run, name, dataset)
    if "snapshot" in run.config:
        raise LfdError(
            f"{run.path}: is a snapshot, which has weights alone; give it as --init to a new run"
        )
    stored = {name: x for name, x in run.settings.items() if name != "tensorboard"}
    before, now = Settings.gather(kind, stored).flat(), Settings.gather(kind, stored, *layers)
    for setting, value in now.flat().items():
        if value != before[setting] and setting not in FREE_ON_RESUME:
            raise LfdError(
                f"{run.path}: was trained with {flag(setting)} {before[setting]}, not {value}; "
                "leave the flag out, or use --overwrite"
            )
    frames, used = now.flat().get("frames"), run.config["online_frames"]
    if frames is not None and frames != before["frames"] and frames < used:
        raise LfdError(f"{run.path}: has used {used} frames already; raise --frames")
    return now


def checkpoint(folder: Path, config: TrainConfig) -> dict[str, Any] | None:
    """None if the run was stopped before it had saved anything."""
    if not ((folder / CHECKPOINT).exists() or (folder / MODEL).exists()):
        return None
    state = load_state(folder / CHECKPOINT)
    # After an offline phase, --steps counts that alone.
    if state["step"] > (config.steps or state["step"]) and not state["feed"].get("frames"):
        raise LfdError(f"{folder}: has made {state['step']} steps already; raise --steps")
    return state
