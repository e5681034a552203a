"""Open a run of format 1 as one of format 2, which plays as it did. The files stay as they are.

Only this module and `migrate_networks` know of older runs.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfd.common import ledger
from lfd.common.errors import LfdError
from lfd.common.files import json_checksum
from lfd.common.settings import flag
from lfd.runs.seen import Seen, marks_of, short_digests
from lfd.store.dataset import Dataset

AUTO_HEADS = ("delayed:2", "delayed:4", "delayed:8", "next:16", "next:400", "last:400,delayed:8")
"""`auto` was `bc` with a head for each of these label rules, of which one played."""

SHARED_DEFAULTS: dict[str, Any] = {
    **{"preset": "default", "init": None, "observation": "grey", "held_out": None},
    **{"members": 1, "features": None, "auxiliary": [], "auxiliary_weight": 0.5},
    **{"aligned_steps": False, "label_window": 1, "success_weight": 1.0, "life_cost": 0.0},
    **{"mirror": False, "flip": False, "detours": 0, "target_return": None, "stall_steps": 0},
    **{"evaluations": 0, "evaluation_episodes": 8, "evaluation_frames": 18_000},
    **{"snapshots": False, "cuda_graph": False, "steering_strength": 1.0},
    **{"train_episodes": None, "subset": "all", "subset_seed": 0},
}
_OFFLINE = {
    **{"frames": None, "online_minutes": None, "games": 16, "human_starts": 0.5, "sticky": 0.25},
    **{"replay_steps": 50_000, "steps_per_update": 16, "exploration": 0.1},
}
_UNSTEERED = _OFFLINE | {"steering": False, "frozen_clone": True, "shrinkage": 0.0}
_APART = {"shared_trunk": False, "shared_value": False}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "bc": {"memory": "none", "context": 16, "burn_in": 4, "last_action": False},
    "detached": _UNSTEERED | {"actor": "original", "td_trunk": False, "shared_value": False},
    "behavioral-dist": _UNSTEERED | {"actor": "original", "n_step": 0, "shared_value": False},
    "lfd-dqn": _UNSTEERED,
    "behavioral-embedded": {"actor": "original"},
    "acdqn-lstm": {"actor": "original"},
    "rbi": {"sharpen": "before", "shared_trunk": False},
    "dqfd": _OFFLINE | {"demonstration_share": 0.25},
    "ppo": {"online_minutes": None, "pretrain": False},
    "cql": {"shared_value": False},
    "bcq": {"shared_value": False},
    "iql": _APART | {"standardize": False, "baseline": "v"},
    "sac": _APART | {"scale_to_returns": False},
}
"""The values of settings that a run of format 1 lacks. A value here must never change."""


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """A config in format 2. It gains `tilt` or `auto_head` if `migrate_networks` must act."""
    if config["format_version"] > 1:
        return config
    settings, stats = dict(config["settings"]), config["stats"]
    stats = stats | {"reward_scale": max(1.0, abs(stats["mean_score"]))}
    config = config | {"settings": settings, "stats": stats}
    # In format 1, a fovea found the avatar by playing in the emulator. Those frames still count.
    settings.pop("probes", None)
    if config["agent"] != "auto":  # auto's setting includes them already
        settings["online_frames"] = settings.get("online_frames", 0) + config.get("probe_frames", 0)
    if config.get("asked"):
        config["asked"] = [name for name in config["asked"] if name != "probes"]
    strength = settings.pop("steering_strength", None)
    if settings.get("steering"):
        config["tilt"] = "calibrated" if strength is None else "plain"
        settings["steering_strength"] = 1.0 if strength is None else strength
    if config["agent"] == "auto" and "played_by" not in config:
        config |= {"played_by": "bc", "auto_head": AUTO_HEADS.index(settings.pop("head"))}
        settings.pop("flips", None)
        settings["features"] = settings["features"] or 128
    lacking = SHARED_DEFAULTS | AGENT_DEFAULTS.get(config.get("played_by", config["agent"]), {})
    settings = lacking | settings
    origin = json_checksum([config["agent"], settings, config["dataset"]["fingerprint"]])[:12]
    config = {"id": origin, "finished": True, "init": None, "asked": None} | config
    return config | {"settings": settings, "ledger": _old_ledger(config, settings)}


def _old_ledger(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, int]:
    """Format 1 kept the total, and the parts of it that came before training."""
    chose, init = settings["online_frames"], (config["init"] or {}).get("online_frames", 0)
    plays = settings.get("frames") or config.get("played_by", config["agent"]) == "ppo"
    use = "learning" if plays else "detours" if settings["detours"] else "score_checks"
    own = {f"init:{config['id']}": init, f"settings:{chose}": chose}
    return ledger.merged(own, {f"{use}:{config['id']}": config["online_frames"] - chose - init})


def migrate_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Add the fields that early checkpoints lack."""
    feed = {"weights_checksum": None} | state["feed"]
    if "mass" in (sampler := feed["sampler"]):
        feed["sampler"] = {"unset": sampler["mass"] < 0, "starting_priority": 1.0} | sampler
    return {"check_frames": 0} | state | {"feed": feed}


def old_seen(record: Mapping[str, Any], dataset: Dataset, tape: Callable[[], Any]) -> Seen:
    """Early runs stored digests but no marks, so compute the marks from their dataset."""
    known, held_out = Seen.read(record), record["validation_episodes"]
    with suppress(LfdError):
        same = dataset.fingerprint == record["fingerprint"]
        original = dataset if same else Dataset(record["path"])
        if original.fingerprint == record["fingerprint"]:
            seen = known.among(original)
            return Seen.of(original, seen.index[seen], seen.index[~seen])
    # The run's dataset is gone. If `dataset` holds the run's tape but lacks some of its digests, it
    # is another import of the same recordings, with the episodes in the same order.
    by_tape, digests = Seen(known.digests, tuple(marks_of(tape()))), short_digests(dataset)
    if set(known.digests) <= set(digests) or not by_tape.among(dataset).any():
        return known
    numbers = digests.index[: len(known.digests) + len(held_out)].difference(held_out)
    return by_tape | Seen.of(dataset, numbers, ())


def stored_result(
    path: Path, config: Mapping[str, Any], asked: Mapping[str, Any]
) -> dict[str, Any] | None:
    """A finished `auto` of format 1 kept its result for `--resume`, and cannot be extended."""
    if "result" not in (record := config.get("auto", {})):
        return None
    for name in asked.keys() - {"device", "threads"}:
        before, now = record["asked"].get(name), asked[name]
        if now is not None and before != (list(now) if isinstance(now, tuple) else now):
            raise LfdError(
                f"{path}: was begun with {flag(name)} {before}, not {now}; "
                "leave the flag out, or use --overwrite"
            )
    return record["result"] | {"online_frames_by_use": ledger.by_use(config["ledger"])}
